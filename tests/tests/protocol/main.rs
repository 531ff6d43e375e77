//! iWARP as the RFCs have it, checked by a scripted peer on a kernel TCP socket.

mod acknowledgements;
mod extensions;
mod framing;
mod handshake;
mod hardware;
mod operations;
mod peer;
mod port_mapper;
mod stage;
mod startup;
mod terminates;
mod two_uwarps;

/// What every test here uses.
mod prelude {
    pub(crate) use anyhow::Result;
    pub(crate) use rdma_sys::ibv_event_type::*;
    pub(crate) use rdma_sys::ibv_wc_opcode::*;
    pub(crate) use rdma_sys::ibv_wc_status::*;
    pub(crate) use rdma_sys::ibv_wr_opcode::*;
    pub(crate) use rdma_sys::rdma_cm_event_type::*;
    pub(crate) use rdma_sys::*;
    pub(crate) use uwarp_tests::client::*;
    pub(crate) use uwarp_tests::{Pair, ffi};

    pub(crate) use crate::peer::*;
    pub(crate) use crate::stage::*;

    /// A place in the peer's memory, which it only pretends to have.
    pub(crate) const THEIRS: Remote = Remote { address: 0x7000_0000_1000, key: 0x1234_5678 };
}
