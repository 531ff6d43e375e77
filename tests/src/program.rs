//! C and C++ programs that a test compiles.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use lab::Host;
use tempfile::TempDir;

/// A compiled file, which is deleted on drop.
#[derive(Debug)]
pub struct Program(TempDir);

impl Program {
    /// Compiles and links one file.
    pub fn compile(file: &Path, flags: &[String]) -> Result<Self> {
        let program = Self(crate::public_dir()?);
        let is_c = file.extension().is_some_and(|extension| extension == "c");
        let mut cc = Command::new(if is_c { "cc" } else { "c++" });
        cc.args(["-O2", "-o"]).arg(program.path()).arg(file).args(flags);
        Host::here().start(cc)?.succeed()?;
        Ok(program)
    }

    /// Where it is.
    pub fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }

    /// The command line that runs it.
    pub fn line(&self) -> String {
        format!("'{}'", self.path().display())
    }
}
