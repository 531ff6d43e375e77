//! `epoll_ctl`, and `epoll_wait` in all its forms.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use libc::{epoll_event, pollfd, sigset_t, timespec};

use super::PASS;
use super::marks::{self, Mark};
use super::registration::Change;
use super::sleep::{self, Call};
use super::table::{self, PUBLISHED, Table};
use crate::boundary::{Errno, Result, guard};

pub(super) unsafe extern "C" fn control(
    set: RawFd,
    operation: c_int,
    fd: RawFd,
    event: *const epoll_event,
) -> c_int {
    if !matches!(marks::get(fd), Some(Mark::Plain | Mark::Channel)) {
        return PASS;
    }
    // SAFETY: the call's contract, by which a deletion's event may be anything.
    let event = if operation == libc::EPOLL_CTL_DEL { None } else { unsafe { event.as_ref() } };
    let Some(change) = Change::new(operation, event.copied()) else { return PASS };
    guard(|| table::lock().control(set, fd, change).transpose())
        .map_or(-1, |done| done.map_or(PASS, |()| 0))
}

pub(super) unsafe extern "C-unwind" fn wait(
    set: RawFd,
    events: *mut epoll_event,
    room: c_int,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> c_int {
    if marks::get(set) != Some(Mark::Set) || room <= 0 || events.is_null() {
        return PASS;
    }
    // SAFETY: the call's contract.
    let (events, mut timeout, mask) = unsafe {
        (
            std::slice::from_raw_parts_mut(events.cast(), room as usize),
            timeout.as_ref().copied(),
            mask.as_ref(),
        )
    };
    // Unlike `ppoll`, it delivers no signal if it cannot sleep.
    let mask = mask.filter(|_| timeout.is_none_or(|it| (it.tv_sec, it.tv_nsec) != (0, 0)));
    sleep::wait(&mut Epoll { set, events, is_kernels_turn: false }, &mut timeout, mask)
}

struct Epoll<'a> {
    set: RawFd,
    events: &'a mut [MaybeUninit<epoll_event>],
    is_kernels_turn: bool,
}

impl Epoll<'_> {
    /// Adds the kernel's events after the first `filled`, and returns the total.
    fn ask_kernel(&mut self, filled: usize) -> Result<usize> {
        let rest = &mut self.events[filled..];
        let (events, room) = (rest.as_mut_ptr(), rest.len());
        // SAFETY: the kernel writes no more than there is room for.
        Errno::check(unsafe {
            libc::syscall(libc::SYS_epoll_pwait, self.set, events, room, 0, 0usize, 0usize)
        })
        .map(|count| filled + count)
    }
}

/// Folds each event after the first `kept` into the one among them with the same data, and returns
/// how many are left.
fn merge(events: &mut [epoll_event], kept: usize) -> usize {
    let mut total = kept;
    for index in kept..events.len() {
        let event = events[index];
        if let Some(same) = events[..kept].iter_mut().find(|it| it.u64 == event.u64) {
            same.events |= event.events;
        } else {
            events[total] = event;
            total += 1;
        }
    }
    total
}

impl Call for Epoll<'_> {
    fn begin(&mut self, table: &mut Table, may_sleep: bool, fds: &mut Vec<pollfd>) -> Option<bool> {
        self.is_kernels_turn = table.begin_wait(self.set, may_sleep)?;
        fds.push(pollfd { fd: self.set, events: libc::POLLIN, revents: 0 });
        Some(true)
    }

    /// Events move only from memory to the kernel, so looking in that order misses none.
    fn check(&mut self, _: &mut [pollfd], ask_kernel: bool) -> Result<usize> {
        if std::mem::take(&mut self.is_kernels_turn)
            && let count @ 1.. = self.ask_kernel(0)?
        {
            return Ok(count);
        }
        let published = PUBLISHED.get();
        let kept = table::lock().report(self.set, self.events);
        if !ask_kernel || kept == self.events.len() {
            return Ok(kept);
        }
        let total = self.ask_kernel(kept)?;
        if kept == 0 || total == kept {
            return Ok(total);
        }
        // Whoever is publishing counts that before letting go of the table.
        drop(table::lock());
        if published == PUBLISHED.get() {
            return Ok(total);
        }
        // SAFETY: the two looks have filled in so many.
        Ok(merge(unsafe { self.events[..total].assume_init_mut() }, kept))
    }
}
