//! `uwarp run`: becomes the program, so that its pid, signals and exit status are its own.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use control::Settings;

use crate::runtime::{Runtime, beside};
use crate::{help, sigpipe, style};

/// The statuses that a shell gives in the same cases.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

#[derive(clap::Args)]
#[command(after_help = help::settings())]
pub(crate) struct Args {
    /// What the device reports itself as, in place of UWARP_AS. UCX takes only roce, which still
    /// cannot talk to a real RoCE adapter
    #[arg(long = "as", value_name = "ADAPTER", value_parser = ["iwarp", "roce"], ignore_case = true)]
    adapter: Option<String>,
    /// Leave the host's own RDMA devices in sight. The connection manager still serves only uwarp0
    #[arg(long)]
    beside: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    check_settings()?;
    let (program, arguments) = args.command.split_first().context("no program to run")?;
    let variables = Runtime::prepare()?.variables(std::env::var_os("LD_PRELOAD"));
    let adapter = args.adapter.as_ref().map(|adapter| ("UWARP_AS", adapter));
    let mut command = Command::new(program);
    command.args(arguments).envs(variables).envs(adapter);
    if args.beside {
        command.env("SYSFS_PATH", beside::prepare()?);
    }
    let error = sigpipe::pass_on(&mut command).exec();
    let (cause, status) = match error.kind() {
        ErrorKind::NotFound => ("no such program".to_owned(), NOT_FOUND),
        _ => (error.to_string(), NOT_EXECUTABLE),
    };
    style::error(format_args!("cannot run {}: {cause}", program.display()));
    Ok(status.into())
}

/// Refuses a malformed value now, while there is still someone to tell.
pub(crate) fn check_settings() -> Result<()> {
    Settings::unknown_names().into_iter().for_each(style::warning);
    Settings::from_env()?;
    Ok(())
}
