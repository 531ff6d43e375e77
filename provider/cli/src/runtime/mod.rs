//! The directory through which stock libibverbs finds the device and loads the provider.
//!
//! An installation has a complete one in `lib/uwarp`. A build tree, or a lone executable that
//! carries its libraries, gets one in a place that only the user can write.

pub(crate) mod beside;
mod libraries;
mod private_dir;
mod tree;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use libraries::{Libraries, PRELOAD, PROVIDER};
pub(crate) use tree::ensure_file;

/// Where an installation keeps it, below its prefix.
const INSTALLED: &str = "lib/uwarp";

/// libibverbs builds its sysfs paths in 256 bytes, and our longest adds under 80.
const LONGEST_PATH: usize = 176;

/// A complete runtime directory.
pub(crate) struct Runtime {
    dir: PathBuf,
}

impl Runtime {
    /// Finds the installed directory, or else makes or repairs the user's own.
    pub(crate) fn prepare() -> Result<Self> {
        let libraries = Libraries::find()?;
        if let Libraries::In(dir) = &libraries
            && is_nameable(dir)
            && tree::is_complete(dir)
        {
            return Ok(Self { dir: dir.clone() });
        }
        let dir = private_dir::choose(&libraries.fingerprint(), |dir| {
            libraries.provide(dir)?;
            tree::write(dir)
        })
        .context("found no safe place for the runtime files; set XDG_CACHE_HOME to one")?;
        Ok(Self { dir })
    }

    /// Writes a complete directory, with copies of the libraries, in an installation.
    pub(crate) fn install(prefix: &Path) -> Result<()> {
        let (source, dir) = (Self::prepare()?.dir, prefix.join(INSTALLED));
        for name in [PROVIDER, PRELOAD] {
            ensure_file(&dir.join(name), &fs::read(source.join(name))?)?;
        }
        tree::write(&dir)
    }

    /// Where it is.
    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// The variables that give a program the device, keeping the `LD_PRELOAD` that it had.
    pub(crate) fn variables(&self, preloads: Option<OsString>) -> [(&'static str, OsString); 3] {
        // Ours goes last because sanitizers insist on being first, and replaces any other uwarp's.
        let mut list = OsString::new();
        for other in preloads.unwrap_or_default().as_bytes().split(|byte| b" :".contains(byte)) {
            let other = Path::new(OsStr::from_bytes(other));
            if other.file_name().is_some_and(|name| name != PRELOAD) {
                list.extend([other.as_os_str(), ":".as_ref()]);
            }
        }
        list.push(self.dir.join(PRELOAD));
        [
            ("LD_PRELOAD", list),
            ("RDMAV_DRIVERS", self.dir.join(tree::DRIVER).into()),
            ("SYSFS_PATH", self.dir.join(tree::SYSFS).into()),
        ]
    }
}

/// Whether the variables can hold this path: their lists have separators and no quoting.
fn is_nameable(dir: &Path) -> bool {
    let bytes = dir.as_os_str().as_bytes();
    bytes.len() <= LONGEST_PATH && !bytes.iter().any(|byte| b" :;$".contains(byte))
}
