//! A connection's settings, and the memory budget that connections share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// Settings that are fixed when a connection is made.
#[derive(Clone, Debug)]
pub struct Config {
    /// The IP type of service or traffic class. Its two ECN bits are ignored.
    pub tos: u8,
    /// Whether to negotiate ECN.
    pub ecn: bool,
    /// How long the peer may stay silent, or leave data unacknowledged, before we give up.
    pub timeout: Duration,
    /// How long a connection is idle before it probes. The host of a killed peer answers with RST.
    pub keepalive: Duration,
    /// How long a handshake may take, on either side.
    pub connect_timeout: Duration,
    /// How long TIME-WAIT lasts.
    pub time_wait: Duration,
    /// The most bytes that the peer may send ahead of the reader.
    pub receive_window: u32,
    /// The most bytes that the caller must keep for resending, whatever window the peer offers.
    pub send_window: u32,
    /// Bounds the stalled and out-of-order bytes of all connections that share it.
    pub budget: Budget,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            tos: 0,
            ecn: true,
            timeout: Duration::from_secs(90),
            keepalive: Duration::from_secs(3),
            connect_timeout: Duration::from_secs(10),
            time_wait: Duration::from_secs(60),
            receive_window: 8 << 20,
            send_window: 8 << 20,
            budget: Budget::new(256 << 20),
        }
    }
}

/// An allowance of bytes. Clones draw on the same one.
///
/// A reader may stall for good, so stalled connections cannot have all of it. They take the first
/// half freely, share the third quarter, and leave the last to connections that recover from loss.
#[derive(Clone, Debug)]
pub struct Budget {
    total: usize,
    available: Arc<AtomicUsize>,
}

/// Why a connection holds bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Need {
    /// They follow a gap, which the peer will soon fill.
    Reordering,
    /// The reader takes nothing, perhaps for ever.
    Stall,
}

impl Budget {
    /// Makes an allowance of so many bytes.
    pub fn new(bytes: usize) -> Self {
        Self { total: bytes, available: Arc::new(AtomicUsize::new(bytes)) }
    }

    /// The bytes that nobody has taken.
    pub fn available(&self) -> usize {
        self.available.load(Relaxed)
    }

    /// Takes `bytes` for a connection that has taken `held` already, if it may have them.
    pub(crate) fn take(&self, bytes: usize, held: usize, need: Need) -> bool {
        /// Each stalled connection may have this part of what remains of the shared quarter, so
        /// that something is left for the next.
        const SHARE: usize = 64;
        let may_leave = |&left: &usize| match need {
            Need::Reordering => true,
            Need::Stall if left >= self.total / 2 => true,
            Need::Stall => held + bytes <= left.saturating_sub(self.total / 4) / SHARE,
        };
        let take = |available: usize| available.checked_sub(bytes).filter(may_leave);
        self.available.fetch_update(Relaxed, Relaxed, take).is_ok()
    }

    pub(crate) fn give_back(&self, bytes: usize) {
        self.available.fetch_add(bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// How much of a window of 8 MiB a new connection gets.
    fn fill(budget: &Budget, need: Need) -> usize {
        let segments = (0..8 * MIB).step_by(4096);
        4096 * segments.take_while(|&held| budget.take(4096, held, need)).count()
    }

    #[test]
    fn stalled_connections_leave_memory_for_each_other_and_for_reordering() {
        let budget = Budget::new(256 * MIB);
        let shares: Vec<_> = (0..10_000).map(|_| fill(&budget, Need::Stall)).collect();
        assert_eq!(shares[..16], [8 * MIB; 16]);
        assert!(shares[100] > MIB / 4);
        assert!((0..8).all(|_| fill(&budget, Need::Reordering) == 8 * MIB));
    }
}
