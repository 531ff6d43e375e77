//! The ways in which uwarp and siw can meet, and running a program at each end.

use std::env;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, ensure};
use uwarp_tests::client::PORT;
use uwarp_tests::*;

/// Tells a role where the server is.
const SERVER: &str = "TEST_SERVER";
/// uwarp's end waits for the emulated one.
const LIMIT: Duration = Duration::from_mins(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stack {
    Uwarp,
    Siw,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Meeting {
    pub(crate) server: Stack,
    pub(crate) family: Family,
    /// siw never asks for CRCs, so uwarp decides.
    pub(crate) crc: bool,
}

impl Meeting {
    /// With IPv4 and CRCs.
    pub(crate) const fn at(server: Stack) -> Self {
        Self { server, family: Family::V4, crc: true }
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..4).flat_map(Self::both_ways)
    }

    /// One with each server, which between them have both families, and CRCs on and off.
    /// Four turns in a row give every meeting.
    pub(crate) fn both_ways(turn: usize) -> [Self; 2] {
        [(Stack::Siw, turn), (Stack::Uwarp, !turn)].map(|(server, bits)| Self {
            server,
            family: Family::BOTH[bits & 1],
            crc: bits & 2 == 0,
        })
    }

    pub(crate) fn address(self) -> IpAddr {
        if self.server == Stack::Siw { Guest::SIW } else { Guest::HOST }.address(self.family)
    }

    fn client(self) -> Stack {
        if self.server == Stack::Siw { Stack::Uwarp } else { Stack::Siw }
    }

    fn uwarp(self) -> Uwarp {
        uwarp().with("UWARP_CRC", self.crc.to_string()).with("UWARP_LOG", "warn")
    }

    pub(crate) fn spawn(self, guest: &Guest, stack: Stack, line: &str) -> Result<Process> {
        match stack {
            Stack::Uwarp => Ok(self.uwarp().spawn(&guest.host, line)?.within(LIMIT)),
            Stack::Siw => guest.spawn(&with_room_to_send(line)),
        }
    }

    pub(crate) fn serve(self, guest: &Guest, line: &str) -> Result<Process> {
        match self.server {
            Stack::Uwarp => Ok(self.uwarp().serve(&guest.host, line)?.within(LIMIT)),
            Stack::Siw => guest.serve(&with_room_to_send(line)),
        }
    }

    /// Runs a client against a server that is ready, and returns the client's output.
    pub(crate) fn join(self, guest: &Guest, mut server: Process, client: &str) -> Result<String> {
        let tap = Tap::start(&guest.host, "eth0", Tap::HEADERS)?;
        let output = self.spawn(guest, self.client(), client)?.succeed_with(&mut server)?;
        let segments = Capture::finish(tap)?.segments();
        let flags = |segment: &Segment| {
            segment.payload.strip_prefix(b"MPA ID Rep Frame").map(|rest| rest[0])
        };
        let crc = segments.iter().find_map(flags).context("no MPA reply crossed the LAN")? & 0x40;
        ensure!((crc != 0) == self.crc, "the reply's CRC flag is {crc:#x}");
        Ok(output)
    }

    /// Starts the roles "uwarp" and "siw", the server first, and returns them in that order.
    pub(crate) fn start(self, guest: &Guest, roles: &Roles) -> Result<[Process; 2]> {
        let line = |stack| -> Result<String> {
            let role = roles.line(if stack == Stack::Siw { "siw" } else { "uwarp" })?;
            Ok(format!("env {SERVER}={} {role}", self.address()))
        };
        let server = self.serve(guest, &line(self.server)?)?;
        let client = self.spawn(guest, self.client(), &line(self.client())?)?;
        Ok(if self.server == Stack::Uwarp { [server, client] } else { [client, server] })
    }

    /// Plays them to the end, and returns uwarp's log.
    pub(crate) fn play(self, guest: &Guest, roles: &Roles) -> Result<String> {
        let [mut uwarp, mut siw] = self.start(guest, roles)?;
        uwarp.succeed_with(&mut siw).with_context(|| format!("{self:?}"))?;
        Ok(uwarp.stderr())
    }
}

/// siw can send a wrong CRC when its socket fills, so its sockets start at their largest size.
fn with_room_to_send(line: &str) -> String {
    format!("echo 4096 4194304 4194304 > /proc/sys/net/ipv4/tcp_wmem && {line}")
}

/// For a role: where the server listens.
pub(crate) fn server_address() -> Result<SocketAddr> {
    Ok(SocketAddr::new(env::var(SERVER)?.parse()?, PORT))
}

impl Stack {
    /// For a role: whether this stack is the server.
    pub(crate) fn serves(self) -> Result<bool> {
        let address = server_address()?.ip();
        let at_siw = Family::BOTH.iter().any(|&family| Guest::SIW.address(family) == address);
        Ok(at_siw == (self == Self::Siw))
    }
}

/// Declares the two roles, which are one function of the stack that it runs on.
pub(crate) fn roles(part: impl Fn(Stack) -> Result<()>) -> Roles {
    Roles::new(&[("uwarp", &|| part(Stack::Uwarp)), ("siw", &|| part(Stack::Siw))])
}
