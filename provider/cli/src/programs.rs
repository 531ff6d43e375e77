//! The other programs that the demo and the doctor call on.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// Looks on the path, and among the administrator's tools, which a user's path leaves out.
pub(crate) fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let dirs = env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    dirs.map(|dir| dir.join(name)).find(|file| file.is_file())
}

/// What a program prints, if it is installed and succeeds.
pub(crate) fn ask(name: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(find(name)?).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
