//! Keeps signals pending while a wait polls, so that one which comes meanwhile still ends it.

use std::ffi::c_int;
use std::mem::zeroed;
use std::ptr::{null, null_mut};

use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, sigset_t};

use crate::boundary::Errno;

/// The thread's signals are blocked. It has no destructor, since a handler may never return.
pub(super) struct Blocked {
    /// The thread's own mask.
    pub(super) saved: sigset_t,
}

impl Blocked {
    /// Faults are the exception, since blocking one is fatal.
    pub(super) fn new() -> Self {
        // SAFETY: a set is plain data, and each call gets room for one.
        unsafe {
            let (mut blocked, mut saved) = (zeroed(), zeroed());
            libc::sigfillset(&raw mut blocked);
            for fault in [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
                libc::sigdelset(&raw mut blocked, fault);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, &raw mut saved);
            Self { saved }
        }
    }

    pub(super) fn restore(&self) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.saved, null_mut()) };
    }

    /// Delivers a signal that would have ended a `read` with `EINTR`, and says whether there was one.
    pub(super) fn interrupt_a_read(&self) -> bool {
        /// The kernel's set is shorter than libc's.
        const KERNEL_SET: usize = 8;
        // SAFETY: the sets and the timeout are plain data that outlive the calls.
        unsafe {
            let (mut pending, mut no_time) = (zeroed(), zeroed::<libc::timespec>());
            libc::sigpending(&raw mut pending);
            let is_due = |&signal: &c_int| {
                libc::sigismember(&pending, signal) == 1
                    && libc::sigismember(&self.saved, signal) == 0
            };
            // Another thread may yet take it, and only `ppoll` tells whether this one has.
            (1..=libc::SIGRTMAX()).filter(is_due).any(is_handled_without_restart) && {
                let (time, mask) = (&raw mut no_time, &raw const self.saved);
                let status = libc::syscall(libc::SYS_ppoll, 0usize, 0usize, time, mask, KERNEL_SET);
                Errno::check(status) == Err(Errno(libc::EINTR))
            }
        }
    }
}

fn is_handled_without_restart(signal: c_int) -> bool {
    // SAFETY: the struct is plain data, and the call only fills it in.
    let action = unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null(), &raw mut action);
        action
    };
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
        && action.sa_flags & libc::SA_RESTART == 0
}
