//! `poll` and `ppoll`.

use std::ffi::{c_int, c_short};

use libc::{nfds_t, pollfd, sigset_t, timespec};

use super::PASS;
use super::marks::{self, Mark};
use super::sleep::{self, Call};
use super::table::{self, PUBLISHED, Table};
use crate::boundary::{Errno, Result};

const READABLE: c_short = libc::POLLIN | libc::POLLRDNORM;
const WRITABLE: c_short = libc::POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND;

pub(super) unsafe extern "C-unwind" fn wait(
    fds: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> c_int {
    if fds.is_null() || c_int::try_from(count).is_err() {
        return PASS;
    }
    // SAFETY: the call's contract.
    let fds = unsafe { std::slice::from_raw_parts_mut(fds, count as usize) };
    if !fds.iter().any(concerns_us) {
        return PASS;
    }
    // SAFETY: the call's contract.
    let (mut timeout, mask) = unsafe { (timeout.as_ref().copied(), mask.as_ref()) };
    sleep::wait(&mut Poll(fds), &mut timeout, mask)
}

pub(super) fn concerns_us(entry: &pollfd) -> bool {
    match marks::get(entry.fd) {
        Some(Mark::Channel) => true,
        Some(Mark::Plain) => entry.events & WRITABLE != 0,
        Some(Mark::Set | Mark::PlainSet) | None => false,
    }
}

/// Readies our copy of the list, and says whether it waits for a completion event. It drops any
/// interest in writing, since a device's event descriptor is never writable but our socket is.
pub(super) fn prepare(table: &mut Table, may_sleep: bool, fds: &mut [pollfd]) -> bool {
    let mut has_channel = false;
    for entry in fds.iter_mut().filter(|entry| concerns_us(entry)) {
        if table.has(entry.fd) {
            entry.events &= !WRITABLE;
        }
        if let Some(channel) = table
            .channel(entry.fd)
            .filter(|it| it.queue().is_some() && entry.events & READABLE != 0)
        {
            has_channel = true;
            if may_sleep {
                channel.habit.waited();
            }
        }
    }
    has_channel
}

fn ask(fds: &mut [pollfd]) -> Result<()> {
    let mut no_time = timespec { tv_sec: 0, tv_nsec: 0 };
    let (list, count, time) = (fds.as_mut_ptr(), fds.len(), &raw mut no_time);
    // SAFETY: the list and the timeout are borrowed for the call.
    Errno::check(unsafe { libc::syscall(libc::SYS_ppoll, list, count, time, 0usize, 0usize) })
        .map(drop)
}

/// Fills in `revents`.
pub(super) fn look(fds: &mut [pollfd], ask_kernel: bool) -> Result<()> {
    fds.iter_mut().for_each(|entry| entry.revents = 0);
    let published = PUBLISHED.get();
    let mut outcome = if ask_kernel { ask(fds) } else { Ok(()) };
    let mut table = table::lock();
    // An event that was published in between would be missed in both places.
    if outcome.is_ok() && published != PUBLISHED.get() {
        outcome = ask(fds);
    }
    for entry in fds.iter_mut().filter(|entry| marks::get(entry.fd) == Some(Mark::Channel)) {
        if let Some(channel) = table.channel(entry.fd).filter(|channel| channel.keeps_events()) {
            channel.habit.reported();
            entry.revents |= entry.events & READABLE;
            // A signal ends only a wait that has nothing to report.
            outcome =
                outcome.or_else(|errno| if errno.0 == libc::EINTR { Ok(()) } else { Err(errno) });
        }
    }
    outcome
}

struct Poll<'a>(&'a mut [pollfd]);

impl Call for Poll<'_> {
    fn begin(&mut self, table: &mut Table, may_sleep: bool, fds: &mut Vec<pollfd>) -> Option<bool> {
        fds.extend_from_slice(self.0);
        Some(prepare(table, may_sleep, fds))
    }

    fn check(&mut self, fds: &mut [pollfd], ask_kernel: bool) -> Result<usize> {
        look(fds, ask_kernel)?;
        self.0.iter_mut().zip(&*fds).for_each(|(theirs, ours)| theirs.revents = ours.revents);
        Ok(fds.iter().filter(|entry| entry.revents != 0).count())
    }
}
