//! `uwarp run`: becomes the program, so that its pid, signals and exit status are its own.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use control::Settings;
use rustix::fs::{Access, access};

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
    let log_file = check_settings()?.log_file.as_deref().map(check_log_file).transpose()?;
    let (program, arguments) = args.command.split_first().context("no program to run")?;
    let variables = Runtime::prepare()?.variables(std::env::var_os("LD_PRELOAD"));
    let adapter = args.adapter.as_ref().map(|adapter| ("UWARP_AS", adapter));
    let mut command = Command::new(program);
    command.args(arguments).envs(variables).envs(adapter);
    command.envs(log_file.map(|path| ("UWARP_LOG_FILE", path)));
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
pub(crate) fn check_settings() -> Result<Settings> {
    Settings::unknown_names().into_iter().for_each(style::warning);
    Ok(Settings::from_env()?)
}

/// Gives the path in a form that holds in any directory. It leaves the file for the program to
/// create, since that may run as another user.
pub(crate) fn check_log_file(path: &Path) -> Result<PathBuf> {
    let check = || {
        let path = path::absolute(path)?;
        ensure!(!path.is_dir(), "it is a directory");
        let nearest = path.parent().filter(|_| !path.exists());
        access(nearest.map_or(path.clone(), |dir| dir.join(".")), Access::WRITE_OK)?;
        Ok(path)
    };
    check().with_context(|| format!("cannot append to UWARP_LOG_FILE={path:?}"))
}
