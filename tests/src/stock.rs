//! Running a stock client against a stock server.

use anyhow::{Context, Result, ensure};
use control::{Settings, Transport};
use lab::{Host, Pair, Tap, Uwarp};

use crate::Capture;

/// Runs a client against a server under uwarp, and returns the client's output.
pub fn exchange(uwarp: &Uwarp, net: &Pair, server: &str, client: &str) -> Result<String> {
    let mut server = uwarp.serve(&net.server, server)?;
    uwarp.spawn(&net.client, client)?.succeed_with(&mut server)
}

/// Runs a perftest command line over the connection manager, and returns the client's output.
pub fn perftest(uwarp: &Uwarp, net: &Pair, line: &str) -> Result<String> {
    let line = format!("{line} -R -F");
    exchange(uwarp, net, &line, &format!("{line} {}", Pair::SERVER.v4))
}

/// Sees who carries a host's bytes. Many programs fall back to plain TCP, and pass.
#[derive(Debug)]
pub struct Witness<'a> {
    host: &'a Host,
    /// On kernel sockets only the bytes themselves show what is RDMA.
    tap: Option<Tap>,
}

impl<'a> Witness<'a> {
    /// Starts to watch the host's `eth0`.
    pub fn of(host: &'a Host) -> Result<Self> {
        let on_sockets = Settings::from_env()?.transport == Some(Transport::Kernel);
        let tap = on_sockets.then(|| Tap::start(host, "eth0", Tap::HEADERS)).transpose()?;
        Ok(Self { host, tap })
    }

    /// Checks that the host has sent at least `bytes`, and that plain TCP cannot have carried them.
    pub fn saw(self, bytes: u64) -> Result<()> {
        let plain = match self.tap {
            Some(tap) => {
                let (_, others) = Capture::finish(tap)?.mpa_and_other_segments();
                others.iter().map(|segment| segment.length as u64).sum()
            }
            None => most_sent_by_kernel(self.host)?,
        };
        let sent = self.host.traffic("eth0")?.sent;
        ensure!(
            sent >= bytes && plain < bytes / 2,
            "of {bytes} bytes, {sent} were sent, and up to {plain} by plain TCP"
        );
        Ok(())
    }
}

fn most_sent_by_kernel(host: &Host) -> Result<u64> {
    /// More than a segment holds on a link of 1,500 bytes.
    const SEGMENT: u64 = 1500;
    let table = host.proc_net("snmp")?;
    let mut rows = table.lines().filter(|row| row.starts_with("Tcp:")).map(str::split_whitespace);
    let (names, values) = rows.next().zip(rows.next()).context("no TCP counters")?;
    let (_, segments) = names.zip(values).find(|it| it.0 == "OutSegs").context("no OutSegs")?;
    Ok(segments.parse::<u64>()? * SEGMENT)
}
