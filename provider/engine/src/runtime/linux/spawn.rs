//! Starts a thread in someone else's process, out of the way of its signals.

use std::cell::Cell;
use std::sync::mpsc;
use std::time::Duration;
use std::{io, mem, ptr, thread};

use crate::runtime::sanitizer::unobserved;

thread_local! {
    static OURS: Cell<bool> = const { Cell::new(false) };
}

/// Starts a thread that takes none of the program's signals, and runs soon after it wakes.
/// It runs `body` on what is sent to it, and ends if nothing is.
pub(super) fn spawn<T: Send + 'static>(body: fn(T)) -> io::Result<mpsc::Sender<T>> {
    let builder = thread::Builder::new().name("uwarp".into());
    let (sender, argument) = mpsc::channel();
    let start = move || {
        OURS.set(true);
        ask_for_prompt_wakeups();
        unobserved(move || _ = argument.recv().map(body));
    };
    // SAFETY: the sets are plain data, and the mask is restored once the thread has inherited it.
    let spawned = unsafe {
        let (mut all, mut old) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let spawned = builder.spawn(start);
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, ptr::null_mut());
        spawned
    };
    spawned.map(|_| sender)
}

/// Whether [`spawn`] started this thread.
pub(super) fn is_our_thread() -> bool {
    OURS.get()
}

/// A short slice lets the thread preempt a program that spins on its core. Kernels before 6.12
/// ignore the request.
fn ask_for_prompt_wakeups() {
    const SLICE: Duration = Duration::from_micros(100);
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1));
    let size = size_of::<libc::sched_attr>();
    // SAFETY: `attributes` is plain data of the size given.
    unsafe {
        let mut attributes: libc::sched_attr = mem::zeroed();
        let known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
