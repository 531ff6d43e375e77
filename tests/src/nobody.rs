//! Running uwarp as a user who has no privilege.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use lab::{Host, Uwarp};
use tempfile::TempDir;

use crate::product::uwarp;

/// Becomes the user nobody, with no capabilities.
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig keep";

/// A temporary directory that every user can read.
pub fn public_dir() -> Result<TempDir> {
    let dir = TempDir::new()?;
    fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
    Ok(dir)
}

/// An installation that every user can run, as they may not the checkout's build.
pub fn public_uwarp() -> Result<(TempDir, Uwarp)> {
    let prefix = public_dir()?;
    let install = uwarp().command(&format!("install '{}'", prefix.path().display()))?;
    Host::here().start(install)?.succeed()?;
    let installed = Uwarp::at(prefix.path().join("bin/uwarp"));
    Ok((prefix, installed))
}
