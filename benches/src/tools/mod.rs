//! Running the stock benchmark programs between two hosts, one core an end.

mod meter;
mod peers;
pub(crate) mod perftest;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail};
use lab::{Host, Pair, Process, Uwarp};
pub(crate) use meter::cpu_seconds_a_gigabyte;
use rustix::thread::{CpuSet, sched_getaffinity};

/// A run is sized for a second or two, so one that takes this long has hung.
const LIMIT: Duration = Duration::from_secs(30);

pub(crate) const MIB: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Throughput {
    pub(crate) bytes_a_second: f64,
    pub(crate) messages_a_second: f64,
}

impl Throughput {
    pub(crate) fn gigabytes(&self) -> f64 {
        self.bytes_a_second / 1e9
    }

    pub(crate) fn megabytes(&self) -> f64 {
        self.bytes_a_second / 1e6
    }

    pub(crate) fn thousand_messages(&self) -> f64 {
        self.messages_a_second / 1e3
    }

    /// At depth 1, this is the time from post to completion.
    pub(crate) fn microseconds_each(&self) -> f64 {
        1e6 / self.messages_a_second
    }
}

/// A host, and the core that its programs are held to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Side<'a> {
    pub(crate) host: &'a Host,
    pub(crate) core: usize,
}

impl Side<'_> {
    pub(crate) fn pinned(&self, line: &str) -> String {
        format!("taskset -c {} {line}", self.core)
    }
}

/// Where a measurement runs.
#[derive(Clone, Debug)]
pub(crate) struct Course<'a> {
    pub(crate) client: Side<'a>,
    pub(crate) server: Side<'a>,
    /// The server's.
    pub(crate) address: Ipv4Addr,
    pub(crate) uwarp: Uwarp,
}

/// A client and its server, both started.
#[derive(Debug)]
pub(crate) struct Running {
    pub(crate) client: Process,
    pub(crate) server: Process,
}

impl Running {
    /// Waits for both to succeed, and returns the client's output.
    pub(crate) fn output(self) -> Result<String> {
        self.client.within(LIMIT).succeed_with(&mut self.server.within(LIMIT))
    }
}

impl<'a> Course<'a> {
    pub(crate) fn new(client: &'a Host, server: &'a Host, address: Ipv4Addr) -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
        let Some((first, second)) = cores.next().zip(cores.next()) else {
            bail!("the benchmarks need two cores");
        };
        let (client, server) =
            (Side { host: client, core: first }, Side { host: server, core: second });
        Ok(Self { client, server, address, uwarp: uwarp_tests::own_tcp() })
    }

    /// Kernel sockets get CUBIC, as our own TCP has. A host's default may be BBR, whose pacing
    /// timers can halve their rate in a virtual machine.
    pub(crate) fn across(net: &'a Pair) -> Result<Self> {
        for (host, peer) in [(&net.client, Pair::SERVER), (&net.server, Pair::CLIENT)] {
            host.ip(&format!("route replace {} dev eth0 congctl cubic", peer.v4))?;
        }
        Self::new(&net.client, &net.server, Pair::SERVER.v4)
    }

    /// The same course with a `UWARP_*` setting on both ends.
    pub(crate) fn with(&self, name: &str, value: &str) -> Self {
        Self { uwarp: self.uwarp.clone().with(name, value), ..*self }
    }

    /// Starts the server's command line under uwarp, and waits until it listens.
    pub(crate) fn serve(&self, line: &str) -> Result<Process> {
        self.uwarp.serve(self.server.host, &self.server.pinned(line))
    }

    /// Starts the client's command line under uwarp.
    pub(crate) fn spawn(&self, line: &str) -> Result<Process> {
        self.uwarp.spawn(self.client.host, &self.client.pinned(line))
    }

    /// Starts the server's command line, and waits until it listens on a port of the kernel's.
    pub(crate) fn serve_tcp(&self, port: u16, line: &str) -> Result<Process> {
        let server = self.server.host.spawn(&self.server.pinned(line))?;
        server.wait_for("a listener", || self.server.host.tcp_listens_on(port))?;
        Ok(server)
    }

    /// Starts two command lines that meet on a port of the kernel's.
    fn start_tcp(&self, port: u16, server: &str, client: &str) -> Result<Running> {
        let server = self.serve_tcp(port, server)?;
        Ok(Running { client: self.client.host.spawn(&self.client.pinned(client))?, server })
    }
}
