//! Runs each case of each file in `cases`, on uwarp and on the guest's siw.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::ensure;
use uwarp_tests::*;

pub(crate) fn source(name: &str) -> PathBuf {
    repository().join("tests/tests/process/cases").join(name)
}

/// One file of cases, compiled.
pub(crate) struct Cases {
    text: String,
    pub(crate) program: Program,
}

impl Cases {
    pub(crate) fn compile(name: &str, flags: &str) -> Result<Self> {
        let flags = format!("-Wall -Werror -pthread {flags} -lrdmacm -libverbs");
        let flags: Vec<_> = flags.split_whitespace().map(String::from).collect();
        let path = source(name);
        Ok(Self { text: fs::read_to_string(&path)?, program: Program::compile(&path, &flags)? })
    }

    /// The command line for one case, on the host that has [`Pair::SERVER`].
    pub(crate) fn line(&self, case: &str) -> String {
        format!("{} {case} {}", self.program.line(), Pair::SERVER.v4)
    }

    /// Runs the cases that the `macros` define, and reports all that fail.
    fn run_each(&self, macros: &[&str], run: impl Fn(&str) -> Result<String>) -> Result<()> {
        let calls = self.text.lines().filter_map(|line| line.strip_suffix(')')?.split_once('('));
        let names: Vec<_> = calls.filter(|call| macros.contains(&call.0)).map(|it| it.1).collect();
        ensure!(!names.is_empty(), "the file has no cases");
        let failures = names.iter().filter_map(|name| run(&self.line(name)).err());
        let report: String = failures.map(|error| format!("{error:#}\n")).collect();
        ensure!(report.is_empty(), report);
        Ok(())
    }

    pub(crate) fn pass_on(&self, uwarp: &Uwarp) -> Result<()> {
        let net = Pair::new()?;
        self.run_each(&["CASE", "UWARP_CASE"], |line| uwarp.spawn(&net.server, line)?.succeed())
    }

    /// It takes a recent rdma-core, since Debian's does not ask whether a fork needs protection.
    fn pass_on_siw(&self) -> Result<()> {
        let (libraries, guest) = (recent_libraries()?, Guest::take()?);
        let run = |line: &str| guest.run(&format!("LD_LIBRARY_PATH='{libraries}' {line}"));
        self.run_each(&["CASE"], run)
    }
}

pub(crate) fn recent_libraries() -> Result<String> {
    Ok(format!("{}/lib", Conda::environment("rdma-core-65")?.prefix().display()))
}

macro_rules! on_both {
    ($($file:ident)*) => {$(
        mod $file {
            use super::*;

            fn cases() -> Result<Cases> {
                Cases::compile(concat!(stringify!($file), ".c"), "")
            }

            #[test]
            fn on_uwarp() -> Result<()> {
                let (_installation, uwarp) = public_uwarp()?;
 cases()?.pass_on(&uwarp)
            }

            #[test]
            fn on_siw() -> Result<()> {
                cases()?.pass_on_siw()
            }
        }
    )*};
}

on_both!(calls context leftovers lifetime);

#[test]
fn a_program_that_becomes_a_user_who_cannot_read_the_installation_is_told_so() -> Result<()> {
    let ((installation, uwarp), net) = (public_uwarp()?, Pair::new()?);
    fs::set_permissions(&installation, Permissions::from_mode(0o700))?;
    let cases = Cases::compile("context.c", "")?;
    let line = cases.line("a_process_that_gives_up_root_first_gets_kernel_sockets");
    let stderr = uwarp.spawn(&net.server, &line)?.finish()?.stderr;
    assert_eq!(stderr.matches("install uwarp where that user can read it").count(), 1, "{stderr}");
    Ok(())
}
