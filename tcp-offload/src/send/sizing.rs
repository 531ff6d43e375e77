//! The segment size, and the search for it on a path that drops large frames silently (RFC 4821).

use std::ops::Range;
use std::time::Duration;

use clock::Instant;

/// The search ends when it has narrowed to this many bytes.
const PRECISION: usize = 16;
/// The path may have been repaired after this long.
const SEARCH_AGAIN: Duration = Duration::from_secs(30);

/// Sizes are payload bytes, and multiples of 4.
#[derive(Debug)]
pub(super) struct Sizing {
    current: usize,
    /// What the MTU and the peer's MSS allow.
    ceiling: usize,
    /// What every path is expected to carry.
    floor: usize,
    /// The smallest probe that was lost, and when.
    too_large: Option<(usize, Instant)>,
    probe: Option<Range<u64>>,
}

impl Sizing {
    pub(super) fn new(ceiling: usize, floor: usize) -> Self {
        let ceiling = ceiling & !3;
        Self { current: ceiling, ceiling, floor: floor & !3, too_large: None, probe: None }
    }

    pub(super) fn current(&self) -> usize {
        self.current
    }

    pub(super) fn reset(&mut self, ceiling: usize) {
        *self = Self::new(ceiling, self.floor);
    }

    /// Takes a new ceiling, and keeps what the search has found below it.
    pub(super) fn set_ceiling(&mut self, ceiling: usize) {
        let found = if self.current < self.ceiling { self.current } else { usize::MAX };
        self.ceiling = ceiling & !3;
        (self.current, self.probe) = (found.min(self.ceiling), None);
    }

    /// Nothing gets through. If that is an outage and no black hole, the first probe after it
    /// restores the full size.
    pub(super) fn fall_back(&mut self, outstanding: u64) {
        if outstanding > self.floor as u64 {
            self.reset(self.ceiling);
            self.current = self.floor.min(self.ceiling);
        }
    }

    /// The size to try next, if it is time for a probe and the `pending` bytes make a useful one.
    #[inline(always)]
    pub(super) fn wanted_probe(&self, pending: u64, now: Instant) -> Option<usize> {
        if self.current == self.ceiling || self.probe.is_some() {
            return None;
        }
        let size = match self.too_large {
            Some((size, when)) if now < when + SEARCH_AGAIN => {
                (size > self.current + PRECISION).then(|| size.midpoint(self.current) & !3)
            }
            _ => Some(self.ceiling),
        }?;
        let size = pending.min(size as u64) as usize & !3;
        (size > self.current).then_some(size)
    }

    pub(super) fn probe_sent(&mut self, bytes: Range<u64>) {
        self.probe = Some(bytes);
    }

    pub(super) fn probe_taken_back(&mut self, bytes: &Range<u64>) {
        self.probe.take_if(|probe| probe == bytes);
    }

    pub(super) fn probe(&self) -> Option<Range<u64>> {
        self.probe.clone()
    }

    pub(super) fn probe_arrived(&mut self) {
        if let Some(probe) = self.probe.take() {
            self.current = (probe.end - probe.start) as usize & !3;
            self.too_large.take_if(|(size, _)| *size <= self.current);
        }
    }

    pub(super) fn probe_lost(&mut self, now: Instant) {
        if let Some(probe) = self.probe.take() {
            self.too_large = Some(((probe.end - probe.start) as usize, now));
        }
    }
}
