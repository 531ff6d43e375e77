//! Ways of running `uwarp` that several of these modules share.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;
use uwarp_tests::*;

/// Becomes the user nobody, with no capabilities.
pub(crate) const AS_NOBODY: &str =
    "setpriv --reuid 65534 --regid 65534 --clear-groups --pdeathsig keep";

/// Runs `uwarp ARGUMENTS` to its end in a host.
pub(crate) fn outcome_in(host: &Host, uwarp: &Uwarp, arguments: &str) -> Result<Outcome> {
    host.start(uwarp.command(arguments)?)?.finish()
}

/// Runs `uwarp ARGUMENTS` to its end in an empty network.
pub(crate) fn outcome(uwarp: &Uwarp, arguments: &str) -> Result<Outcome> {
    outcome_in(&Host::new("host")?, uwarp, arguments)
}

/// Runs `uwarp ARGUMENTS` in an empty network, where it must succeed.
pub(crate) fn output(uwarp: &Uwarp, arguments: &str) -> Result<String> {
    Host::new("host")?.start(uwarp.command(arguments)?)?.succeed()
}

/// A temporary directory that every user can read.
pub(crate) fn public_dir() -> Result<TempDir> {
    let dir = TempDir::new()?;
    fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
    Ok(dir)
}

/// An installation that every user can run, as they may not the checkout's build.
pub(crate) fn public_uwarp() -> Result<(TempDir, Uwarp)> {
    let prefix = public_dir()?;
    output(&uwarp(), &format!("install '{}'", prefix.path().display()))?;
    let installed = Uwarp::at(prefix.path().join("bin/uwarp"));
    Ok((prefix, installed))
}

#[track_caller]
pub(crate) fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
