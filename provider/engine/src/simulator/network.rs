//! Takes one end's frames to the other, through whatever faults are in force.

use std::collections::HashMap;

use clock::Instant;
use fastrand::Rng;
use neigh::Mtu;
use smoltcp::wire::Ipv4Packet;
use tcp_offload::{Checksum, Flags, Packet, Segment, Transmit, parse, reset_for};

use super::machine::Arrival;
use super::node::Node;
use super::tap::Tap;
use super::wire::{ETHERNET_HEADER, Wire, flip_a_bit};

/// The way from one end to the other.
pub(super) struct Direction {
    pub(super) wire: Wire,
    /// By the initiator's port, of the latest connection from there.
    pub(super) taps: HashMap<u16, Tap>,
    pub(super) cut: bool,
    /// The largest packet that passes, and whether a larger one draws an ICMP message.
    pub(super) narrowing: Option<(Mtu, bool)>,
    /// The next FPDU bytes of the connection from this port are changed before TCP's checksum is
    /// taken.
    pub(super) corrupting: Option<u16>,
    /// The size of the segments that its last data was cut into.
    pub(super) segment_size: Option<usize>,
}

/// The initiator's port. It is automatic, and so above the responder's.
fn initiator_port(segment: &Segment) -> u16 {
    segment.tuple.local.port().max(segment.tuple.remote.port())
}

fn is_ipv6(frame: &[u8]) -> bool {
    frame[ETHERNET_HEADER] >> 4 == 6
}

impl Direction {
    pub(super) fn new(wire: Wire) -> Self {
        let taps = HashMap::new();
        Self { wire, taps, cut: false, narrowing: None, corrupting: None, segment_size: None }
    }

    /// Sends a frame of `from`. `back` is the other direction, whose bytes the frame acknowledges.
    pub(super) fn send(
        &mut self,
        (from, back): (&Node, &mut Self),
        (transmit, payload): (Transmit, Vec<u8>),
        rng: &mut Rng,
        now: Instant,
    ) {
        let header = transmit.header();
        let mut whole = [header, &payload].concat();
        let Ok(Packet::Tcp(segment)) = parse(&whole, Checksum::Trusted) else {
            panic!("a bad frame")
        };
        let (port, start) = (initiator_port(&segment), transmit.payload.start.0 as usize);
        let tap = self.taps.entry(port).or_default();
        if segment.flags.contains(Flags::SYN) && tap.origin != segment.seq.0 {
            *tap = Tap::new(segment.seq.0);
        }
        if !payload.is_empty() {
            tap.record(start, &payload);
            self.segment_size = Some(transmit.segment_size);
        }
        if let Some(theirs) =
            back.taps.get_mut(&port).filter(|_| segment.flags.contains(Flags::ACK))
        {
            let acknowledged = segment.ack.0.wrapping_sub(theirs.origin).wrapping_sub(1) as i32;
            theirs.acknowledged = theirs.acknowledged.max(acknowledged.try_into().unwrap_or(0));
        }

        let size = |frame: usize| Mtu((frame - ETHERNET_HEADER) as u32);
        let largest = size(header.len() + payload.len().min(transmit.segment_size));
        if self.cut || !from.machine.cache().kernel().forwards(&transmit, largest) {
            return;
        }
        // The MPA request and reply have no CRC.
        let in_fpdus = tap.handshake_length().is_some_and(|length| start >= length);
        if in_fpdus && !payload.is_empty() && self.corrupting.take_if(|it| *it == port).is_some() {
            flip_a_bit(&mut whole[header.len()..], rng);
        }
        let (limit, reported) = self.narrowing.unwrap_or((largest, false));
        if from.setup.offload && largest <= limit {
            return self.wire.carry(whole, Checksum::Trusted, rng, now);
        }
        for frame in transmit.wire_frames(&whole[header.len()..]) {
            if size(frame.len()) <= limit {
                self.wire.carry(frame, Checksum::Verify, rng, now);
            } else if reported {
                let bytes = too_big(&frame, limit);
                from.machine
                    .state()
                    .arrived
                    .push_back(Arrival { bytes, interface: transmit.interface });
            }
        }
    }

    /// Hands the next frame that is due to the NIC of `to`. It returns the segment's header, which is
    /// `None` if the frame is lost there. `back` carries what the host answers by itself.
    pub(super) fn deliver(
        &mut self,
        (to, back): (&Node, &mut Self),
        refuses_revision_two: bool,
        rng: &mut Rng,
        now: Instant,
    ) -> Option<Option<Segment<'static>>> {
        let mut frame = self.wire.arrived(now)?;
        let Some((interface, gateway)) = to.machine.cache().kernel().delivers() else {
            return Some(None);
        };
        let Ok(Packet::Tcp(segment)) = parse(&frame.bytes, frame.checksum) else {
            return Some(None);
        };
        let port = segment.tuple.local.port();
        let mut state = to.machine.state();
        let is_reserved = state.reserved.values().any(|&number| number == port);
        let offers_two =
            segment.payload.starts_with(b"MPA ID Req Frame") && segment.payload[17] == 2;
        let refused = refuses_revision_two && offers_two;
        if let Some(reset) = reset_for(&segment, interface).filter(|_| !is_reserved || refused)
            && !back.cut
        {
            back.wire.carry(reset.header().to_vec(), Checksum::Trusted, rng, now);
        }
        let (ecn, summary) = (segment.ecn, Segment { payload: &[], ..segment });

        let (ipv6, bytes) = (is_ipv6(&frame.bytes), &mut frame.bytes);
        bytes[6..12].copy_from_slice(&if to.setup.asymmetric { [0; 6] } else { gateway.0 });
        if frame.marked && ecn == tcp_offload::Ecn::Capable {
            bytes[ETHERNET_HEADER + 1] |= if ipv6 { 0x30 } else { 0x03 };
            fill_ip_checksum(bytes);
        }
        if refused {
            // The responder's own end of the connection goes too.
            bytes[ETHERNET_HEADER + if ipv6 { 40 } else { 20 } + 13] |= Flags::RST.bits();
        }
        if state.filter.contains(&port) {
            state.arrived.push_back(Arrival { bytes: frame.bytes, interface });
        }
        Some(Some(summary))
    }
}

/// The ICMP message by which a router says that `frame` is larger than `mtu`.
fn too_big(frame: &[u8], mtu: Mtu) -> Vec<u8> {
    let (ethernet, packet) = frame.split_at(ETHERNET_HEADER);
    let (ipv6, [a, b, c, d]) = (is_ipv6(frame), mtu.0.to_be_bytes());
    let (header, kind, code) = if ipv6 { (40, 2, 0) } else { (20, 3, 4) };
    let icmp = [&[kind, code, 0, 0, a, b, c, d], &packet[..header + 20]].concat();
    let mut ip = packet[..header].to_vec();
    if ipv6 {
        ip[4..6].copy_from_slice(&(icmp.len() as u16).to_be_bytes());
        ip[6] = 58;
        ip[8..40].rotate_left(16);
    } else {
        ip[2..4].copy_from_slice(&((header + icmp.len()) as u16).to_be_bytes());
        ip[9] = 1;
        ip[12..20].rotate_left(4);
    }
    let mut message = [ethernet, &ip, &icmp].concat();
    fill_ip_checksum(&mut message);
    message
}

fn fill_ip_checksum(frame: &mut [u8]) {
    if !is_ipv6(frame) {
        Ipv4Packet::new_unchecked(&mut frame[ETHERNET_HEADER..]).fill_checksum();
    }
}
