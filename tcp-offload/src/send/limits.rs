//! The bounds that the host's route and interface put on a sender.

use clock::Nanos;
use neigh::Metrics;

use crate::wire::{MAX_HEADER_LEN, MAX_PAYLOAD};

/// Silence shorter than this may be a peer that is waiting for a processor.
const MIN_RETRANSMISSION_TIMEOUT: Nanos = Nanos::millis(20);
/// RFC 6928.
const INITIAL_SEGMENTS: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    frame_bytes: usize,
    frame_segments: usize,
    /// The first and the largest congestion window, in segments.
    initial_cwnd: u64,
    pub(super) max_cwnd: u64,
    pub(super) min_rto: Nanos,
}

impl Limits {
    pub(crate) fn of(metrics: &Metrics) -> Self {
        let offloaded = |size: u32| (size as usize).saturating_sub(MAX_HEADER_LEN + 1);
        Self {
            frame_bytes: metrics.gso_max_size.map_or(MAX_PAYLOAD, offloaded).min(MAX_PAYLOAD),
            frame_segments: metrics.gso_max_segments.unwrap_or(u32::MAX) as usize,
            initial_cwnd: metrics.initial_cwnd.unwrap_or(INITIAL_SEGMENTS).max(1).into(),
            max_cwnd: metrics.max_cwnd.unwrap_or(u32::MAX).max(1).into(),
            min_rto: metrics.min_rto.map_or(MIN_RETRANSMISSION_TIMEOUT, Nanos::from),
        }
    }

    /// The first congestion window, in bytes.
    pub(super) fn initial_window(&self, segment: u64) -> u64 {
        self.initial_cwnd.min(self.max_cwnd) * segment
    }

    /// The most payload that the interface takes as one frame, in whole segments.
    pub(super) fn max_frame(&self, segment: usize) -> usize {
        (self.frame_bytes / segment).min(self.frame_segments).max(1) * segment
    }
}
