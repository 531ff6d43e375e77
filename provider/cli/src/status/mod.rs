//! `uwarp status`: what `ss -ti` would show if the kernel knew of our connections.

mod objects;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use control::Transport;
use control::status::{self, Connection, DstChange, Listener, Mpa, Path, Report};

use crate::style::{self, CAUTION, GOOD, STRONG};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(2);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print an array with one object for each process, on one line
    #[arg(long)]
    json: bool,
    /// Repeat every second
    #[arg(long)]
    watch: bool,
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    loop {
        let answers = status::query_all(TIMEOUT).context("cannot look for uwarp processes")?;
        if args.watch && !args.json && io::stdout().is_terminal() {
            write!(io::stdout(), "{CLEAR_SCREEN}")?;
            io::stdout().flush()?;
        }
        let mut reports = Vec::new();
        let nobody = answers.is_empty();
        for answer in answers {
            match answer.report {
                Ok(report) => reports.push(report),
                Err(error) => style::warning(format_args!("process {}: {error}", answer.pid)),
            }
        }
        let text = if args.json {
            serde_json::to_string(&reports)? + "\n"
        } else if nobody {
            "No process in this network namespace uses uwarp.\n".to_owned()
        } else {
            reports.iter().map(process).collect()
        };
        anstream::stdout().write_all(text.as_bytes())?;
        if !args.watch {
            return Ok(ExitCode::SUCCESS);
        }
        thread::sleep(WATCH_INTERVAL);
    }
}

fn process(report: &Report) -> String {
    let name = fs::read_to_string(format!("/proc/{}/comm", report.pid)).unwrap_or_default();
    let mode = if report.strict { "  strict" } else { "" };
    let title = format!("{STRONG}pid {} {}{STRONG:#}{mode}\n", report.pid, plain(name.trim()));
    let faults =
        report.faults.iter().map(|it| format!("  {CAUTION}faults   {}{CAUTION:#}\n", plain(it)));
    let title = faults.fold(title, |title, line| title + &line);
    let listeners = report.listeners.iter().map(listener);
    let connections = report.connections.iter().map(connection);
    let objects = report.objects.iter().map(objects::describe);
    let counters = report.counters.iter().map(objects::totals);
    [title].into_iter().chain(listeners).chain(connections).chain(objects).chain(counters).collect()
}

fn listener(Listener { local, backlog, pending }: &Listener) -> String {
    format!("  {GOOD}LISTEN{GOOD:#} {local}  backlog {backlog}, {pending} waiting\n")
}

fn connection(c: &Connection) -> String {
    let mut text = format!("  {GOOD}{}{GOOD:#} {} -> {}", plain(&c.tcp_state), c.local, c.remote);
    if let Some(number) = c.qp_num {
        text += &format!("  qp {number:#08x} {}", plain(c.qp_state.as_deref().unwrap_or_default()));
    }
    let rtt = c.rtt_us.map_or("unknown".to_owned(), |us| format!("{us} µs"));
    let (cwnd, send, receive) = (c.congestion_window, c.send_window, c.receive_window);
    let (sent, received, again) = (c.bytes_sent, c.bytes_received, c.retransmissions);
    let is_own = c.transport == Transport::Own;
    let rows = [
        ("stall", c.stalled_for_ms.map(stall)),
        ("mpa", c.mpa.as_ref().map(Mpa::to_string)),
        ("via", Some(transport(c))),
        ("path", c.path.as_ref().map(path).or(is_own.then(|| "none".to_owned()))),
        (
            "tcp",
            Some(format!("rtt {rtt}, cwnd {cwnd}, send window {send}, receive window {receive}")),
        ),
        ("bytes", Some(format!("{sent} sent, {received} received, {again} retransmissions"))),
        ("dst", c.last_dst_change.as_ref().map(|last| changes(c.dst_changes, last))),
    ];
    for (label, row) in rows {
        text.extend(row.map(|row| format!("\n    {label:<6}{row}")));
    }
    text + "\n"
}

fn stall(milliseconds: u64) -> String {
    let time = seconds(milliseconds);
    format!("{CAUTION}the peer's message has waited {time} for a receive to be posted{CAUTION:#}")
}

fn seconds(milliseconds: u64) -> String {
    format!("{:.1} s", Duration::from_millis(milliseconds).as_secs_f64())
}

fn transport(c: &Connection) -> String {
    let reason = c.transport_reason.as_ref().map(|reason| format!(", since {}", plain(reason)));
    format!("{} transport{}", c.transport, reason.unwrap_or_default())
}

fn path(Path { interface, next_hop, source_mac, next_hop_mac, mtu }: &Path) -> String {
    plain(&format!("{interface} via {next_hop}, {source_mac} -> {next_hop_mac}, mtu {mtu}"))
}

fn changes(count: u64, last: &DstChange) -> String {
    format!("change {count} was {} ago: {}", seconds(last.age_ms), plain(&last.cause))
}

/// Another user's process must not be able to steer root's terminal.
pub(crate) fn plain(text: &str) -> String {
    text.replace(char::is_control, "?")
}
