//! Initial sequence numbers and timestamp clocks that an outsider cannot guess (RFC 6528).

use std::hash::{Hash, Hasher};
use std::time::Duration;

use clock::{Instant, Nanos};
use siphasher::sip::SipHasher24;

use crate::{Flags, Segment, SeqNumber, Tuple};

/// Of the timestamp clock.
pub(crate) const TICK: Nanos = Nanos::millis(1);

/// The keys and clock origins that all connections of a process share.
#[derive(Clone)]
pub struct Secret {
    sequence: Source,
    timestamps: Source,
}

#[derive(Clone, Copy)]
struct Source {
    key: [u8; 16],
    epoch: Instant,
}

impl Source {
    fn hash(&self, tuple: Tuple) -> u64 {
        let mut hasher = SipHasher24::new_with_key(&self.key);
        tuple.hash(&mut hasher);
        hasher.finish()
    }
}

impl Secret {
    /// `key` is random, or a seed in a simulation. `epoch` is no later than any time passed in.
    pub fn new(key: [u8; 16], epoch: Instant) -> Self {
        let source = Source { key, epoch };
        Self { sequence: source, timestamps: source }
    }

    /// Derives timestamps from a key that all processes of the host share, so that each
    /// [recognises](Self::recognises) what the others left behind. Sequence numbers stay private.
    #[must_use]
    pub fn with_host_key(self, key: [u8; 16]) -> Self {
        Self { timestamps: Source { key, epoch: Instant::ORIGIN }, ..self }
    }

    /// Whether `segment` echoes a timestamp that a connection with this secret's timestamps sent
    /// in the last ten minutes. Another stack's echo passes by chance once in 7,000 connections.
    pub fn recognises(&self, segment: &Segment, now: Instant) -> bool {
        let stamps = segment.options.timestamps.filter(|_| segment.flags.contains(Flags::ACK));
        stamps.and_then(|stamps| self.clock(segment.tuple).sent_before(stamps.echo, now)).is_some()
    }

    /// Both values grow from one use of a tuple to the next, which lets a peer leave TIME-WAIT.
    pub(crate) fn origins(&self, tuple: Tuple, now: Instant) -> (SeqNumber, TimestampClock) {
        // RFC 9293's 4 µs would fall behind a handshake's bytes when a tuple is reused at once.
        const STEP: Nanos = Nanos(64);
        let ticks = (now.since(self.sequence.epoch).0 / STEP.0) as u32;
        (SeqNumber((self.sequence.hash(tuple) as u32).wrapping_add(ticks)), self.clock(tuple))
    }

    fn clock(&self, tuple: Tuple) -> TimestampClock {
        let offset = (self.timestamps.hash(tuple) >> 32) as u32;
        TimestampClock { epoch: self.timestamps.epoch, offset }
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
