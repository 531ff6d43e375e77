//! A child with a deadline, whose output is kept and shown when it fails.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use crate::wait::wait_within;
use crate::{PATIENCE, spawn};

/// How much of each stream a failure shows.
const SHOWN_LINES: usize = 40;
const SHOWN_COLUMNS: usize = 200;

/// A running command. Dropping it kills its process group.
#[derive(Debug)]
pub struct Process {
    label: String,
    child: Child,
    status: Option<ExitStatus>,
    limit: Duration,
    stdout: Log,
    stderr: Log,
}

/// How a command ended.
#[derive(Debug)]
pub struct Outcome {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Process {
    pub(crate) fn start(place: &str, mut command: Command) -> Result<Self> {
        let words = [command.get_program()].into_iter().chain(command.get_args());
        let line = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");
        let label = format!("`{line}` on {place}");
        let (stdout, stderr) = (Log::new()?, Log::new()?);
        command.stdin(Stdio::null()).stdout(stdout.0.try_clone()?).stderr(stderr.0.try_clone()?);
        let child = spawn::tethered(command).with_context(|| format!("cannot start {label}"))?;
        Ok(Self { label, child, status: None, limit: PATIENCE, stdout, stderr })
    }

    /// Lets each wait on this process take `limit` in place of [`PATIENCE`].
    pub fn within(mut self, limit: Duration) -> Self {
        self.limit = limit;
        self
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        ensure!(self.is_running(), "{self}");
        Ok(kill(self.pid(), signal)?)
    }

    /// Whether it has yet to exit.
    pub fn is_running(&self) -> bool {
        // Left unreaped, the leader keeps its group's id from being reused.
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        self.status.is_none() && waitid(Id::Pid(self.pid()), peek) == Ok(WaitStatus::StillAlive)
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    /// Polls until `ready` holds, and fails at once if the process exits without that.
    pub fn wait_for(&self, what: &str, mut ready: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_within(self.limit, what, || {
            let running = self.is_running();
            let ready = ready()?;
            ensure!(ready || running, "it exited while we waited for {what}");
            Ok(ready)
        })
        .with_context(|| self.to_string())
    }

    /// Waits until it has written `text` to either stream.
    pub fn wait_for_output(&self, text: &str) -> Result<()> {
        let written = || Ok(self.stdout().contains(text) || self.stderr().contains(text));
        self.wait_for(&format!("{text:?}"), written)
    }

    /// Waits until a signal has stopped it.
    pub fn wait_until_stopped(&self) -> Result<()> {
        let peek = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        self.wait_for("it to stop", || {
            Ok(matches!(waitid(Id::Pid(self.pid()), peek), Ok(WaitStatus::Stopped(..))))
        })
    }

    /// Waits for it to exit, with any status, and kills what it left running.
    pub fn finish(&mut self) -> Result<Outcome> {
        wait_within(self.limit, "it to exit", || Ok(!self.is_running()))
            .with_context(|| self.to_string())?;
        Ok(Outcome { status: self.reap()?, stdout: self.stdout(), stderr: self.stderr() })
    }

    /// Waits for it to exit with status 0, and returns its standard output.
    pub fn succeed(&mut self) -> Result<String> {
        let outcome = self.finish()?;
        ensure!(outcome.status.success(), "{self}");
        Ok(outcome.stdout)
    }

    /// Waits for a client and its server to succeed, and returns the client's standard output.
    /// A failure shows what both wrote.
    pub fn succeed_with(&mut self, server: &mut Process) -> Result<String> {
        let output = self.succeed().with_context(|| server.to_string())?;
        server.succeed().with_context(|| self.to_string())?;
        Ok(output)
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    fn reap(&mut self) -> Result<ExitStatus> {
        if self.status.is_none() {
            // The leader may have moved to another group, and left this one empty.
            let _ = killpg(self.pid(), Signal::SIGKILL);
            self.child.kill()?;
        }
        Ok(*self.status.insert(self.child.wait()?))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.reap();
    }
}

/// The command, its state and the end of its output.
impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            Some(status) => write!(f, "{} ended with {status}", self.label)?,
            None if self.is_running() => write!(f, "{} is still running", self.label)?,
            None => write!(f, "{} has exited", self.label)?,
        }
        for (name, text) in [("out", self.stdout()), ("err", self.stderr())] {
            let hidden = text.lines().count().saturating_sub(SHOWN_LINES);
            text.lines()
                .skip(hidden)
                .try_for_each(|line| write!(f, "\n  {name}| {line:.SHOWN_COLUMNS$}"))?;
        }
        Ok(())
    }
}

/// A stream kept in memory, which never blocks its writer as a pipe would.
#[derive(Debug)]
struct Log(File);

impl Log {
    fn new() -> Result<Self> {
        let file = memfd_create("output", MFdFlags::MFD_CLOEXEC)?;
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(Self(file.into()))
    }

    fn text(&self) -> String {
        let mut bytes = vec![0; self.0.metadata().map_or(0, |file| file.len() as usize)];
        let read = self.0.read_at(&mut bytes, 0).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..read]).into_owned()
    }
}
