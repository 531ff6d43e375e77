//! Queue pairs: creating and destroying them.

mod attributes;
mod batch;
mod describe;
mod list;
mod post;

use std::ffi::c_int;
use std::fmt;
use std::ptr::null_mut;
use std::sync::Arc;

use attributes::Attributes;
pub(crate) use attributes::{modify_qp, query_qp};
use batch::Batch;
use engine::{Access, Capacity, ObjectKind, QpInit};
pub(crate) use post::{post_receives, post_recv, post_send};

use crate::abi::consts::*;
use crate::abi::device::{ibv_context, ibv_pd};
use crate::abi::queues::{ibv_qp, ibv_qp_cap, ibv_qp_ex, ibv_qp_init_attr, ibv_qp_init_attr_ex};
use crate::abi::version::VERBS_QP_EX;
use crate::boundary::{Result, require, supported};
use crate::call::call;
use crate::context::Context;
use crate::cq::Cq;
use crate::events::{Source, acks};
use crate::memory::Pd;
use crate::object::{Object, Turn};
use crate::process::PerProcess;
use crate::srq::Srq;

/// In iWARP a region's rights alone decide what the peer may do; a queue pair allows it all.
pub(crate) const ACCESS: Access =
    Access::REMOTE_WRITE.union(Access::REMOTE_READ).union(Access::REMOTE_ATOMIC);

pub(crate) type Qp = Object<VerbsQp, State>;

#[repr(C)]
pub(crate) struct VerbsQp {
    qp: ibv_qp_ex,
    /// libibverbs looks for a mask right after `ibv_qp_ex`, which grows without a change of ABI
    /// number. We support none of the added methods, so each word that might be the mask holds it.
    comp_mask: [u64; 8],
}

pub(crate) struct State {
    pair: engine::Qp,
    is_datagram: bool,
    signal_all: bool,
    attributes: PerProcess<Attributes>,
    events: Arc<Source>,
    batch: Turn<Batch>,
}

fn capacity_to_c(capacity: Capacity) -> ibv_qp_cap {
    ibv_qp_cap {
        max_send_wr: capacity.sends as u32,
        max_recv_wr: capacity.receives as u32,
        max_send_sge: capacity.send_sges as u32,
        max_recv_sge: capacity.receive_sges as u32,
        max_inline_data: capacity.inline as u32,
    }
}

unsafe fn create(
    pd: *mut ibv_pd,
    init: &mut ibv_qp_init_attr,
    comp_mask: u64,
) -> Result<*mut ibv_qp> {
    let is_datagram = init.qp_type == IBV_QPT_UD;
    supported(
        is_datagram || init.qp_type == IBV_QPT_RC,
        "the device has only RC and UD queue pairs",
    )?;
    // SAFETY: the verb's contract.
    let (domain, context, send_cq, receive_cq, srq) = unsafe {
        let srq = if init.srq.is_null() { None } else { Some(Srq::get(init.srq)?.queue.clone()) };
        (
            Pd::get(pd)?,
            (*pd).context,
            Cq::get(init.send_cq)?.queue.clone(),
            Cq::get(init.recv_cq)?.queue.clone(),
            srq,
        )
    };
    // SAFETY: a domain's context outlives it.
    let owner = unsafe { Context::get(context) };
    let events = Arc::new(owner.async_source()?);
    let capacity = Capacity {
        sends: init.cap.max_send_wr as usize,
        receives: init.cap.max_recv_wr as usize,
        send_sges: init.cap.max_send_sge as usize,
        receive_sges: init.cap.max_recv_sge as usize,
        inline: init.cap.max_inline_data as usize,
    };
    let signal_all = init.sq_sig_all != 0;
    let make = if is_datagram { engine::Qp::new_datagram } else { engine::Qp::new };
    let pair = make(
        domain,
        QpInit { send_cq, receive_cq, srq, capacity, signal_all, observer: events.clone() },
    )?;
    init.cap = capacity_to_c(pair.capacity());

    let base = ibv_qp {
        context,
        qp_context: init.qp_context,
        pd,
        send_cq: init.send_cq,
        recv_cq: init.recv_cq,
        srq: init.srq,
        handle: pair.number().0,
        qp_num: pair.number().0,
        state: IBV_QPS_RESET,
        qp_type: init.qp_type,
        mutex: libc::PTHREAD_MUTEX_INITIALIZER,
        cond: libc::PTHREAD_COND_INITIALIZER,
        events_completed: 0,
    };
    let c = VerbsQp { qp: batch::with_methods(base), comp_mask: [comp_mask; 8] };
    let qp = Qp::create(
        c,
        State {
            pair,
            is_datagram,
            signal_all,
            attributes: PerProcess::new(),
            events: Arc::clone(&events),
            batch: Turn::new(Batch::default()),
        },
    );
    events.set_element(qp);
    Ok(owner.adopt(ObjectKind::QueuePair, qp, destroy_qp))
}

pub(crate) unsafe extern "C" fn create_qp(
    pd: *mut ibv_pd,
    init: *mut ibv_qp_init_attr,
) -> *mut ibv_qp {
    // SAFETY: the verb's contract.
    unsafe {
        call!(CreateQp, "{}, {}", Pd::name(pd), describe::init(init))
            .pointer(|| create(pd, &mut *init, 0))
    }
}

/// It is null unless the mask says that there is one.
unsafe fn domain_of(init: *const ibv_qp_init_attr_ex) -> *mut ibv_pd {
    // SAFETY: the verb's contract.
    unsafe { if (*init).comp_mask & IBV_QP_INIT_ATTR_PD == 0 { null_mut() } else { (*init).pd } }
}

pub(crate) unsafe extern "C" fn create_qp_ex(
    _: *mut ibv_context,
    init: *mut ibv_qp_init_attr_ex,
) -> *mut ibv_qp {
    const KNOWN: u32 =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    // SAFETY: the verb's contract. A field outside `comp_mask` may be missing, and is not read.
    unsafe {
        call!(CreateQp, "{}, {}", Pd::name(domain_of(init)), describe::init(init.cast())).pointer(
            || {
                let mask = (*init).comp_mask;
                let has_flags =
                    mask & IBV_QP_INIT_ATTR_CREATE_FLAGS != 0 && (*init).create_flags != 0;
                supported(
                    mask & !KNOWN == 0 && !has_flags,
                    "the device has no XRC and no packet offloads",
                )?;
                require(mask & IBV_QP_INIT_ATTR_PD != 0, "a queue pair needs a protection domain")?;
                let is_extended = mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS != 0;
                let basic = init.cast::<ibv_qp_init_attr>();
                supported(
                    !is_extended
                        || (*init).send_ops_flags & !batch::operations((*basic).qp_type) == 0,
                    "the queue pair lacks one of the operations asked for",
                )?;
                create((*init).pd, &mut *basic, if is_extended { VERBS_QP_EX } else { 0 })
            },
        )
    }
}

pub(crate) unsafe extern "C" fn destroy_qp(handle: *mut ibv_qp) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(DestroyQp, "{}", Qp::name(handle)).status(|| {
            Qp::destroy(handle, |qp| {
                qp.pair.destroy()?;
                qp.events.retire(&acks!(handle, events_completed));
                Ok(())
            })
        })
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.pair)
    }
}
