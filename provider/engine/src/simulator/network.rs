//! Takes one end's frames to the other, through whatever faults are in force.

use clock::Instant;
use fastrand::Rng;
use neigh::Mtu;
use tcp_offload::{Checksum, Packet, Transmit};

use super::node::Node;
use super::tap::Tap;
use super::wire::{ETHERNET_HEADER, Wire, flip_a_bit};

/// The way from one end to the other.
pub(super) struct Direction {
    pub(super) wire: Wire,
    pub(super) tap: Tap,
    pub(super) cut: bool,
    /// The largest packet that passes, and whether a larger one draws an ICMP message.
    pub(super) narrowing: Option<(Mtu, bool)>,
    /// The next FPDU bytes are changed before TCP's checksum is taken.
    pub(super) corrupting: bool,
}

impl Direction {
    pub(super) fn new(wire: Wire) -> Self {
        Self { wire, tap: Tap::default(), cut: false, narrowing: None, corrupting: false }
    }

    pub(super) fn send(
        &mut self,
        from: &mut Node,
        transmit: &Transmit,
        mut payload: Vec<u8>,
        rng: &mut Rng,
        now: Instant,
    ) {
        let (start, header) = (transmit.payload.start.0 as usize, transmit.header());
        if !payload.is_empty() {
            self.tap.record(start, &payload);
        }
        let size = |frame: usize| Mtu((frame - ETHERNET_HEADER) as u32);
        let largest = size(header.len() + payload.len().min(transmit.segment_size));
        if self.cut || !from.may_send() || !from.cache.kernel().forwards(transmit, largest) {
            return;
        }
        // The MPA request and reply have no CRC.
        let in_fpdus = self.tap.handshake_length().is_some_and(|length| start >= length);
        if in_fpdus && !payload.is_empty() && std::mem::take(&mut self.corrupting) {
            flip_a_bit(&mut payload, rng);
        }
        let (limit, reported) = self.narrowing.unwrap_or((largest, false));
        if from.setup.offload && largest <= limit {
            return self.wire.carry([header, &payload].concat(), Checksum::Trusted, rng, now);
        }
        for frame in transmit.wire_frames(&payload) {
            if size(frame.len()) <= limit {
                self.wire.carry(frame, Checksum::Verify, rng, now);
            } else if reported
                && let Ok(Packet::Tcp(segment)) = tcp_offload::parse(&frame, Checksum::Trusted)
            {
                from.too_big(segment.seq, limit, now);
            }
        }
    }
}
