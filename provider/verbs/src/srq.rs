//! Shared receive queues.

use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

use control::Verb;
use engine::ObjectKind;

use crate::abi::Zeroed;
use crate::abi::consts::{IBV_SRQ_LIMIT, IBV_SRQ_MAX_WR};
use crate::abi::device::ibv_pd;
use crate::abi::queues::{ibv_recv_wr, ibv_srq, ibv_srq_attr, ibv_srq_init_attr};
use crate::boundary::require;
use crate::call::call;
use crate::context::Context;
use crate::events::{Source, acks};
use crate::memory::Pd;
use crate::object::Object;
use crate::qp::post_receives;

pub(crate) type Srq = Object<ibv_srq, State>;

pub(crate) struct State {
    pub(crate) queue: engine::Srq,
    events: Arc<Source>,
}

fn attributes(queue: &engine::Srq) -> ibv_srq_attr {
    let engine::SrqAttributes { depth, sges, limit } = queue.attributes();
    ibv_srq_attr { max_wr: depth as u32, max_sge: sges as u32, srq_limit: limit as u32 }
}

pub(crate) unsafe extern "C" fn create_srq(
    pd: *mut ibv_pd,
    init: *mut ibv_srq_init_attr,
) -> *mut ibv_srq {
    // SAFETY: the verb's contract.
    let call = unsafe {
        call!(
            CreateSrq,
            "{}, max_wr={}, max_sge={}",
            Pd::name(pd),
            (*init).attr.max_wr,
            (*init).attr.max_sge
        )
    };
    call.pointer(|| {
        // SAFETY: the verb's contract.
        let (pd, context, size) =
            unsafe { (Pd::get(pd)?, Context::get((*pd).context), &mut (*init).attr) };
        let events = Arc::new(context.async_source()?);
        let queue =
            engine::Srq::new(pd, size.max_wr as usize, size.max_sge as usize, events.clone())?;
        *size = ibv_srq_attr { srq_limit: size.srq_limit, ..attributes(&queue) };
        // libibverbs fills in the C struct.
        let srq = Srq::create(Zeroed::zeroed(), State { queue, events: Arc::clone(&events) });
        events.set_element(srq);
        Ok(context.adopt(ObjectKind::SharedReceiveQueue, srq, destroy_srq))
    })
}

pub(crate) unsafe extern "C" fn destroy_srq(handle: *mut ibv_srq) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(DestroySrq, "{}", Srq::name(handle)).status(|| {
            Srq::destroy(handle, |srq| {
                srq.queue.destroy()?;
                srq.events.retire(&acks!(handle, events_completed));
                Ok(())
            })
        })
    }
}

/// The attributes that `mask` names, for the log. No other is read.
unsafe fn changes(wanted: *const ibv_srq_attr, mask: u32) -> String {
    // SAFETY: the verb's contract.
    let fields = unsafe {
        [
            (mask & IBV_SRQ_MAX_WR != 0).then(|| format!("max_wr={}", (*wanted).max_wr)),
            (mask & IBV_SRQ_LIMIT != 0).then(|| format!("srq_limit={}", (*wanted).srq_limit)),
        ]
    };
    fields.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub(crate) unsafe extern "C" fn modify_srq(
    srq: *mut ibv_srq,
    wanted: *const ibv_srq_attr,
    mask: u32,
) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(ModifySrq, "{}, {}", Srq::name(srq), changes(wanted, mask)).status(|| {
            require(mask & !(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT) == 0, "an unknown attribute")?;
            let depth = (mask & IBV_SRQ_MAX_WR != 0).then(|| (*wanted).max_wr as usize);
            let limit = (mask & IBV_SRQ_LIMIT != 0).then(|| (*wanted).srq_limit as usize);
            Ok(Srq::get(srq)?.queue.modify(depth, limit)?)
        })
    }
}

pub(crate) unsafe extern "C" fn query_srq(srq: *mut ibv_srq, out: *mut ibv_srq_attr) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(QuerySrq, "{}", Srq::name(srq)).status(|| {
            out.write(attributes(&Srq::get(srq)?.queue));
            Ok(())
        })
    }
}

pub(crate) unsafe extern "C" fn post_srq_recv(
    srq: *mut ibv_srq,
    list: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        post_receives((Verb::PostSrqRecv, Srq::name(srq)), list, bad, |id, sges| {
            Ok(Srq::get(srq)?.queue.post(id, sges)?)
        })
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.queue)
    }
}
