//! Deadlines, which the background thread serves in order.

use std::collections::BTreeMap;
use std::sync::Weak;
use std::time::Instant;

/// Something that can be woken at a deadline. It is called with no lock held.
pub(crate) trait Alarm: Send + Sync {
    fn ring(&self, now: Instant);
}

/// A deadline that is set, and the handle that cancels it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timer {
    pub(crate) at: Instant,
    serial: u64,
}

#[derive(Default)]
pub(super) struct Timers {
    set: BTreeMap<Timer, Weak<dyn Alarm>>,
    serial: u64,
}

impl Timers {
    pub(super) fn set(&mut self, at: Instant, alarm: Weak<dyn Alarm>) -> Timer {
        self.serial += 1;
        let timer = Timer { at, serial: self.serial };
        self.set.insert(timer, alarm);
        timer
    }

    pub(super) fn cancel(&mut self, timer: Timer) {
        self.set.remove(&timer);
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.set.first_key_value().map(|(timer, _)| timer.at)
    }

    pub(super) fn pop_due(&mut self, now: Instant) -> Option<Weak<dyn Alarm>> {
        self.set.first_entry().filter(|first| first.key().at <= now).map(|first| first.remove())
    }
}
