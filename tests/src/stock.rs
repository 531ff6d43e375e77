//! Running the stock programs, with the checks that their exit status leaves out.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use lab::{Family, Host, Pair, Process, Uwarp};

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

/// Runs `count` verified pings of `size` bytes.
pub fn rping(uwarp: &Uwarp, net: &Pair, family: Family, count: usize, size: usize) -> Result<()> {
    let [server, client] = rping_lines(Pair::SERVER.address(family), count, size);
    check_pings(&exchange(uwarp, net, &server, &client)?, count)
}

/// The server's and the client's command lines for `count` verified pings of `size` bytes.
pub fn rping_lines(server: IpAddr, count: usize, size: usize) -> [String; 2] {
    ["-s", "-c -v"].map(|side| format!("rping {side} -V -a {server} -C {count} -S {size}"))
}

/// rping exits with 0 after some failures, so this counts the pings that its client printed.
pub fn check_pings(output: &str, count: usize) -> Result<()> {
    let pings = output.matches("ping data: rdma-ping-").count();
    ensure!(pings == count, "{pings} pings of {count} came back");
    Ok(())
}

/// An rping that runs until it is dropped. Its client exits at the first wrong byte or error.
#[derive(Debug)]
pub struct Transfer<'a> {
    host: &'a Host,
    /// The pinging end.
    pub client: Process,
    /// The answering end.
    pub server: Process,
}

impl<'a> Transfer<'a> {
    /// The size of each ping: many segments, so that some are always in flight.
    const SIZE: u64 = 60_000;

    /// Starts it, and waits until data flows.
    pub fn start(uwarp: &Uwarp, client: &'a Host, server: &Host, address: IpAddr) -> Result<Self> {
        let line = |side| format!("rping {side} -V -a {address} -S {}", Self::SIZE);
        let server = uwarp.serve(server, &line("-s"))?;
        let transfer = Self { host: client, client: uwarp.spawn(client, &line("-c"))?, server };
        transfer.progresses()?;
        Ok(transfer)
    }

    /// Waits for fifty more pings to come back and be verified.
    pub fn progresses(&self) -> Result<()> {
        let goal = self.received()? + 50 * Self::SIZE;
        (self.client.wait_for("more pings", || Ok(self.received()? >= goal)))
            .with_context(|| self.server.to_string())
    }

    fn received(&self) -> Result<u64> {
        let reports = self.host.reports()?.into_iter().filter(|r| r.pid == self.client.id());
        Ok(reports.flat_map(|report| report.connections).map(|c| c.bytes_received).sum())
    }
}
