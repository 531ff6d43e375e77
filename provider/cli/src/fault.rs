//! `uwarp fault`: injects faults into a running process.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use control::Transport;
use control::faults::{Faults, NO_LOSS_ON_KERNEL_SOCKETS};
use control::status::{Order, give_order};

use crate::status::{TIMEOUT, plain};
use crate::style;

const ITEMS: &str = "Items of a list, separated by commas:
  loss=P%              Drop that share of outgoing frames, except on kernel sockets
  seed=N               Choose which frames those are
  delay=TIME           Hold outgoing frames back, for up to 500ms
  reset-after=N        Reset each connection after N more messages
  fail=VERB@N[:ERRNO]  Fail the Nth call of a verb, such as reg_mr@3, by default with ENOMEM
  error=STATUS@N       Complete the Nth request with an error, such as rem_access_err@3";

#[derive(clap::Args)]
#[command(after_help = ITEMS)]
pub(crate) struct Args {
    /// The process, as `uwarp status` shows it
    pid: u32,
    /// The faults that replace its present ones, or none. Their counts start now
    #[arg(required_unless_present = "reset")]
    list: Option<Faults>,
    /// Reset all its connections now
    #[arg(long)]
    reset: bool,
}

pub(crate) fn run(&Args { pid, ref list, reset }: &Args) -> Result<ExitCode> {
    let order = Order { faults: list.as_ref().map(Faults::to_string), reset };
    let report = give_order(pid, &order, TIMEOUT).with_context(|| format!("process {pid}"))?;
    let active = plain(report.faults.as_deref().unwrap_or("none"));
    ensure!(
        order.faults.is_none_or(|wanted| wanted == active),
        "process {pid} did not take the list, and its faults are: {active}"
    );
    let has_kernel_sockets = report.connections.iter().any(|it| it.transport == Transport::Kernel);
    if has_kernel_sockets && list.as_ref().is_some_and(Faults::has_loss) {
        style::warning(NO_LOSS_ON_KERNEL_SOCKETS);
    }
    writeln!(io::stdout(), "The faults of process {pid} are: {active}")?;
    Ok(ExitCode::SUCCESS)
}
