//! One direction of an unreliable path, in virtual time.

use std::collections::BTreeMap;
use std::time::Duration;

use clock::Instant;

/// How a path treats frames. Chances are from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Path {
    pub(crate) delay: Duration,
    pub(crate) bits_per_second: u64,
    /// A frame that would queue for longer is dropped.
    pub(crate) queue: Duration,
    pub(crate) loss: f64,
    pub(crate) duplication: f64,
    /// The chance that a frame is late, by up to `lateness`.
    pub(crate) reordering: f64,
    pub(crate) lateness: Duration,
    /// Larger packets vanish without notice.
    pub(crate) mtu: usize,
}

impl Path {
    pub(crate) const LAN: Self = Self {
        delay: Duration::from_micros(25),
        bits_per_second: 10_000_000_000,
        queue: Duration::from_millis(2),
        loss: 0.0,
        duplication: 0.0,
        reordering: 0.0,
        lateness: Duration::ZERO,
        mtu: 1500,
    };
}

pub(crate) struct Link {
    pub(crate) path: Path,
    pub(crate) dropped: u64,
    random: fastrand::Rng,
    busy_until: Instant,
    frames: BTreeMap<(Instant, u64), Vec<u8>>,
    count: u64,
}

impl Link {
    pub(crate) fn new(path: Path, seed: u64, now: Instant) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { path, dropped: 0, random, busy_until: now, frames: BTreeMap::new(), count: 0 }
    }

    pub(crate) fn send(&mut self, frame: Vec<u8>, now: Instant) {
        let path = self.path;
        if frame.len() - 14 > path.mtu
            || self.busy_until > now + path.queue
            || self.random.f64() < path.loss
        {
            self.dropped += 1;
            return;
        }
        let nanos = frame.len() as u64 * 8 * 1_000_000_000 / path.bits_per_second;
        self.busy_until = self.busy_until.max(now) + Duration::from_nanos(nanos);
        if self.random.f64() < path.duplication {
            self.schedule(frame.clone());
        }
        self.schedule(frame);
    }

    fn schedule(&mut self, frame: Vec<u8>) {
        let mut arrival = self.busy_until + self.path.delay;
        if self.random.f64() < self.path.reordering {
            arrival += self.path.lateness.mul_f64(self.random.f64());
        }
        self.count += 1;
        self.frames.insert((arrival, self.count), frame);
    }

    pub(crate) fn next_arrival(&self) -> Option<Instant> {
        self.frames.first_key_value().map(|(&(arrival, _), _)| arrival)
    }

    pub(crate) fn receive(&mut self, now: Instant) -> Option<Vec<u8>> {
        self.frames.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
