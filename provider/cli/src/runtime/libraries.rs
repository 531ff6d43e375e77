//! Where the provider and the preload come from.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::{INSTALLED, tree};

pub(super) const PROVIDER: &str = "libuwarp_verbs.so";
pub(super) const PRELOAD: &str = "libuwarp_preload.so";

/// Names and contents.
type Files = [(&'static str, &'static [u8]); 2];

#[cfg(embedded)]
static EMBEDDED: Option<Files> = Some([
    (PROVIDER, include_bytes!(concat!(env!("EMBEDDED_LIBRARIES"), "/libuwarp_verbs.so"))),
    (PRELOAD, include_bytes!(concat!(env!("EMBEDDED_LIBRARIES"), "/libuwarp_preload.so"))),
]);
#[cfg(not(embedded))]
static EMBEDDED: Option<Files> = None;

#[derive(Hash)]
pub(super) enum Libraries {
    /// Files in this directory.
    In(PathBuf),
    /// Inside the executable.
    Embedded(&'static Files),
}

impl Libraries {
    /// Looks relative to the executable, so that a tree can be moved.
    pub(super) fn find() -> Result<Self> {
        if let Some(files) = &EMBEDDED {
            return Ok(Self::Embedded(files));
        }
        let executable = std::env::current_exe().context("cannot find this executable")?;
        let beside = executable.parent().unwrap_or(&executable);
        let installed = beside.parent().unwrap_or(beside).join(INSTALLED);
        [beside, &installed]
            .into_iter()
            .find(|dir| dir.join(PROVIDER).is_file() && dir.join(PRELOAD).is_file())
            .map(|dir| Self::In(dir.to_owned()))
            .with_context(|| {
                format!(
                    "{PROVIDER} and {PRELOAD} are in neither {} nor {}; use `make build`, \
                     `make install` or `cargo install --features embed`",
                    beside.display(),
                    installed.display()
                )
            })
    }

    /// A directory name that no other build or location of uwarp shares.
    pub(super) fn fingerprint(&self) -> String {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish())
    }

    /// Makes both libraries loadable from `dir`.
    pub(super) fn provide(&self, dir: &Path) -> Result<()> {
        match self {
            Self::In(source) => [PROVIDER, PRELOAD]
                .iter()
                .try_for_each(|name| tree::ensure_link(&dir.join(name), &source.join(name))),
            Self::Embedded(files) => {
                let noexec = statvfs(dir)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
                ensure!(!noexec, "it is mounted noexec");
                files.iter().try_for_each(|(name, bytes)| tree::ensure_file(&dir.join(name), bytes))
            }
        }
    }
}
