//! A completion in C's terms.

use engine::{Completed, Completion, Status};

use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::queues::ibv_wc;

pub(super) fn to_c(completion: &Completion) -> ibv_wc {
    let status = match completion.status {
        Status::Success => IBV_WC_SUCCESS,
        Status::Flushed => IBV_WC_WR_FLUSH_ERR,
        Status::LocalLength => IBV_WC_LOC_LEN_ERR,
        Status::LocalProtection => IBV_WC_LOC_PROT_ERR,
        Status::WindowBind => IBV_WC_MW_BIND_ERR,
        Status::BadResponse => IBV_WC_BAD_RESP_ERR,
        Status::RemoteInvalidRequest => IBV_WC_REM_INV_REQ_ERR,
        Status::RemoteAccess => IBV_WC_REM_ACCESS_ERR,
        Status::RemoteOperation => IBV_WC_REM_OP_ERR,
        Status::RetryExceeded => IBV_WC_RETRY_EXC_ERR,
        Status::RnrRetryExceeded => IBV_WC_RNR_RETRY_EXC_ERR,
    };
    let (opcode, wc_flags, imm_data) = match completion.kind {
        Completed::Send => (IBV_WC_SEND, 0, 0),
        Completed::Write => (IBV_WC_RDMA_WRITE, 0, 0),
        Completed::Read => (IBV_WC_RDMA_READ, 0, 0),
        Completed::FetchAdd => (IBV_WC_FETCH_ADD, 0, 0),
        Completed::CompareSwap => (IBV_WC_COMP_SWAP, 0, 0),
        Completed::Bind => (IBV_WC_BIND_MW, 0, 0),
        Completed::Invalidate => (IBV_WC_LOCAL_INV, 0, 0),
        Completed::Receive { invalidated: None } => (IBV_WC_RECV, 0, 0),
        Completed::Receive { invalidated: Some(key) } => (IBV_WC_RECV, IBV_WC_WITH_INV, key.0),
        Completed::ReceiveImmediate { immediate } => {
            (IBV_WC_RECV, IBV_WC_WITH_IMM, u32::from_ne_bytes(immediate))
        }
        Completed::ReceiveDatagram { immediate: None, .. } => (IBV_WC_RECV, IBV_WC_GRH, 0),
        Completed::ReceiveDatagram { immediate: Some(immediate), .. } => {
            (IBV_WC_RECV, IBV_WC_GRH | IBV_WC_WITH_IMM, u32::from_ne_bytes(immediate))
        }
        Completed::ReceiveWrite { immediate } => {
            (IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM, u32::from_ne_bytes(immediate))
        }
    };
    let (src_qp, sl) = match completion.kind {
        // RoCE has no service level. mlx5 puts the kind of IP header there, and UCX 1.13 reads it.
        Completed::ReceiveDatagram { source, is_ipv4, .. } => {
            (source.0, if is_ipv4 { 2 } else { 1 })
        }
        _ => (0, 0),
    };
    ibv_wc {
        wr_id: completion.id.0,
        status,
        opcode,
        byte_len: completion.length,
        imm_data,
        qp_num: completion.qp.0,
        src_qp,
        wc_flags,
        sl,
        ..Zeroed::zeroed()
    }
}
