//! Running rping, with the checks that its exit status leaves out.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};

use crate::{Host, Process, Uwarp};

/// A run of pings whose bytes the client verifies.
#[derive(Clone, Copy, Debug)]
pub struct Pings {
    /// The server's address.
    pub address: IpAddr,
    /// The server's port.
    pub port: u16,
    /// How many.
    pub count: usize,
    /// The bytes in each, from 26 to 65535.
    pub size: usize,
}

impl Pings {
    /// A hundred pings of a few segments each, to rping's usual port.
    pub fn to(address: impl Into<IpAddr>) -> Self {
        Self { address: address.into(), port: 7174, count: 100, size: 4001 }
    }

    /// Runs both ends under uwarp.
    pub fn run(&self, uwarp: &Uwarp, client: &Host, server: &Host) -> Result<()> {
        let mut server = uwarp.serve(server, &self.server())?;
        let mut client = uwarp.spawn(client, &self.client())?;
        self.check(&client.succeed_with(&mut server)?)
            .with_context(|| format!("{}{}", client.stderr(), server.stderr()))
    }

    /// The server's command line.
    pub fn server(&self) -> String {
        self.line("-s")
    }

    /// The client's command line.
    pub fn client(&self) -> String {
        self.line("-c -v")
    }

    /// Counts the pings in the client's output, since rping exits with 0 after some failures.
    pub fn check(&self, output: &str) -> Result<()> {
        let returned = output.matches("ping data: rdma-ping-").count();
        ensure!(returned == self.count, "{returned} pings of {} came back", self.count);
        Ok(())
    }

    fn line(&self, side: &str) -> String {
        let Self { address, port, count, size } = self;
        format!("rping {side} -V -a {address} -p {port} -C {count} -S {size}")
    }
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
        let mut start = None;
        let advanced = || {
            let Some(now) = self.received()? else { return Ok(false) };
            Ok(now >= *start.get_or_insert(now) + 50 * Self::SIZE)
        };
        self.client.wait_for("more pings", advanced).with_context(|| self.server.to_string())
    }

    /// Gives `None` if the client has no connection yet, or is slow to answer.
    fn received(&self) -> Result<Option<u64>> {
        let report = self.host.reports()?.into_iter().find(|r| r.pid == self.client.id());
        Ok(report.and_then(|report| Some(report.connections.first()?.bytes_received)))
    }
}
