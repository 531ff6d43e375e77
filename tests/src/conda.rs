//! Programs from conda-forge, for the releases that Debian lacks.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::repository;

/// One of the environments that `tests/conda/environments` lists.
#[derive(Debug)]
pub struct Conda {
    prefix: PathBuf,
}

impl Conda {
    /// Finds an environment in the cache, and installs it there first if need be.
    pub fn environment(name: &str) -> Result<Self> {
        ensure!(is_listed_user(), "add this test to tests/conda/users");
        let output = Command::new(repository().join("tests/conda/install")).arg(name).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Self { prefix: String::from_utf8(output.stdout)?.trim_end().into() })
    }

    /// The directory that holds its `bin`, `include` and `lib`.
    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    /// Turns a command line into one that runs this environment's build of the program.
    pub fn line(&self, line: &str) -> String {
        format!("'{}'/bin/{line}", self.prefix.display())
    }
}

/// Whether `make test` knows to leave the calling test out on a machine that has no conda client.
/// The harness names each test's thread after it, and other threads have no module in their names.
fn is_listed_user() -> bool {
    let thread = std::thread::current();
    let test = thread.name().filter(|name| name.contains("::") && !name.contains("soak"));
    test.is_none_or(|test| include_str!("../conda/users").lines().any(|user| test.contains(user)))
}
