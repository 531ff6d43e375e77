//! The verbs, as a program sees them through the stock libibverbs.

mod bad_use;
mod completions;
mod discovery;
mod extended;
mod lifetime;
mod loading;
mod loans;
mod loops;
mod memory;
mod paging;
mod reregistration;
mod sending;
mod shared_receives;
mod spinning;
mod threads;
mod windows;

/// What every test here uses.
mod prelude {
    pub(crate) use anyhow::Result;
    pub(crate) use libc::{EBUSY, EFAULT, EINVAL, ENOMEM, EOPNOTSUPP};
    pub(crate) use rdma_sys::ibv_event_type::*;
    pub(crate) use rdma_sys::ibv_qp_state::*;
    pub(crate) use rdma_sys::ibv_wc_opcode::*;
    pub(crate) use rdma_sys::ibv_wc_status::*;
    pub(crate) use rdma_sys::ibv_wr_opcode::*;
    pub(crate) use rdma_sys::rdma_cm_event_type::*;
    pub(crate) use rdma_sys::*;
    pub(crate) use uwarp_tests::client::*;
    pub(crate) use uwarp_tests::{Pair, Roles, ffi, own_tcp, uwarp};

    pub(crate) const SIGNALED: ibv_send_flags = ibv_send_flags::IBV_SEND_SIGNALED;
    pub(crate) const INLINE: ibv_send_flags = ibv_send_flags::IBV_SEND_INLINE;

    /// Where a role on [`Pair::SERVER`] listens.
    pub(crate) fn server_address() -> std::net::SocketAddr {
        (Pair::SERVER.v4, PORT).into()
    }

    pub(crate) fn outcome(entry: ibv_wc) -> (u64, ibv_wc_status::Type) {
        (entry.wr_id, entry.status)
    }

    /// A completion's immediate data or invalidated key.
    pub(crate) fn carried(entry: &ibv_wc) -> u32 {
        ffi!(entry.imm_data_invalidated_rkey_union.imm_data)
    }

    /// The entry for inline bytes, which need no key.
    pub(crate) fn unregistered(bytes: &[u8]) -> ibv_sge {
        ibv_sge { addr: bytes.as_ptr() as u64, length: bytes.len() as u32, lkey: 0 }
    }
}
