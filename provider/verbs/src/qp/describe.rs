//! The attributes of queue pairs, for the log. Only the fields that a call uses are read.

use engine::{Access, QpNumber};

use crate::abi::consts::*;
use crate::abi::queues::{ibv_qp_attr, ibv_qp_cap, ibv_qp_init_attr};
use crate::cq::Cq;
use crate::gids;
use crate::srq::Srq;

/// # Safety
/// `init` is as `ibv_create_qp` requires.
pub(super) unsafe fn init(init: *const ibv_qp_init_attr) -> String {
    // SAFETY: by the contract above.
    let (init, send_cq, recv_cq, srq) = unsafe {
        (&*init, Cq::name((*init).send_cq), Cq::name((*init).recv_cq), Srq::name((*init).srq))
    };
    let ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } =
        init.cap;
    let kind = match init.qp_type {
        IBV_QPT_RC => "RC".to_owned(),
        IBV_QPT_UD => "UD".to_owned(),
        other => other.to_string(),
    };
    format!(
        "qp_type={kind}, send_cq={send_cq}, recv_cq={recv_cq}, srq={srq}, \
         max_send_wr={max_send_wr}, max_recv_wr={max_recv_wr}, max_send_sge={max_send_sge}, \
         max_recv_sge={max_recv_sge}, max_inline_data={max_inline_data}, sq_sig_all={}",
        init.sq_sig_all
    )
}

pub(super) fn state(state: u32) -> String {
    let names = ["RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"];
    names.get(state as usize).map_or_else(|| state.to_string(), |&name| name.to_owned())
}

/// Each field comes after a comma.
///
/// # Safety
/// The fields that `mask` names are initialised.
pub(super) unsafe fn changes(attr: *const ibv_qp_attr, mask: u32) -> String {
    let mut text = String::new();
    macro_rules! show {
        ($($bit:ident: $field:ident $(as $shown:expr)?,)*) => {$(
            if mask & $bit != 0 {
                // SAFETY: by the contract above.
                let value = unsafe { (*attr).$field };
                text += &format!(", {}={}", stringify!($field), $($shown)?(value));
            }
        )*};
    }
    let address = |attr| format!("{{{}}}", gids::describe(&attr));
    show! {
        IBV_QP_STATE: qp_state as state,
        IBV_QP_ACCESS_FLAGS: qp_access_flags as Access::from_bits_retain,
        IBV_QP_PKEY_INDEX: pkey_index,
        IBV_QP_PORT: port_num,
        IBV_QP_QKEY: qkey,
        IBV_QP_AV: ah_attr as address,
        IBV_QP_DEST_QPN: dest_qp_num as QpNumber,
        IBV_QP_PATH_MTU: path_mtu,
        IBV_QP_TIMEOUT: timeout,
        IBV_QP_RETRY_CNT: retry_cnt,
        IBV_QP_RNR_RETRY: rnr_retry,
        IBV_QP_MIN_RNR_TIMER: min_rnr_timer,
        IBV_QP_RQ_PSN: rq_psn,
        IBV_QP_SQ_PSN: sq_psn,
        IBV_QP_MAX_QP_RD_ATOMIC: max_rd_atomic,
        IBV_QP_MAX_DEST_RD_ATOMIC: max_dest_rd_atomic,
    }
    text
}
