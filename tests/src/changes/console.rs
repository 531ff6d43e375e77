//! An `ip` that is already running, so that a command takes microseconds and no process start.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use lab::{Family, Host};

/// Prints one line, which shows that the commands before it are done.
const RECEIPT: &str = "link show dev lo\n";

#[derive(Debug)]
pub(super) struct Console {
    /// It exits at the first command that fails, and at the end of its input.
    ip: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Console {
    pub(super) fn open(host: &Host, family: Family) -> Result<Self> {
        let mut command = Command::new("ip");
        command.args([if family == Family::V4 { "-4" } else { "-6" }, "-oneline", "-batch", "-"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut ip = host.enter(|| command.spawn().context("cannot start ip"))?;
        let (input, output) = ip.stdin.take().zip(ip.stdout.take()).context("ip has no pipes")?;
        let mut console = Self { ip, input, output: BufReader::new(output) };
        console.run("").map(|()| console)
    }

    /// Names the host in `netns PID`.
    pub(super) fn pid(&self) -> u32 {
        self.ip.id()
    }

    /// Runs commands that print nothing, one a line.
    pub(super) fn run(&mut self, lines: &str) -> Result<()> {
        let written = self.input.write_all(format!("{lines}\n{RECEIPT}").as_bytes());
        if written.is_ok() && self.output.read_line(&mut String::new())? > 0 {
            return Ok(());
        }
        let mut complaint = String::new();
        self.ip.stderr.take().context("ip has failed before")?.read_to_string(&mut complaint)?;
        bail!("{complaint}")
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = self.ip.kill().and_then(|()| self.ip.wait());
    }
}
