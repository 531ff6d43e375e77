//! The files of a runtime directory: a sysfs that shows one RNIC, and the provider's names.
//!
//! Each file is replaced in one step and only if it is wrong, so any number of commands may
//! write the same directory at once, and one that a cleaner has thinned out heals.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use control::{DEVICE_NAME, GID_TABLE_LENGTH, NODE_GUID, PROVIDER_ABIS};

use super::libraries::PROVIDER;

pub(super) const SYSFS: &str = "sysfs";
const VERBS_NODE: &str = "uverbs0";

/// libibverbs appends `-rdmavNN.so`, with the number of its private ABI.
pub(super) const DRIVER: &str = "libuwarp";

pub(super) fn write(dir: &Path) -> Result<()> {
    write_sysfs(&dir.join(SYSFS), VERBS_NODE)?;
    driver_names(dir).try_for_each(|name| ensure_link(&name, Path::new(PROVIDER)))
}

/// `node` names the verbs device file.
pub(super) fn write_sysfs(root: &Path, node: &str) -> Result<()> {
    sysfs(root, node).try_for_each(|(path, text)| ensure_file(&path, text.as_bytes()))
}

pub(super) fn is_complete(dir: &Path) -> bool {
    sysfs(&dir.join(SYSFS), VERBS_NODE).all(|(path, text)| holds(&path, text.as_bytes()))
        && driver_names(dir).all(|name| name.exists())
}

fn driver_names(dir: &Path) -> impl Iterator<Item = PathBuf> {
    PROVIDER_ABIS.iter().map(|abi| dir.join(format!("{DRIVER}-rdmav{abi}.so")))
}

fn sysfs(root: &Path, node: &str) -> impl Iterator<Item = (PathBuf, String)> {
    let guid =
        [48, 32, 16, 0].map(|shift| format!("{:04x}", (NODE_GUID >> shift) as u16)).join(":");
    let verbs = root.join("class/infiniband_verbs");
    let device = root.join("class/infiniband").join(DEVICE_NAME);
    let (port, nodes) = (device.join("ports/1"), root.join("dev/infiniband"));
    // These are only there to be listed. The preload answers whoever opens one.
    let placeholders = ["gids", "gid_attrs/types", "gid_attrs/ndevs"]
        .map(|table| port.join(table))
        .into_iter()
        .flat_map(|table| (0..GID_TABLE_LENGTH).map(move |index| table.join(index.to_string())))
        .chain([node, "rdma_cm"].map(|name| nodes.join(name)));
    [
        (verbs.join("abi_version"), "6"),
        (verbs.join(node).join("abi_version"), "1"),
        (verbs.join(node).join("ibdev"), DEVICE_NAME),
        // The numbers of /dev/null, which the preload opens in the device's place.
        (verbs.join(node).join("dev"), "1:3"),
        (device.join("node_type"), "4: RNIC"),
        (device.join("node_guid"), &guid),
        (port.join("pkeys/0"), "0xffff"),
        (port.join("state"), "4: ACTIVE"),
        (port.join("phys_state"), "5: LinkUp"),
        (port.join("link_layer"), "Ethernet"),
        (port.join("rate"), "25 Gb/sec (1X EDR)"),
    ]
    .map(|(path, text)| (path, format!("{text}\n")))
    .into_iter()
    .chain(placeholders.map(|path| (path, String::new())))
}

fn holds(path: &Path, bytes: &[u8]) -> bool {
    // This command may itself run under the preload, which makes up some files at their usual paths.
    let unusual = path.with_file_name(".").join(path.file_name().unwrap_or_default());
    fs::read(unusual).is_ok_and(|present| present == bytes)
}

pub(crate) fn ensure_file(path: &Path, bytes: &[u8]) -> Result<()> {
    if holds(path, bytes) {
        return Ok(());
    }
    replace(path, |draft| {
        let mut file = fs::File::create_new(draft)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(bytes)
    })
}

pub(super) fn ensure_link(path: &Path, target: &Path) -> Result<()> {
    if fs::read_link(path).is_ok_and(|present| present == target) {
        return Ok(());
    }
    replace(path, |draft| symlink(target, draft))
}

fn replace(path: &Path, create: impl FnMut(&Path) -> io::Result<()>) -> Result<()> {
    let dir = path.parent().unwrap_or(path);
    let attempt = || {
        DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
        io::Result::Ok(tempfile::Builder::new().make_in(dir, create)?.persist(path)?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}
