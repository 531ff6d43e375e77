//! Addresses, a stream whose every byte can be checked, and an application that moves it.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use clock::Instant;
use neigh::{Dst, IfIndex, Mac, Mtu};
use uwarp_tcp_offload::{
    Checksum, Connection, Offset, Outgoing, Packet, Reader, Secret, Segment, Transmit, Tuple, parse,
};

pub(crate) const OUR_MAC: Mac = Mac([2, 0, 0, 0, 0, 1]);
pub(crate) const PEER_MAC: Mac = Mac([2, 0, 0, 0, 0, 2]);

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn tuple(local: &str, remote: &str) -> Tuple {
    Tuple { local: local.parse().unwrap(), remote: remote.parse().unwrap() }
}

pub(crate) fn v4() -> Tuple {
    tuple("192.0.2.1:4000", "192.0.2.2:5000")
}

pub(crate) fn v6() -> Tuple {
    tuple("[2001:db8::1]:4000", "[2001:db8::2]:5000")
}

pub(crate) fn dst(tuple: Tuple) -> Dst {
    let [source, next_hop] = [tuple.local, tuple.remote].each_ref().map(SocketAddr::ip);
    let (source_mac, next_hop_mac) = (OUR_MAC, PEER_MAC);
    Dst {
        interface: IfIndex(2),
        source,
        next_hop,
        source_mac,
        next_hop_mac,
        mtu: Mtu(1500),
        local: false,
    }
}

pub(crate) fn secret(seed: u64, epoch: Instant) -> Secret {
    Secret::new(u128::from(seed).to_le_bytes(), epoch)
}

pub(crate) fn segment(frame: &[u8], checksum: Checksum) -> Segment<'_> {
    match parse(frame, checksum) {
        Ok(Packet::Tcp(segment)) => segment,
        other => panic!("not a segment: {other:?}"),
    }
}

/// Up to a MiB of the stream that every test sends. Its period is a prime, so a misplaced byte shows.
pub(crate) fn pattern(bytes: Range<u64>) -> &'static [u8] {
    const PERIOD: usize = 65_521;
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut random = fastrand::Rng::with_seed(1);
        (0..PERIOD).map(|_| random.u8(..)).collect::<Vec<_>>().repeat(18)
    });
    &BYTES[bytes.start as usize % PERIOD..][..(bytes.end - bytes.start) as usize]
}

pub(crate) fn payload(transmit: &Transmit) -> &'static [u8] {
    pattern(transmit.payload.start.0..transmit.payload.end.0)
}

/// Checks what it reads against the pattern, and stalls at `limit`.
pub(crate) struct Sink {
    pub(crate) read: u64,
    pub(crate) limit: u64,
}

impl Default for Sink {
    fn default() -> Self {
        Self { read: 0, limit: u64::MAX }
    }
}

impl Reader for Sink {
    fn read(&mut self, bytes: &[u8]) -> usize {
        let len = (self.limit - self.read).min(bytes.len() as u64);
        let expected = pattern(self.read..self.read + len);
        assert!(bytes.starts_with(expected), "wrong bytes after offset {}", self.read);
        self.read += len;
        len as usize
    }
}

/// A stream of `end` bytes that may be cut only at multiples of `grain`, and at its end.
#[derive(Clone, Copy)]
pub(crate) struct Source {
    pub(crate) end: u64,
    pub(crate) grain: u64,
    pub(crate) has_more: bool,
}

impl Outgoing for Source {
    fn end(&self) -> Offset {
        Offset(self.end)
    }

    fn has_more(&self) -> bool {
        self.has_more
    }

    fn cut(&self, start: Offset, limit: usize, segment: usize) -> usize {
        let end = start.0 + limit as u64;
        assert!(limit > 0 && end <= self.end && segment.is_multiple_of(4));
        if end == self.end {
            limit
        } else {
            (end - end % self.grain).saturating_sub(start.0) as usize
        }
    }
}

/// A connection with the application that uses it.
pub(crate) struct Endpoint {
    pub(crate) tcp: Connection,
    pub(crate) source: Source,
    pub(crate) sink: Sink,
}

impl Endpoint {
    pub(crate) fn new(tcp: Connection) -> Self {
        Self { tcp, source: Source { end: 0, grain: 1, has_more: false }, sink: Sink::default() }
    }

    pub(crate) fn receive(&mut self, segment: &Segment, now: Instant) {
        self.tcp.handle_segment(segment, now, &mut self.sink);
    }

    /// Runs the timers that are due, and takes all that there is to send.
    pub(crate) fn poll(&mut self, now: Instant) -> Vec<Transmit> {
        self.poll_while(now, || true).0
    }

    /// The frames that there is room for, and whether one had to be taken back.
    pub(crate) fn poll_while(
        &mut self,
        now: Instant,
        mut has_room: impl FnMut() -> bool,
    ) -> (Vec<Transmit>, bool) {
        if self.tcp.poll_timeout().is_some_and(|deadline| deadline <= now) {
            self.tcp.handle_timeout(now);
        }
        let mut frames = Vec::new();
        while let Some(frame) = self.tcp.poll_transmit(now, &self.source) {
            if !has_room() {
                self.tcp.take_back(&frame);
                return (frames, true);
            }
            frames.push(frame);
            assert!(frames.len() < 100_000, "endless output");
        }
        (frames, false)
    }

    pub(crate) fn wire_frames(&mut self, now: Instant) -> Vec<Vec<u8>> {
        self.poll(now).iter().flat_map(|frame| frame.wire_frames(payload(frame))).collect()
    }
}
