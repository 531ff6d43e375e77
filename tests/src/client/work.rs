//! Building send queue requests.

use rdma_sys::ibv_wr_opcode::*;
use rdma_sys::*;

use super::{Remote, zeroed};

/// A request, signalled unless [`Work::flags`] says otherwise.
pub struct Work {
    pub wr: ibv_send_wr,
    pub(super) sges: Vec<ibv_sge>,
}

impl Work {
    pub fn new(opcode: ibv_wr_opcode::Type, sges: &[ibv_sge]) -> Self {
        let send_flags = ibv_send_flags::IBV_SEND_SIGNALED.0;
        Self { wr: ibv_send_wr { opcode, send_flags, ..zeroed() }, sges: sges.to_vec() }
    }

    pub fn send(sges: &[ibv_sge]) -> Self {
        Self::new(IBV_WR_SEND, sges)
    }

    pub fn write(sges: &[ibv_sge], to: Remote) -> Self {
        Self::new(IBV_WR_RDMA_WRITE, sges).at(to)
    }

    pub fn read(sges: &[ibv_sge], from: Remote) -> Self {
        Self::new(IBV_WR_RDMA_READ, sges).at(from)
    }

    pub fn fetch_add(result: ibv_sge, at: Remote, add: u64) -> Self {
        Self::new(IBV_WR_ATOMIC_FETCH_AND_ADD, &[result]).atomic(at, add, 0)
    }

    pub fn compare_swap(result: ibv_sge, at: Remote, compare: u64, swap: u64) -> Self {
        Self::new(IBV_WR_ATOMIC_CMP_AND_SWP, &[result]).atomic(at, compare, swap)
    }

    pub fn at(mut self, remote: Remote) -> Self {
        self.wr.wr.rdma = rdma_t { remote_addr: remote.address, rkey: remote.key };
        self
    }

    fn atomic(mut self, at: Remote, compare_add: u64, swap: u64) -> Self {
        self.wr.wr.atomic = atomic_t { remote_addr: at.address, compare_add, swap, rkey: at.key };
        self
    }

    pub fn id(mut self, id: u64) -> Self {
        self.wr.wr_id = id;
        self
    }

    pub fn flags(mut self, flags: ibv_send_flags) -> Self {
        self.wr.send_flags = flags.0;
        self
    }

    pub fn unsignalled(self) -> Self {
        self.flags(ibv_send_flags(0))
    }

    /// Sets the immediate data, or the key to invalidate.
    pub fn carrying(mut self, word: u32) -> Self {
        self.wr.imm_data_invalidated_rkey_union.imm_data = word;
        self
    }
}
