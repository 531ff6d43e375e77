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
    }

    pub(super) fn took(&mut self) {
        (self.credit, self.penalty) =
            (self.credit.saturating_sub(1), self.penalty.saturating_sub(1));
    }
}
