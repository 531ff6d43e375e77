//! The connection manager, as a program sees it through the stock librdmacm.

mod addresses;
mod channels;
mod commands;
mod connections;
mod forking;
mod host;
mod races;

/// What every test here uses.
mod prelude {
    pub(crate) use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

    pub(crate) use anyhow::Result;
    pub(crate) use libc::{EADDRINUSE, ECONNREFUSED, EINVAL};
    pub(crate) use rdma_sys::rdma_cm_event_type::*;
    pub(crate) use rdma_sys::*;
    pub(crate) use uwarp_tests::client::*;
    pub(crate) use uwarp_tests::{Pair, Roles, ffi, uwarp};

    pub(crate) const LOOPBACK: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), PORT);

    pub(crate) fn end() -> Result<End> {
        Ok(End::new(Setup::default())?)
    }

    /// Checks that `address` leads to a listener on `listening`, and returns both ends.
    pub(crate) fn reach(address: SocketAddr, listening: &Channel) -> Result<(End, End)> {
        let (mut a, mut b) = (end()?, end()?);
        a.join_at(address, listening, &mut b)?;
        a.greet(&b).and(b.greet(&a)).map(|()| (a, b))
    }

    /// Checks that nobody listens at `address`.
    pub(crate) fn is_refused(address: SocketAddr) -> Result<()> {
        let mut client = end()?;
        client.dial(address, &[])?;
        assert_eq!(client.events.expect(RDMA_CM_EVENT_REJECTED)?.status, -ECONNREFUSED);
        Ok(())
    }
}
