//! Measuring loops of our own, for what no stock program measures.

pub(crate) mod crowd;
pub(crate) mod echo;
pub(crate) mod requests;
mod ring;
mod threads;

use anyhow::Result;
use clap::Subcommand;
use serde_json::json;

/// The loops that use RDMA, for which this program starts itself under `uwarp run`.
#[derive(Subcommand)]
pub(crate) enum Probe {
    #[command(hide = true)]
    Threads { count: usize },
    #[command(hide = true)]
    Serve,
    #[command(hide = true)]
    Crowd { count: usize, server_pid: u32 },
    #[command(hide = true)]
    Cycles { count: usize, server_pid: u32 },
    #[command(hide = true)]
    Traffic,
    #[command(hide = true)]
    Bonds,
    #[command(hide = true)]
    Idle { count: Option<usize> },
    #[command(hide = true)]
    Respond { transport: requests::Transport },
    #[command(hide = true)]
    Request {
        transport: requests::Transport,
        #[command(flatten)]
        load: requests::Load,
    },
}

impl Probe {
    /// Prints its figures as JSON.
    pub(crate) fn run(self) -> Result<()> {
        let figures = match self {
            Self::Threads { count } => json!(threads::writes_a_second(count)?),
            Self::Serve => return crowd::serve(),
            Self::Crowd { count, server_pid } => json!(crowd::gather(count, server_pid)?),
            Self::Cycles { count, server_pid } => json!(crowd::cycle(count, server_pid)?),
            Self::Bonds => json!(crate::paths::bond_contests()?),
            Self::Traffic => return uwarp_tests::changes::traffic::play(),
            Self::Idle { count } => return crate::paths::idle(count),
            Self::Respond { transport } => return transport.respond(),
            Self::Request { transport, load } => json!(transport.request(&load)?),
        };
        println!("{figures}");
        Ok(())
    }
}

/// The command line that runs a [`Probe`].
pub(crate) fn line(arguments: &str) -> Result<String> {
    Ok(format!("'{}' {arguments}", std::env::current_exe()?.display()))
}
