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
#[derive(Clone, Debug)]
pub struct Budget(Arc<AtomicUsize>);

impl Budget {
    /// Makes an allowance of so many bytes.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    /// The bytes that nobody has taken.
    pub fn available(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn take(&self, bytes: usize) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok()
    }

    pub(crate) fn give_back(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }
}
