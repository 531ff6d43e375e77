//! The `uwarp` command.

#![deny(unsafe_code)]

mod demo;
mod doctor;
mod env;
mod fault;
mod help;
mod install;
mod programs;
mod route;
mod run;
mod runtime;
#[allow(unsafe_code)]
mod sigpipe;
mod status;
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
    /// Show the connections, objects and counters of every uwarp process in this network namespace
    Status(status::Args),
    /// Inject faults into a running process, as UWARP_FAULTS does from its start
    Fault(fault::Args),
    /// Print the interface, next hop and MACs that a connection would use
    Route(route::Args),
    /// Check that this machine can run uwarp, and say how to mend what cannot
    Doctor,
    /// Run stock RDMA programs in a private network, through a change of route
    Demo,
    /// Copy this build, with its manual page and completions, under a prefix
    #[command(hide = true)]
    Install(install::Args),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => run::run(&args),
        Command::Env(args) => env::run(&args),
        Command::Status(args) => status::run(&args),
        Command::Fault(args) => fault::run(&args),
        Command::Doctor => doctor::run(),
        Command::Demo => demo::run(),
        Command::Install(args) => install::run(&args),
        Command::Route(args) => route::run(&args),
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
