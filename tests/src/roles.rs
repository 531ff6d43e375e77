//! Running a test's own functions as RDMA programs.

use std::process::{Command, exit};
use std::{env, thread};

use anyhow::{Context, Result};
use lab::{Host, Process, Uwarp};

use crate::product::{BUILT, uwarp};

const ROLE: &str = "TEST_ROLE";

/// A role's name, and the function that plays it.
type Role<'a> = (&'a str, &'a dyn Fn() -> Result<()>);

/// The parts of a test that run in other processes.
///
/// A provider can only be loaded as a process starts, so [`Roles::spawn`] starts this test again
/// under `uwarp run`. There [`Roles::new`] plays the role and exits: call it first.
///
/// ```no_run
/// # use uwarp_tests::*;
/// # fn server() -> Result<()> { Ok(()) }
/// # fn client() -> Result<()> { Ok(()) }
/// # fn main() -> Result<()> {
/// let roles = Roles::new(&[("server", &server), ("client", &client)]);
/// let net = Pair::new()?;
/// let mut server = roles.serve(&uwarp(), &net.server, "server")?;
/// roles.spawn(&uwarp(), &net.client, "client")?.succeed_with(&mut server)?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Roles {
    test: String,
}

impl Roles {
    /// Declares the roles, from the test's own thread. In a process that has one, never returns.
    ///
    /// # Panics
    ///
    /// If the role that this process has is not among them.
    pub fn new(roles: &[Role<'_>]) -> Self {
        if let Ok(wanted) = env::var(ROLE) {
            let (_, play) = roles.iter().find(|(name, _)| *name == wanted).expect("a known role");
            if let Err(error) = play() {
                eprintln!("{error:?}");
                exit(1);
            }
            exit(0);
        }
        // The test runner names each thread after its test.
        let test = thread::current().name().expect("a test's thread has a name").to_owned();
        Self { test }
    }

    /// Starts a role under `uwarp run`.
    pub fn spawn(&self, uwarp: &Uwarp, host: &Host, role: &str) -> Result<Process> {
        uwarp.spawn(host, &self.line(role)?)
    }

    /// Starts a role under `uwarp run`, and waits until it listens.
    pub fn serve(&self, uwarp: &Uwarp, host: &Host, role: &str) -> Result<Process> {
        uwarp.serve(host, &self.line(role)?)
    }

    /// The command line that plays a role, for running it some other way.
    pub fn line(&self, role: &str) -> Result<String> {
        let executable = env::current_exe()?;
        // A name that matches no test would run nothing, and pass.
        let listed = Command::new(&executable).args(["--list", "--exact", &self.test]).output()?;
        listed.stdout.starts_with(self.test.as_bytes()).then_some(()).with_context(|| {
            format!("{} is not a test: call Roles::new from the test's thread", self.test)
        })?;
        Ok(format!(
            "env '{ROLE}={role}' '{BUILT}={}' '{}' --exact {} --include-ignored --nocapture --quiet",
            uwarp().path().display(),
            executable.display(),
            self.test
        ))
    }
}
