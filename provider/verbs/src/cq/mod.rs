//! Completion queues.

mod entry;
mod extended;

use std::ffi::c_int;
use std::fmt;
use std::sync::Arc;

use control::Verb;
use engine::{Arm, Device, Event, ObjectKind, Observer};
pub(crate) use extended::create_cq_ex;

use crate::abi::Zeroed;
use crate::abi::device::ibv_context;
use crate::abi::queues::{ibv_comp_channel, ibv_cq, ibv_cq_ex, ibv_wc};
use crate::boundary::{Result, guard, require};
use crate::call::{Call, call, returns};
use crate::context::Context;
use crate::events::{Source, acks};
use crate::object::{Object, Turn};
use crate::waits;

pub(crate) type Cq = Object<ibv_cq_ex, State>;

pub(crate) struct State {
    pub(crate) queue: engine::Cq,
    events: Arc<Events>,
    /// The entry that the extended interface is reading.
    current: Turn<ibv_wc>,
}

struct Events {
    completions: Option<Source>,
    errors: Source,
}

impl Observer for Events {
    fn notify(&self, event: Event) {
        match (event, &self.completions) {
            (Event::Completion, Some(channel)) => channel.notify(event),
            (Event::Completion, None) => {}
            _ => self.errors.notify(event),
        }
    }
}

unsafe fn create(
    context: *mut ibv_context,
    depth: u32,
    channel: *mut ibv_comp_channel,
    vector: u32,
) -> Result<*mut ibv_cq_ex> {
    require(vector == 0, "the device has one completion vector: pass 0")?;
    require(depth > 0, "a completion queue needs at least one entry")?;
    // SAFETY: the verb's contract.
    let (context, channel) =
        unsafe { (Context::get(context), (!channel.is_null()).then(|| (*channel).fd)) };
    let completions = channel.map(|fd| context.completion_source(fd));
    let events = Arc::new(Events { completions, errors: context.async_source()? });
    let queue = engine::Cq::new(Device::current()?, depth as usize, events.clone())?;
    events.completions.as_ref().inspect(|source| waits::table().attach(source.queue()));

    // libibverbs fills in the rest of the basic struct.
    let c = extended::with_methods(ibv_cq { cqe: queue.depth() as u32, ..Zeroed::zeroed() });
    let cq = Cq::create(
        c,
        State { queue, events: Arc::clone(&events), current: Turn::new(Zeroed::zeroed()) },
    );
    events.completions.iter().chain([&events.errors]).for_each(|source| source.set_element(cq));
    Ok(context.adopt(ObjectKind::CompletionQueue, cq, destroy_cq).cast())
}

unsafe fn creating(
    depth: u32,
    channel: *mut ibv_comp_channel,
    vector: u32,
) -> Call<impl Fn(&mut fmt::Formatter<'_>) -> fmt::Result + Copy> {
    Call::new(Verb::CreateCq, move |out| {
        // SAFETY: the verb's contract.
        let channel =
            unsafe { channel.as_ref() }.map_or("NULL".into(), |it| format!("fd {}", it.fd));
        write!(out, "cqe={}, channel={channel}, comp_vector={vector}", depth.cast_signed())
    })
}

/// A negative depth or vector arrives as one that is too large.
pub(crate) unsafe extern "C" fn create_cq(
    context: *mut ibv_context,
    depth: u32,
    channel: *mut ibv_comp_channel,
    vector: u32,
) -> *mut ibv_cq {
    // SAFETY: the verb's contract.
    unsafe {
        creating(depth, channel, vector).pointer(|| create(context, depth, channel, vector)).cast()
    }
}

pub(crate) unsafe extern "C" fn destroy_cq(handle: *mut ibv_cq) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(DestroyCq, "{}", Cq::name(handle)).status(|| {
            Cq::destroy(handle, |cq| {
                cq.queue.destroy()?;
                if let Some(completions) = &cq.events.completions {
                    waits::table().detach(completions.queue());
                    completions.retire(&acks!(handle, comp_events_completed));
                }
                cq.events.errors.retire(&acks!(handle, async_events_completed));
                Ok(())
            })
        })
    }
}

pub(crate) unsafe extern "C" fn poll_cq(
    cq: *mut ibv_cq,
    room: c_int,
    mut out: *mut ibv_wc,
) -> c_int {
    // SAFETY: the verb's contract; the engine hands over no more than `room` entries.
    unsafe {
        call!(PollCq, "{}, num_entries={room}", Cq::name(cq)).count(|| {
            require(room >= 0, "a negative number of entries")?;
            let polled = Cq::get(cq)?.queue.poll(room as usize, |completion| {
                out.write(entry::to_c(completion));
                out = out.add(1);
            })?;
            if polled > 0 {
                returns(polled);
            }
            Ok(polled as c_int)
        })
    }
}

pub(crate) unsafe extern "C" fn req_notify_cq(cq: *mut ibv_cq, solicited_only: c_int) -> c_int {
    let arm = if solicited_only == 0 { Arm::Any } else { Arm::Solicited };
    // SAFETY: the verb's contract.
    let call = unsafe { call!(ReqNotifyCq, "{}, solicited_only={solicited_only}", Cq::name(cq)) };
    call.status(|| {
        // SAFETY: the verb's contract.
        let cq = unsafe { Cq::get(cq) }?;
        let channel = cq.events.completions.as_ref().map(Source::queue);
        let is_watched = channel.is_some_and(|queue| waits::table().is_watched(queue));
        Ok(if is_watched { cq.queue.arm_for_watcher(arm) } else { cq.queue.arm(arm) }?)
    })
}

/// Traces an `ibv_get_cq_event` that has returned `cq`.
///
/// # Safety
/// The queue is live.
#[inline]
pub(crate) unsafe fn trace_event(cq: *mut ibv_cq) {
    if log::max_level() == log::Level::Trace {
        let _ = call!(GetCqEvent).run(|| {
            // SAFETY: by the contract above.
            returns(unsafe { Cq::name(cq) });
            Ok(())
        });
    }
}

/// The program has read an event, which makes room for another.
pub(crate) unsafe extern "C" fn cq_event(cq: *mut ibv_cq) {
    // SAFETY: the queue lives until the event is acknowledged.
    let _ = guard(|| unsafe {
        trace_event(cq);
        let source = Cq::get(cq)?.events.completions.as_ref();
        Ok(source.inspect(|source| waits::table().was_read(source.queue())))
    });
}

pub(crate) unsafe extern "C" fn resize_cq(cq: *mut ibv_cq, depth: u32) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(ResizeCq, "{}, cqe={depth}", Cq::name(cq)).status(|| {
            require(depth > 0, "a completion queue needs at least one entry")?;
            let queue = &Cq::get(cq)?.queue;
            queue.resize(depth as usize)?;
            (*cq).cqe = queue.depth() as u32;
            Ok(())
        })
    }
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.queue)
    }
}
