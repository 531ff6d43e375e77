//! Failures end cleanly, bad peers do no harm, and many connections leak nothing.

mod bad_frames;
mod bystanders;
mod crowds;
mod daemons;
mod dead_peers;
mod exhaustion;
mod fanout;
mod floods;
mod forger;
mod outages;
mod placement;
mod stalls;
mod valgrind;

/// What every test here uses.
mod prelude {
    pub(crate) use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
    pub(crate) use std::time::{Duration, Instant};

    pub(crate) use anyhow::{Context, Result, ensure};
    pub(crate) use rdma_sys::rdma_cm_event_type::*;
    pub(crate) use uwarp_tests::client::*;
    pub(crate) use uwarp_tests::{Host, Pair, Roles, Signal, Usage, ffi, own_tcp, uwarp};

    pub(crate) use crate::placement::{Placement, server_address};

    pub(crate) const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Pair::SERVER.v4), PORT);

    /// A role that accepts all comers, on any address.
    pub(crate) fn serve_all() -> Result<()> {
        Crowd::new()?.serve(if server_address().is_ipv4() {
            (Ipv4Addr::UNSPECIFIED, PORT).into()
        } else {
            (std::net::Ipv6Addr::UNSPECIFIED, PORT).into()
        })
    }

    /// A role that makes `count` connections at once to [`serve_all`], and checks each.
    pub(crate) fn visit(count: usize) -> Result<()> {
        let mut crowd = Crowd::new()?;
        crowd.connect(server_address(), count)?;
        crowd.exercise()?;
        crowd.disconnect()
    }

    /// The connections of the host's one uwarp process.
    pub(crate) fn connections(host: &Host) -> Result<Vec<control::status::Connection>> {
        Ok(host.reports()?.pop().context("no process answered")?.connections)
    }
}
