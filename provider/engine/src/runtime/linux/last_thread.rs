//! Ends the process when only our threads are left, as libc would if those were not there.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use clock::Instant;
use rustix::io::Errno;

use super::backoff::Backoff;

const PAUSES: Backoff = Backoff::new(Duration::from_millis(4), Duration::from_secs(1));

type Notice = Box<dyn FnOnce()>;

/// Unlike a Rust thread-local's, a key's destructor also runs if `main` calls `pthread_exit`.
fn on_thread_end(notice: impl FnOnce() + 'static) {
    unsafe extern "C" fn give(notice: *mut c_void) {
        // SAFETY: the key's values come from `Box::into_raw`, and each is taken once.
        unsafe { Box::from_raw(notice.cast::<Notice>())() };
    }
    static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
        let mut key = 0;
        // SAFETY: `key` has room, and the library is never unloaded.
        (unsafe { libc::pthread_key_create(&raw mut key, Some(give)) } == 0).then_some(key)
    });
    let Some(key) = *KEY else { return notice() };
    // SAFETY: as in `give`. An earlier notice is about a network that is gone.
    unsafe {
        let earlier = libc::pthread_getspecific(key).cast::<Notice>();
        let notice = Box::into_raw(Box::new(Box::new(notice) as Notice));
        if libc::pthread_setspecific(key, notice.cast()) == 0 && !earlier.is_null() {
            drop(Box::from_raw(earlier));
        }
    }
}

/// The background thread's looks at the others.
pub(super) struct Lookout {
    /// The thread that made it has ended. Until then ours cannot be the last, and need not look.
    has_cause: Arc<AtomicBool>,
    pauses: Backoff,
    pub(super) next_look: Option<Instant>,
}

impl Lookout {
    /// For one of the program's threads, which will `wake` ours as it ends.
    pub(super) fn new(wake: impl FnOnce() + 'static) -> Self {
        let has_cause = Arc::<AtomicBool>::default();
        let has_ended = Arc::clone(&has_cause);
        on_thread_end(move || {
            has_ended.store(true, Ordering::Release);
            wake();
        });
        Self { has_cause, pauses: PAUSES, next_look: None }
    }

    pub(super) fn look(&mut self, now: Instant, has_forwarder: impl Fn() -> bool) {
        if self.has_cause.load(Ordering::Acquire) && self.next_look.is_none_or(|at| at <= now) {
            if are_we_alone(has_forwarder) {
                // The exit's handlers may use their connections, and so need this thread.
                let _ = std::thread::Builder::new().spawn(exit);
            }
            self.next_look = Some(self.pauses.next(now));
        }
    }
}

/// A main thread that has ended stays in the list, but has no executable. Neither question takes a
/// descriptor, whose number the program might be counting on.
fn are_we_alone(has_forwarder: impl Fn() -> bool) -> bool {
    /// The directory's own two, the main thread and ours.
    const LINKS: usize = 4;
    let had_forwarder = has_forwarder();
    // The forwarder is sure to be in the count only if it ran both before and after.
    let ours = || LINKS + usize::from(had_forwarder && has_forwarder());
    // In this order, since a main thread that still ran could start another after the count.
    rustix::fs::readlink("/proc/self/exe", []) == Err(Errno::NOENT)
        && rustix::fs::stat("/proc/self/task").is_ok_and(|tasks| tasks.st_nlink as usize == ours())
}

fn exit() {
    // SAFETY: the set is plain data. No other thread can be exiting, since there is none.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        libc::exit(0)
    }
}
