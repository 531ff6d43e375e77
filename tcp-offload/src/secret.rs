//! Initial sequence numbers and timestamp clocks that an outsider cannot guess (RFC 6528).

use std::hash::{Hash, Hasher};
use std::time::Duration;

use clock::{Instant, Nanos};
use siphasher::sip::SipHasher24;

use crate::{SeqNumber, Tuple};

/// Of the timestamp clock.
pub(crate) const TICK: Nanos = Nanos::millis(1);

/// The key and the clock origin that all connections of a process share.
#[derive(Clone)]
pub struct Secret {
    key: [u8; 16],
    epoch: Instant,
}

impl Secret {
    /// `key` is random, or a seed in a simulation. `epoch` is no later than any time passed in.
    pub fn new(key: [u8; 16], epoch: Instant) -> Self {
        Self { key, epoch }
    }

    /// Both values grow from one use of a tuple to the next, which lets a peer leave TIME-WAIT.
    pub(crate) fn origins(&self, tuple: Tuple, now: Instant) -> (SeqNumber, TimestampClock) {
        let mut hasher = SipHasher24::new_with_key(&self.key);
        tuple.hash(&mut hasher);
        let hash = hasher.finish();
        let ticks = ((now - self.epoch).as_micros() / 4) as u32;
        let clock = TimestampClock { epoch: self.epoch, offset: (hash >> 32) as u32 };
        (SeqNumber((hash as u32).wrapping_add(ticks)), clock)
    }
}

/// The millisecond clock of one connection's timestamp option.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimestampClock {
    epoch: Instant,
    offset: u32,
}

impl TimestampClock {
    pub(crate) fn read(&self, now: Instant) -> u32 {
        ((now.since(self.epoch).0 / TICK.0) as u32).wrapping_add(self.offset)
    }

    /// The end of the tick in which we sent `echo`, unless we cannot have sent it lately.
    pub(crate) fn sent_before(&self, echo: u32, now: Instant) -> Option<Instant> {
        const OLDEST_MILLIS: u32 = 600_000;
        let age = self.read(now).wrapping_sub(echo);
        if age > OLDEST_MILLIS {
            return None;
        }
        let tick_end = now + Nanos(TICK.0 - now.since(self.epoch).0 % TICK.0);
        Some(tick_end - Duration::from(TICK * age))
    }
}
