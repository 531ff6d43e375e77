//! Modifying and querying queue pairs.

use std::ffi::c_int;
use std::fmt;

use engine::{Access, QpNumber, QpState, Reliability, limits};

use super::{ACCESS, Qp, capacity_to_c, describe};
use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::queues::{ibv_ah_attr, ibv_qp, ibv_qp_attr, ibv_qp_init_attr};
use crate::boundary::{Result, refusal, require};
use crate::call::{call, returns};
use crate::gids;
use crate::query::PORT;

macro_rules! attributes {
    ($($bit:ident => $field:ident: $type:ty,)*) => {
        /// What the program has set since the last reset: the fields of `ibv_qp_attr` that we keep.
        #[derive(Clone, Copy)]
        pub(super) struct Attributes {
            $($field: $type,)*
        }

        impl Attributes {
            /// # Safety
            /// The fields of `attr` that `mask` names are initialised. No other is read.
            unsafe fn take(&mut self, attr: *const ibv_qp_attr, mask: u32) {
                $(if mask & $bit != 0 {
                    // SAFETY: by the contract above.
                    self.$field = unsafe { (*attr).$field };
                })*
            }

            fn from_c(attr: ibv_qp_attr) -> Self {
                Self { $($field: attr.$field,)* }
            }

            fn into_c(self) -> ibv_qp_attr {
                ibv_qp_attr { $($field: self.$field,)* ..Zeroed::zeroed() }
            }
        }
    };
}

attributes! {
    IBV_QP_ACCESS_FLAGS => qp_access_flags: u32,
    IBV_QP_PKEY_INDEX => pkey_index: u16,
    IBV_QP_PORT => port_num: u8,
    IBV_QP_QKEY => qkey: u32,
    IBV_QP_AV => ah_attr: ibv_ah_attr,
    IBV_QP_PATH_MTU => path_mtu: u32,
    IBV_QP_TIMEOUT => timeout: u8,
    IBV_QP_RETRY_CNT => retry_cnt: u8,
    IBV_QP_RNR_RETRY => rnr_retry: u8,
    IBV_QP_RQ_PSN => rq_psn: u32,
    IBV_QP_MAX_QP_RD_ATOMIC => max_rd_atomic: u8,
    IBV_QP_MIN_RNR_TIMER => min_rnr_timer: u8,
    IBV_QP_SQ_PSN => sq_psn: u32,
    IBV_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic: u8,
    IBV_QP_DEST_QPN => dest_qp_num: u32,
}

impl Default for Attributes {
    fn default() -> Self {
        Self::from_c(ibv_qp_attr {
            path_mtu: IBV_MTU_4096,
            qp_access_flags: ACCESS.bits(),
            port_num: PORT,
            retry_cnt: 7,
            rnr_retry: 7,
            ..Zeroed::zeroed()
        })
    }
}

impl Attributes {
    /// These, with the changes that `mask` names.
    ///
    /// # Safety
    /// Those fields of `attr` are initialised. No other is read.
    unsafe fn changed(mut self, attr: *const ibv_qp_attr, mask: u32) -> Result<Self> {
        // SAFETY: by the contract above.
        unsafe { self.take(attr, mask) };
        require(mask & IBV_QP_CAP == 0, "a queue pair cannot be resized")?;
        require(self.port_num == PORT, "the device has only port 1")?;
        require(self.pkey_index == 0, "the port has one partition key")?;
        let depth = self.max_rd_atomic.max(self.max_dest_rd_atomic);
        require(depth <= limits::READ_DEPTH, "a Read depth is above the device's max_qp_rd_atom")?;
        Ok(self)
    }

    fn apply(&self, pair: &engine::Qp) -> engine::Result<()> {
        let Self { qp_access_flags, timeout, retry_cnt, rnr_retry, min_rnr_timer, .. } = *self;
        let access = Access::from_bits_truncate(qp_access_flags);
        pair.set_qkey(self.qkey)?;
        pair.set_reliability(Reliability {
            access,
            timeout,
            retry_count: retry_cnt,
            rnr_retry,
            min_rnr_timer,
        })
    }

    /// Takes the queue pair to a state, and on the way to RTR to the peer that `mask` may name.
    fn enter(&self, pair: &engine::Qp, state: QpState, mask: u32) -> Result<()> {
        const PEER: u32 = IBV_QP_AV | IBV_QP_DEST_QPN;
        if state != QpState::ReadyToReceive || mask & PEER == 0 || pair.is_managed() {
            return Ok(pair.set_state(state)?);
        }
        require(mask & PEER == PEER, "a peer needs both an address and a number")?;
        Ok(pair.connect_to(gids::address_vector(&self.ah_attr)?, QpNumber(self.dest_qp_num))?)
    }
}

fn state_from_c(state: u32) -> Result<QpState> {
    Ok(match state {
        IBV_QPS_RESET => QpState::Reset,
        IBV_QPS_INIT => QpState::Init,
        IBV_QPS_RTR => QpState::ReadyToReceive,
        IBV_QPS_RTS => QpState::ReadyToSend,
        IBV_QPS_SQD => QpState::Closing,
        IBV_QPS_ERR => QpState::Error,
        _ => return Err(refusal(libc::EINVAL, "a queue pair cannot be put in that state")),
    })
}

/// TCP has its own sequence numbers and segment size, so the PSNs and the MTU are only recorded.
pub(crate) unsafe extern "C" fn modify_qp(
    qp: *mut ibv_qp,
    attr: *const ibv_qp_attr,
    mask: u32,
) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(ModifyQp, "{}{}", Qp::name(qp), describe::changes(attr, mask)).status(|| {
            let qp = Qp::get(qp)?;
            let state =
                (mask & IBV_QP_STATE != 0).then(|| state_from_c((*attr).qp_state)).transpose()?;
            let mut attributes = qp.attributes.lock();
            let changed = attributes.changed(attr, mask)?;
            // A peer that has been waiting must meet the new settings.
            changed.apply(&qp.pair)?;
            let outcome = state.map_or(Ok(()), |state| changed.enter(&qp.pair, state, mask));
            *attributes = match outcome {
                Ok(()) if state == Some(QpState::Reset) => Attributes::default(),
                Ok(()) => changed,
                Err(_) => *attributes,
            };
            attributes.apply(&qp.pair)?;
            outcome
        })
    }
}

pub(crate) unsafe extern "C" fn query_qp(
    handle: *mut ibv_qp,
    attr: *mut ibv_qp_attr,
    _mask: u32,
    init: *mut ibv_qp_init_attr,
) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(QueryQp, "{}", Qp::name(handle)).status(|| {
            let qp = Qp::get(handle)?;
            let (state, cap) = (qp.pair.state() as u32, capacity_to_c(qp.pair.capacity()));
            returns(fmt::from_fn(|out| write!(out, "0, in state {}", describe::state(state))));
            let mut known = qp.attributes.lock().into_c();
            if qp.pair.is_managed() {
                known.qp_access_flags = ACCESS.bits();
                (known.max_dest_rd_atomic, known.max_rd_atomic) = qp.pair.read_depths();
            }
            attr.write(ibv_qp_attr { qp_state: state, cur_qp_state: state, cap, ..known });
            init.write(ibv_qp_init_attr {
                qp_context: (*handle).qp_context,
                send_cq: (*handle).send_cq,
                recv_cq: (*handle).recv_cq,
                srq: (*handle).srq,
                cap,
                qp_type: (*handle).qp_type,
                sq_sig_all: qp.signal_all.into(),
            });
            Ok(())
        })
    }
}
