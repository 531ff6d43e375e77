//! Finishes the closes when the program exits, since our TCP dies with it.
//!
//! The background thread does the work. The exiting thread may be in a signal handler, on top of
//! a call that holds one of our locks, so it only waits, and not for long.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clock::Instant;

use super::Network;

const LONGEST_LINGER: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(200);

#[derive(Default)]
pub(super) struct Exit {
    asked: AtomicBool,
    done: AtomicBool,
}

impl Network {
    /// For the exiting thread.
    pub(crate) fn linger(&self) {
        let deadline = Instant::now() + LONGEST_LINGER;
        self.exit.asked.store(true, Ordering::Release);
        self.handover.caller_will_sleep();
        self.handover.wake();
        while !self.exit.done.load(Ordering::Acquire) && Instant::now() < deadline {
            std::thread::sleep(PAUSE);
        }
    }

    /// For the background thread, on each of its turns.
    pub(super) fn serve_exit(&self) {
        if self.exit.asked.load(Ordering::Acquire) {
            let open = self.links.all().iter().filter(|link| !link.close_for_exit()).count();
            self.exit.done.store(open == 0, Ordering::Release);
        }
    }
}
