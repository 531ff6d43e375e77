//! `select` and `pselect`, in terms of `poll`.

use std::ffi::{c_int, c_short, c_ulong};

use libc::{
    POLLERR, POLLHUP, POLLIN, POLLNVAL, POLLOUT, POLLPRI, fd_set, pollfd, sigset_t, timespec,
};

use super::sleep::{self, Call};
use super::table::Table;
use super::{PASS, poll};
use crate::boundary::{Errno, Result};

/// For each of the three sets, what to ask of `poll`, and which answers count.
const EVENTS: [(c_short, c_short); 3] =
    [(POLLIN, POLLIN | POLLHUP | POLLERR), (POLLOUT, POLLOUT | POLLERR), (POLLPRI, POLLPRI)];
const WORD: usize = c_ulong::BITS as usize;

type Bits = [c_ulong; libc::FD_SETSIZE / WORD];

pub(super) unsafe extern "C-unwind" fn wait(
    count: c_int,
    sets: &[*mut fd_set; 3],
    timeout: *mut timespec,
    mask: *const sigset_t,
) -> c_int {
    // With a larger count only the kernel knows how long the sets must be.
    let Ok(count @ ..=libc::FD_SETSIZE) = usize::try_from(count) else { return PASS };
    let words = count.div_ceil(WORD);
    let mut call = Select { count, asked: Default::default(), ready: Default::default() };
    for (set, copy) in sets.iter().zip(&mut call.asked).filter(|(set, _)| !set.is_null()) {
        // SAFETY: the call's contract.
        unsafe { copy.as_mut_ptr().copy_from(set.cast(), words) };
    }
    if !call.entries().any(|entry| poll::concerns_us(&entry)) {
        return PASS;
    }
    // SAFETY: the call's contract.
    unsafe {
        let mut left = timeout.as_ref().copied();
        let status = sleep::wait(&mut call, &mut left, mask.as_ref());
        left.inspect(|&left| *timeout = left);
        for (set, ready) in
            sets.iter().zip(&call.ready).filter(|(set, _)| status >= 0 && !set.is_null())
        {
            ready.as_ptr().copy_to(set.cast(), words);
        }
        status
    }
}

struct Select {
    count: usize,
    asked: [Bits; 3],
    ready: [Bits; 3],
}

fn bit(fd: usize) -> (usize, c_ulong) {
    (fd / WORD, 1 << (fd % WORD))
}

impl Select {
    fn entries(&self) -> impl Iterator<Item = pollfd> {
        let used = (0..self.count.div_ceil(WORD))
            .filter(|&word| self.asked.iter().any(|set| set[word] != 0));
        used.flat_map(|word| word * WORD..self.count.min((word + 1) * WORD)).filter_map(|fd| {
            let (word, bit) = bit(fd);
            let asked = self.asked.iter().zip(EVENTS).filter(|(set, _)| set[word] & bit != 0);
            let events = asked.fold(0, |all, (_, (event, _))| all | event);
            (events != 0).then_some(pollfd { fd: fd as c_int, events, revents: 0 })
        })
    }
}

impl Call for Select {
    fn begin(&mut self, table: &mut Table, may_sleep: bool, fds: &mut Vec<pollfd>) -> Option<bool> {
        fds.extend(self.entries());
        Some(poll::prepare(table, may_sleep, fds))
    }

    fn check(&mut self, fds: &mut [pollfd], ask_kernel: bool) -> Result<usize> {
        poll::look(fds, ask_kernel)?;
        let mut count = 0;
        for entry in fds.iter_mut().filter(|entry| entry.revents != 0) {
            if entry.revents & POLLNVAL != 0 {
                return Err(Errno(libc::EBADF));
            }
            let (word, bit) = bit(entry.fd as usize);
            for (ready, (event, answers)) in self.ready.iter_mut().zip(EVENTS) {
                if entry.events & event != 0 && entry.revents & answers != 0 {
                    ready[word] |= bit;
                    count += 1;
                }
            }
            // If the wait goes on, this was a hang-up that `select` ignores and `poll` would not.
            entry.fd = -1;
        }
        Ok(count)
    }
}
