//! `ibv_get_cq_event`, for which a provider has no operation.

use std::cell::{Cell, OnceCell};
use std::ffi::{c_int, c_void};
use std::os::fd::{BorrowedFd, RawFd};

use engine::Device;

use super::PASS;
use super::marks::{self, Mark};
use super::signals::Blocked;
use super::sleep::pthread_testcancel;
use super::table::{self, KEPT, PUBLISHED};
use crate::abi::queues::{ibv_comp_channel, ibv_cq};
use crate::boundary::{Errno, Result, guard, is_blocking};
use crate::events::Element;

#[derive(Clone, Copy)]
enum Found {
    Kept(Element),
    /// It is for libibverbs to read.
    InDescriptor,
    /// libibverbs is to wait for it.
    NotYet,
}

pub(super) unsafe extern "C-unwind" fn get_cq_event(
    channel: *mut ibv_comp_channel,
    cq: *mut *mut ibv_cq,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: the verb's contract.
    let fd = unsafe { (*channel).fd };
    if marks::get(fd) != Some(Mark::Channel) {
        return PASS;
    }
    // SAFETY: no frame of ours has a destructor.
    unsafe { pthread_testcancel() };
    let signals = OnceCell::new();
    let mut found = guard(|| next_event(fd, &signals));
    if let Some(signals) = signals.get() {
        if matches!(found, Ok(Found::NotYet)) && signals.interrupt_a_read() {
            found = Err(Errno(libc::EINTR));
        }
        signals.restore();
    }
    match found {
        Ok(Found::Kept(element)) => {
            // SAFETY: the verb's contract, and a queue lives until its events are acknowledged.
            unsafe {
                *cq = element.as_ptr();
                *context = (**cq).cq_context;
                crate::cq::trace_event(*cq);
            }
            0
        }
        Ok(Found::InDescriptor | Found::NotYet) => PASS,
        Err(errno) => {
            errno.set();
            -1
        }
    }
}

/// It blocks `signals` if it polls for long.
fn next_event(fd: RawFd, signals: &OnceCell<Blocked>) -> Result<Found> {
    let counters = || (KEPT.get(), PUBLISHED.get());
    let (seen, found) = (Cell::new(counters()), Cell::new(find(fd, false)));
    if found.get().is_none() {
        // SAFETY: the channel is live.
        if !is_blocking(unsafe { BorrowedFd::borrow_raw(fd) })? {
            return Err(Errno(libc::EAGAIN));
        }
        table::lock().channel(fd).into_iter().for_each(|channel| channel.habit.waited());
        let has_come = || {
            let now = counters();
            if found.get().is_none() && seen.replace(now) != now {
                found.set(find(fd, false));
            }
            if found.get().is_none() {
                signals.get_or_init(Blocked::new);
            }
            found.get().is_some()
        };
        Device::latest().inspect(|device| device.prepare_to_sleep(has_come));
    }
    Ok(found.get().or_else(|| find(fd, true)).unwrap_or(Found::InDescriptor))
}

/// If there is no event and the caller `will_sleep`, it sees to it that the next is published.
fn find(fd: RawFd, will_sleep: bool) -> Option<Found> {
    let mut table = table::lock();
    let Some(channel) = table.channel(fd) else { return Some(Found::InDescriptor) };
    if let Some(element) = channel.take() {
        return Some(Found::Kept(element));
    }
    if will_sleep {
        channel.habit.waited_elsewhere();
    }
    (will_sleep || channel.is_readable()).then(|| {
        channel.habit.will_read();
        if channel.is_readable() { Found::InDescriptor } else { Found::NotYet }
    })
}
