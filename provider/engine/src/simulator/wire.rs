//! One direction of the network between the two gateways: a queue, a link, and what they do wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use clock::Instant;
use fastrand::Rng;
use tcp_offload::Checksum;

pub(super) const ETHERNET_HEADER: usize = 14;

/// The last five are chances for each frame.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Quality {
    pub(super) bits_per_second: u64,
    pub(super) delay: Duration,
    /// The bytes that may wait for the link.
    pub(super) queue: usize,
    pub(super) loss: f32,
    pub(super) duplication: f32,
    pub(super) reordering: f32,
    pub(super) corruption: f32,
    pub(super) marking: f32,
}

#[derive(Clone)]
pub(super) struct Frame {
    pub(super) bytes: Vec<u8>,
    pub(super) checksum: Checksum,
    /// A router has seen congestion.
    pub(super) marked: bool,
}

pub(super) struct Wire {
    quality: Quality,
    /// When the link has sent all that is queued.
    free_at: Instant,
    /// By time of arrival, and then in order of departure.
    frames: BTreeMap<(Instant, u64), Frame>,
    serial: u64,
}

impl Wire {
    pub(super) fn new(quality: Quality, now: Instant) -> Self {
        Self { quality, free_at: now, frames: BTreeMap::new(), serial: 0 }
    }

    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_nanos(bytes as u64 * 8_000_000_000 / self.quality.bits_per_second)
    }

    pub(super) fn carry(
        &mut self,
        bytes: Vec<u8>,
        checksum: Checksum,
        rng: &mut Rng,
        now: Instant,
    ) {
        let quality = self.quality;
        if self.free_at > now + self.time_for(quality.queue) || rng.f32() < quality.loss {
            return;
        }
        self.free_at = self.free_at.max(now) + self.time_for(bytes.len());
        let mut frame = Frame { bytes, checksum, marked: rng.f32() < quality.marking };
        if checksum == Checksum::Verify && rng.f32() < quality.corruption {
            flip_a_bit(&mut frame.bytes[ETHERNET_HEADER..], rng);
        }
        let on_time = self.free_at + quality.delay;
        let slack = quality.delay + self.time_for(8 * frame.bytes.len());
        if rng.f32() < quality.duplication {
            self.schedule(on_time + (slack * 4).mul_f32(rng.f32().powi(3)), frame.clone());
        }
        let lateness = if rng.f32() < quality.reordering { rng.f32() } else { 0.0 };
        self.schedule(on_time + slack.mul_f32(lateness), frame);
    }

    fn schedule(&mut self, at: Instant, frame: Frame) {
        self.serial += 1;
        self.frames.insert((at, self.serial), frame);
    }

    pub(super) fn next_arrival(&self) -> Option<Instant> {
        self.frames.keys().next().map(|&(at, _)| at)
    }

    pub(super) fn arrived(&mut self, now: Instant) -> Option<Frame> {
        self.frames.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}

pub(super) fn flip_a_bit(bytes: &mut [u8], rng: &mut Rng) {
    bytes[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
}
