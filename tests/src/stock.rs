//! Running a stock client against a stock server.

use anyhow::{Context, Result, ensure};
use lab::{Host, Pair, Uwarp};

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

/// Checks that a host has sent at least `bytes`, and that the kernel's TCP cannot have sent them.
/// Many programs fall back to that, and pass.
pub fn carried_by_uwarp(host: &Host, bytes: u64) -> Result<()> {
    /// More than a segment holds on a link of 1,500 bytes.
    const SEGMENT: u64 = 1500;
    let table = host.proc_net("snmp")?;
    let mut rows = table.lines().filter(|row| row.starts_with("Tcp:")).map(str::split_whitespace);
    let (names, values) = rows.next().zip(rows.next()).context("no TCP counters")?;
    let (_, segments) = names.zip(values).find(|it| it.0 == "OutSegs").context("no OutSegs")?;
    let (by_kernel, sent) = (segments.parse::<u64>()? * SEGMENT, host.traffic("eth0")?.sent);
    ensure!(
        sent >= bytes && by_kernel < bytes / 2,
        "of {bytes} bytes, {sent} were sent, and up to {by_kernel} by the kernel's TCP"
    );
    Ok(())
}
