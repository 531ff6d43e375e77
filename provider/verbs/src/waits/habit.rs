//! Whether a program waits for a channel's events, and reads them, where the hooks can see it.
//!
//! A wrong guess costs one event a few milliseconds, so the next events get no benefit of the doubt.

/// How many events one wait accounts for, since a program may read several after it.
const EVENTS_A_WAIT: u8 = 64;
/// How many events are published at once after a wrong guess.
const PENALTY: u8 = 16;

#[derive(Default)]
pub(super) struct Habit {
    /// Events to go until the last hooked wait no longer counts.
    credit: u8,
    penalty: u8,
    /// The hooked verb has left the next read to libibverbs.
    is_read_announced: bool,
    /// The last read of the descriptor came through the hooked verb, which `dlsym` can miss.
    reads_by_hook: bool,
    /// No hook has had the chance to report the last event.
    is_unseen: bool,
    /// An event was published because nobody took it.
    was_swept: bool,
}

impl Habit {
    /// Whether the program is likely to wait in a hook, and so to read the frames itself.
    pub(super) fn waits_in_hooks(&self) -> bool {
        self.credit > 0 && self.penalty == 0
    }

    /// Whether it is likely to find an event that stays in memory.
    pub(super) fn stays_in_hooks(&self) -> bool {
        self.waits_in_hooks() && self.reads_by_hook
    }

    /// Only a wait that may sleep counts: one that cannot often follows a sleep elsewhere.
    pub(super) fn waited(&mut self) {
        self.credit = EVENTS_A_WAIT;
        self.reported();
    }

    pub(super) fn raised(&mut self) {
        self.is_unseen = true;
    }

    pub(super) fn reported(&mut self) {
        self.is_unseen = false;
    }

    /// The program may only be slow, which shows when it reads the event.
    pub(super) fn swept(&mut self) {
        self.was_swept = true;
    }

    pub(super) fn waited_elsewhere(&mut self) {
        self.penalty = PENALTY;
    }

    pub(super) fn will_read(&mut self) {
        self.is_read_announced = true;
    }

    pub(super) fn read(&mut self) {
        self.reads_by_hook = std::mem::take(&mut self.is_read_announced);
        self.took();
        if std::mem::take(&mut self.was_swept) && self.is_unseen {
            self.waited_elsewhere();
        }
    }

    pub(super) fn took(&mut self) {
        (self.credit, self.penalty) =
            (self.credit.saturating_sub(1), self.penalty.saturating_sub(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether events still stay in memory after one was swept, and `meanwhile` came before its read.
    fn stays_after_a_sweep(meanwhile: fn(&mut Habit)) -> bool {
        let mut habit = Habit::default();
        let steps =
            [Habit::waited, Habit::raised, Habit::swept, meanwhile, Habit::will_read, Habit::read];
        steps.iter().for_each(|step| step(&mut habit));
        habit.stays_in_hooks()
    }

    #[test]
    fn a_slow_loop_keeps_its_events_in_memory_and_one_that_waits_elsewhere_does_not() {
        assert!(stays_after_a_sweep(Habit::waited) && stays_after_a_sweep(Habit::reported));
        assert!(!stays_after_a_sweep(|_| {}));
    }
}
