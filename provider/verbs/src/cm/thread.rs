//! What another thread of this process is doing, by the kernel's account.

use std::time::Duration;

use rustix::thread::{Pid, gettid};

/// A thread of this process, which may have ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Thread(Pid);

pub(super) enum Activity {
    /// It runs, or waits for a core or a page.
    Runnable,
    /// It waits for a time to pass.
    Sleeping,
    /// It waits for any of some descriptors.
    Polling,
    /// It waits in another system call.
    Blocked,
}

impl Thread {
    pub(super) fn current() -> Self {
        Self(gettid())
    }

    /// How long it has run, unless it has ended.
    pub(super) fn cpu_time(self) -> Option<Duration> {
        // The kernel's id for a thread's scheduler clock. `pthread_getcpuclockid` gives the same,
        // but may not be asked about a thread that has been joined.
        let clock = !self.0.as_raw_pid() << 3 | 6;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` has room for the answer.
        let known = unsafe { libc::clock_gettime(clock, &raw mut time) } == 0;
        known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// There is no answer without access to `/proc`.
    pub(super) fn activity(self) -> Option<Activity> {
        let path = format!("/proc/self/task/{}/syscall", self.0.as_raw_pid());
        let call = std::fs::read_to_string(path).ok()?;
        Some(match call.split_whitespace().next()?.parse() {
            // The file says "running", or -1 for a wait outside any system call.
            Err(_) | Ok(-1) => Activity::Runnable,
            Ok(libc::SYS_nanosleep | libc::SYS_clock_nanosleep) => Activity::Sleeping,
            Ok(libc::SYS_ppoll | libc::SYS_pselect6 | libc::SYS_epoll_pwait) => Activity::Polling,
            #[cfg(target_arch = "x86_64")]
            Ok(libc::SYS_poll | libc::SYS_select | libc::SYS_epoll_wait) => Activity::Polling,
            Ok(_) => Activity::Blocked,
        })
    }
}
