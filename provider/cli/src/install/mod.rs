//! What `make install` and `make deb` run to lay out an installation.

mod manual;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use rustix::fs::Mode;

use crate::Cli;
use crate::runtime::{Runtime, ensure_file};

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "share/bash-completion/completions/uwarp"),
    (Shell::Fish, "share/fish/vendor_completions.d/uwarp.fish"),
    (Shell::Zsh, "share/zsh/site-functions/_uwarp"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The directory that gets bin, lib and share
    prefix: PathBuf,
}

pub(crate) fn run(Args { prefix }: &Args) -> Result<ExitCode> {
    // Every user must be able to read it, whatever the installer's habits.
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    Runtime::install(prefix)?;
    let executable = prefix.join("bin/uwarp");
    ensure_file(&executable, &fs::read(std::env::current_exe()?)?)?;
    fs::set_permissions(executable, Permissions::from_mode(0o755))?;
    ensure_file(&prefix.join("share/man/man1/uwarp.1"), &manual::render(&public_command())?)?;
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut public_command(), "uwarp", &mut script);
        ensure_file(&prefix.join(path), &script)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The completion generators would offer hidden commands too.
fn public_command() -> clap::Command {
    let all = Cli::command();
    let public = all.get_subcommands().filter(|command| !command.is_hide_set());
    clap::Command::new("uwarp")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .subcommands(public.cloned())
}
