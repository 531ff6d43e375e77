//! The `uwarp` command.

#![forbid(unsafe_code)]

mod env;
mod help;
mod run;
mod runtime;
mod style;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Run unmodified RDMA programs without an RDMA NIC
#[derive(Parser)]
#[command(name = "uwarp", version, after_help = help::overview())]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program with the iWARP device uwarp0
    Run(run::Args),
    /// Print the environment that `run` sets, for a shell or a systemd unit
    Env(env::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(&args),
        Command::Env(args) => env::run(&args),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wants.
        if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        style::error(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
