//! Reads the frame port, and takes each frame to its connection.

use std::sync::Arc;

use clock::Instant;
use neigh::IfIndex;
use tcp_offload::{Checksum, Datagram, Packet, ParseError, Segment, Tuple, Udp, parse, parse_udp};

use super::connection::SharedConnection;
use super::connections::{Connections, RUN, Urgency};
use super::data_path::Version;
use super::port_mapper;
use super::queue_pairs::{QueuePairs, ReadFrom};
use crate::endpoint::Received;
use crate::ids::QpNumber;
use crate::queues::Grh;
use crate::transport::{Frame, FrameReader};

/// Frames read in a round, so that a caller gets its completions while more keep coming.
const FRAMES: usize = 32;

pub(super) struct Receiver {
    reader: Box<dyn FrameReader>,
    run: Run,
}

/// What a look at the port found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Arrival {
    Nothing,
    /// Frames that are known to have had no payload.
    Acks,
    Data,
}

/// Segments in a row for one connection, which get one answer.
struct Run {
    queue_pairs: Arc<QueuePairs>,
    /// Where the last segment went, which spares the next one its lookup.
    last: Option<(Arc<SharedConnection>, (Tuple, Version))>,
    /// When to answer, if there has been a segment since the last answer.
    answer: Option<Urgency>,
    /// Bytes of payload since the last answer.
    unanswered: usize,
    /// A segment has had payload since the port was last read.
    has_data: bool,
}

impl Receiver {
    pub(super) fn new(reader: Box<dyn FrameReader>, queue_pairs: Arc<QueuePairs>) -> Self {
        let (last, answer, unanswered, has_data) = Default::default();
        Self { reader, run: Run { queue_pairs, last, answer, unanswered, has_data } }
    }

    /// Has the connections take in their frames here and now.
    pub(super) fn read(&mut self, connections: &Connections) -> Arrival {
        let mut now = connections.data.scheduler.now();
        self.reader.read(FRAMES, &mut |frame| self.run.take_in(connections, frame, &mut now));
        self.run.answer(connections, now);
        if std::mem::take(&mut self.run.has_data) { Arrival::Data } else { Arrival::Acks }
    }

    /// Leaves the frames of established connections in their inboxes, so that the port is soon free
    /// for the next thread.
    #[inline(never)]
    pub(super) fn sort(&mut self, connections: &Connections) {
        let data = &*connections.data;
        for held in std::iter::from_fn(|| self.reader.hold_next()).take(FRAMES) {
            let found = match parse(held.get().bytes, Checksum::Trusted) {
                Ok(Packet::Tcp(segment)) if !segment.is_syn() => data.table.find(&segment.tuple),
                _ => None,
            };
            if let Some(shared) = found.filter(|shared| shared.has_pollers()) {
                shared.inbox.push(held);
                shared.schedule(data);
            } else {
                let mut now = data.scheduler.now();
                self.run.take_in(connections, held.get(), &mut now);
                self.run.answer(connections, now);
            }
        }
    }

    /// Reads the datagrams that have come by way of a slot's socket.
    pub(super) fn read_datagrams(&mut self, connections: &Connections, port: u16) {
        let number = QpNumber::at(port, 0);
        let Some(socket) = connections.control.step(|it, _| it.socket(number)) else { return };
        connections.data.read_buffers.lend(|buffer| {
            for _ in 0..FRAMES {
                let Some(packet) = socket.receive(buffer) else { break };
                let from = packet.tuple.remote;
                if self.run.queue_pairs.deliver(connections, packet, ReadFrom::Socket).is_none() {
                    log::debug!("dropped a datagram from {from}");
                }
            }
        });
    }

    /// Takes in a SYN that arrived earlier, ahead of any frame that still waits.
    pub(super) fn replay(&mut self, connections: &Connections, syn: &Segment, interface: IfIndex) {
        let mut now = connections.data.scheduler.now();
        self.run.deliver(connections, syn, interface, &mut now);
        self.run.answer(connections, now);
    }
}

impl Run {
    #[inline]
    fn answer(&mut self, connections: &Connections, now: Instant) {
        if let (Some(urgency), Some((shared, _))) = (self.answer.take(), &self.last) {
            self.unanswered = 0;
            connections.answer(shared, urgency, now);
        }
    }

    #[inline]
    fn take_in(&mut self, connections: &Connections, frame: Frame<'_>, now: &mut Instant) {
        match parse(frame.bytes, frame.checksum) {
            Ok(Packet::Tcp(ref segment)) => {
                self.deliver(connections, segment, frame.interface, now)
            }
            Ok(Packet::Icmp(notice)) => connections.handle_notice(&notice),
            Err(ParseError::Unrelated) => self.take_in_udp(connections, frame),
            Err(error) => log::trace!("dropped a frame: {error}"),
        }
    }

    #[inline(never)]
    fn take_in_udp(&mut self, connections: &Connections, frame: Frame<'_>) {
        match parse_udp(frame.bytes, frame.checksum) {
            Ok(Udp::Datagram { datagram, .. })
                if datagram.tuple.local.port() >= QpNumber::FIRST_PORT =>
            {
                self.has_data = true;
                let Datagram { tuple, payload } = datagram;
                let deliver = |grh| {
                    let packet = Received { tuple, interface: frame.interface, grh, payload };
                    self.queue_pairs.deliver(connections, packet, ReadFrom::FramePort)
                };
                if grh_of(frame, tuple).and_then(deliver).is_none() {
                    log::debug!("dropped a datagram from {}", datagram.tuple.remote);
                }
            }
            Ok(udp) => port_mapper::handle_udp(connections, udp, frame.interface),
            Err(error) => log::trace!("dropped a frame: {error}"),
        }
    }

    #[inline(always)]
    fn deliver(
        &mut self,
        connections: &Connections,
        segment: &Segment,
        interface: IfIndex,
        now: &mut Instant,
    ) {
        let data = &*connections.data;
        let version = data.table.version();
        let is_last = |(_, last): &(_, (Tuple, _))| last.0 == segment.tuple && last.1 == version;
        let same = !segment.is_syn() && self.last.as_ref().is_some_and(is_last);
        if self.answer.is_some() && (!same || self.unanswered >= RUN) {
            *now = data.scheduler.now();
            self.answer(connections, *now);
        }
        if !same {
            let gives_way = |old: &Arc<SharedConnection>| {
                segment.is_syn() && old.lock(data).state.connection.gives_way(Some(segment))
            };
            let found = data.table.find(&segment.tuple).filter(|old| !gives_way(old));
            self.last = found.map(|shared| (shared, (segment.tuple, version)));
        }
        if let Some((shared, _)) = &self.last {
            self.unanswered += segment.payload.len();
            self.has_data |= !segment.payload.is_empty();
            self.answer = Some(connections.handle_segment(shared, segment, *now));
        } else {
            admit(connections, segment, interface, now);
        }
    }
}

/// Takes a segment that is for no connection, and may open one.
#[cold]
fn admit(connections: &Connections, segment: &Segment, interface: IfIndex, now: &mut Instant) {
    if let Some(new) = connections.control.admit(segment, interface, *now) {
        connections.flush(&new);
        *now = connections.data.scheduler.now();
    }
}

fn grh_of(frame: Frame<'_>, tuple: Tuple) -> Option<Grh> {
    const ETHERNET_HEADER: usize = 14;
    let ip = frame.bytes.get(ETHERNET_HEADER..)?;
    Some(if tuple.local.is_ipv4() {
        Grh::V4(*ip.first_chunk()?)
    } else {
        Grh::V6(*ip.first_chunk()?)
    })
}
