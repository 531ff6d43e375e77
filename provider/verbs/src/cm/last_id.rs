//! Gives a program's event thread time to keep up when its last id is destroyed.
//!
//! rping races that thread as it exits. The kernel's teardown sleeps, which lets the thread win.
//! Ours does not, so on a busy machine the thread may not even have run.

use std::time::Duration;

use super::registry::{self, Backlog, Channel};

const LONGEST_MS: u32 = 200;

/// A thread that `poll` has told of an event would block for ever if that were withdrawn.
pub(super) fn before_destroy(channel: Channel) {
    wait_while(channel, |backlog| backlog.ids == 1 && backlog.unread > 0);
}

/// Closing the channel under the thread is harmless only once it is blocked again.
pub(super) fn after_destroy(channel: Channel) {
    wait_while(channel, |backlog| backlog.ids == 0);
}

/// It polls, because a wake-up would preempt that thread just before it blocks.
fn wait_while(channel: Channel, holds: fn(Backlog) -> bool) {
    for _ in (0..LONGEST_MS).take_while(|_| registry::lock().backlog(channel).is_some_and(holds)) {
        std::thread::sleep(Duration::from_millis(1));
    }
}
