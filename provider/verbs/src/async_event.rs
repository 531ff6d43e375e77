//! What libibverbs tells us of `ibv_get_async_event`.

use std::ffi::c_void;
use std::fmt;

use crate::abi::consts::*;
use crate::abi::device::ibv_context;
use crate::call::{call, returns};
use crate::context::Context;
use crate::cq::Cq;
use crate::qp::Qp;
use crate::srq::Srq;

/// `ibv_async_event`. Its object lives until the event is acknowledged.
#[repr(C)]
pub(crate) struct AsyncEvent {
    element: *mut c_void,
    event_type: u32,
}

impl fmt::Display for AsyncEvent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        macro_rules! by_name {
            ($($object:ident: $($name:ident)*;)*) => {
                match self.event_type {
                    $($($name => {
                        // SAFETY: we raise an event of this type only for that kind of object.
                        let object = unsafe { $object::name(self.element) };
                        write!(out, "{} for {object}", stringify!($name))
                    })*)*
                    other => write!(out, "event {other}"),
                }
            };
        }
        by_name! {
            Cq: IBV_EVENT_CQ_ERR;
            Srq: IBV_EVENT_SRQ_LIMIT_REACHED;
            Qp: IBV_EVENT_QP_FATAL IBV_EVENT_QP_REQ_ERR IBV_EVENT_QP_ACCESS_ERR
                IBV_EVENT_QP_LAST_WQE_REACHED;
        }
    }
}

pub(crate) unsafe extern "C" fn async_event(context: *mut ibv_context, event: *const AsyncEvent) {
    // SAFETY: the verb's contract, by which libibverbs has filled in the event.
    let _ = call!(GetAsyncEvent).run(|| unsafe {
        returns(&*event);
        Context::get(context).refill_async_events();
        Ok(())
    });
}
