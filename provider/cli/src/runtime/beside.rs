//! A sysfs that shows uwarp0 beside the devices that the host has now.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use control::beside::{TREE, VERBS_NODE};

use super::{private_dir, tree};

/// The host's directories, each with its counterpart in the tree. The dots keep the preload from
/// redirecting them, if this command runs under it.
const MERGED: [(&str, &str); 3] = [
    ("/sys/class/./infiniband", "class/infiniband"),
    ("/sys/class/./infiniband_verbs", "class/infiniband_verbs"),
    ("/dev/./infiniband", "dev/infiniband"),
];

/// Makes or repairs the tree, and says where it is. Each set of devices has its own, so that no
/// program's tree changes under it.
pub(crate) fn prepare() -> Result<PathBuf> {
    let mut links: Vec<_> = MERGED.iter().flat_map(|(theirs, ours)| links(theirs, ours)).collect();
    links.sort();
    let mut hasher = DefaultHasher::new();
    links.hash(&mut hasher);
    let name = format!("{}-devices-{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());
    let dir = private_dir::choose(&name, |dir| {
        let root = dir.join(TREE);
        tree::write_sysfs(&root, VERBS_NODE)?;
        links.iter().try_for_each(|(place, target)| tree::ensure_link(&root.join(place), target))
    });
    Ok(dir
        .context("found no safe place to list the devices; set XDG_CACHE_HOME to one")?
        .join(TREE))
}

/// The place in the tree of each entry of `theirs` that we do not have ourselves, and its path.
fn links(theirs: &str, ours: &str) -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let entries = fs::read_dir(theirs).into_iter().flatten().flatten();
    entries
        .filter(|entry| !["abi_version", "rdma_cm"].iter().any(|name| entry.file_name() == *name))
        .map(move |entry| (Path::new(ours).join(entry.file_name()), entry.path()))
}
