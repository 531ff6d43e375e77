//! Running programs in a host under `uwarp run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{Host, Process, spawn};

/// A `uwarp` executable, and the environment to run it in.
#[derive(Clone, Debug)]
pub struct Uwarp {
    executable: PathBuf,
    environment: Vec<(OsString, OsString)>,
    launcher: String,
}

impl Uwarp {
    /// The executable at `path`, in our own environment.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { executable: path.into(), environment: Vec::new(), launcher: String::new() }
    }

    /// Adds a variable, such as a `UWARP_*` setting.
    pub fn with(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Puts a command line in front, such as `taskset -c 0` or `setpriv --reuid 1000`.
    pub fn through(mut self, launcher: &str) -> Self {
        self.launcher = launcher.to_owned();
        self
    }

    /// Where the executable is.
    pub fn path(&self) -> &Path {
        &self.executable
    }

    /// The command `uwarp ARGUMENTS`.
    pub fn command(&self, arguments: &str) -> Result<Command> {
        let executable = self.executable.to_string_lossy();
        let line = format!("{} {} {arguments}", self.launcher, shlex::try_quote(&executable)?);
        let mut command = spawn::parse(&line)?;
        command.envs(self.environment.iter().cloned());
        Ok(command)
    }

    /// Starts `uwarp run -- LINE`.
    pub fn spawn(&self, host: &Host, line: &str) -> Result<Process> {
        host.start(self.command(&format!("run -- {line}"))?)
    }

    /// Starts `uwarp run -- LINE`, and waits until the host has a new RDMA listener.
    pub fn serve(&self, host: &Host, line: &str) -> Result<Process> {
        let listeners = || -> Result<Vec<_>> {
            let reports = host.reports()?.into_iter();
            Ok(reports
                .flat_map(|r| r.listeners.into_iter().map(move |l| (r.pid, l.local)))
                .collect())
        };
        let old = listeners()?;
        let server = self.spawn(host, line)?;
        server.wait_for("a listener", || Ok(listeners()?.iter().any(|now| !old.contains(now))))?;
        Ok(server)
    }
}
