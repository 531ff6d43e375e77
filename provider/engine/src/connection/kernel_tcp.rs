//! A kernel socket as a session's carrier.
//!
//! The kernel says what the peer has acknowledged only when it is asked, so a timer asks. Another
//! uwarp confirms each batch of requests by itself, and then the timer is only a backstop.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use clock::Instant;
use control::Fallback;
use iwarp::{Agreement, Host, Limits, Offset, Outbox};
use smallvec::SmallVec;
use tcp_offload::{Error, Info, Reader, State, Tuple};

use super::carrier::{Carrier, PeerState};
use super::delivery::DeliveryChecks;
use super::phase::Input;
use super::socket::{Readiness, StreamSocket};

const LARGEST_FPDU: usize = 64 << 10;
/// How much is framed for one write.
const BATCH: usize = 512 << 10;
/// The FPDU of an empty Read Response. None is shorter, so no answer can begin and end within it.
const CONFIRMATION: usize = 20;
/// The pieces of one write.
const PIECES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Sending {
    Connecting,
    Open,
    /// The FIN waits for the bytes that the socket has yet to take.
    Closing,
    Shut,
    Broken,
}

pub(crate) struct KernelTcp {
    /// It is given up when the connection is over.
    pub(super) socket: Option<Arc<dyn StreamSocket>>,
    pub(super) tuple: Tuple,
    pub(super) reason: Fallback,
    sending: Sending,
    written: Offset,
    delivered: Offset,
    received: u64,
    /// What was read from the socket and declined. Nothing more is read until it has been taken.
    held: Vec<u8>,
    ready: Readiness,
    has_read_all: bool,
    failure: Option<io::Error>,
    segment: usize,
    peer_is_uwarp: bool,
    /// The peer may be siw, which takes a segment that ends in an FPDU's trailer for a bad CRC.
    aligns_segments: bool,
    pub(super) checks: DeliveryChecks,
}

impl KernelTcp {
    /// The socket may still be connecting.
    pub(super) fn new(socket: Arc<dyn StreamSocket>, tuple: Tuple, reason: Fallback) -> Self {
        Self {
            socket: Some(socket),
            tuple,
            reason,
            sending: Sending::Connecting,
            written: Offset(0),
            delivered: Offset(0),
            received: 0,
            held: Vec::new(),
            ready: Readiness { readable: false, writable: false, peer: PeerState::Open },
            has_read_all: false,
            failure: None,
            segment: 0,
            peer_is_uwarp: false,
            aligns_segments: false,
            checks: DeliveryChecks::default(),
        }
    }

    /// A carrier on a socket that a listener has accepted, and so is connected.
    pub(super) fn accepted(socket: Arc<dyn StreamSocket>, tuple: Tuple, reason: Fallback) -> Self {
        Self { sending: Sending::Open, ..Self::new(socket, tuple, reason) }
    }

    /// A new carrier on the same socket, which connects again only on [`redial`](Self::redial).
    pub(super) fn renewed(&self) -> Option<Self> {
        Some(Self::new(self.socket.clone()?, self.tuple, self.reason))
    }

    pub(super) fn redial(&mut self) {
        if let Some(Err(error)) = self.socket.as_ref().map(|socket| socket.redial()) {
            self.fail(error);
        }
    }

    /// Whether the peer would take the offer of large FPDUs to mean that we read its frames from
    /// the loopback interface, where the kernel ignores them.
    pub(super) fn must_withhold_large_fpdus(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| socket.peer_is_local_stack())
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.sending == Sending::Connecting
    }

    /// Whether a router or the neighbour table ended the handshake.
    pub(super) fn is_unreachable(&self) -> bool {
        use ErrorKind::{HostUnreachable, NetworkUnreachable, PermissionDenied};
        let kind = self.failure.as_ref().map(io::Error::kind);
        matches!(kind, Some(HostUnreachable | NetworkUnreachable | PermissionDenied))
    }

    pub(super) fn handle_ready(&mut self, ready: Readiness) {
        if let Some(socket) = self.socket.as_ref().filter(|_| self.is_connecting()) {
            match socket.is_connected() {
                Ok(true) => self.sending = Sending::Open,
                Ok(false) => return,
                Err(error) => self.fail(error),
            }
        }
        self.ready.readable |= ready.readable;
        self.ready.writable |= ready.writable;
        self.ready.peer = self.ready.peer.max(ready.peer);
    }

    /// The bytes that came before the failure can still be read, and may hold a Terminate.
    fn fail(&mut self, error: io::Error) {
        self.has_read_all |= self.is_connecting();
        self.sending = Sending::Broken;
        (self.ready.readable, self.ready.peer) = (true, PeerState::Lost);
        self.failure.get_or_insert(error);
    }

    pub(super) fn wants_input(&self) -> bool {
        self.ready.readable && self.held.is_empty() && !self.has_read_all
    }

    /// Has the next read try the socket, though no event has said that it has bytes.
    pub(super) fn expect_input(&mut self) {
        self.ready.readable |= !self.is_connecting();
    }

    /// Reads once into `buffer`, and offers `input` the bytes.
    pub(super) fn read(&mut self, buffer: &mut [u8], input: &mut Input<'_, impl Host>) {
        let Some(socket) = &self.socket else { return };
        match socket.read(buffer) {
            Ok(length @ 1..) => {
                // No further event would tell of an end that came with these bytes.
                self.ready.readable = length == buffer.len() || self.ready.peer != PeerState::Open;
                self.received += length as u64;
                let taken = self.offer(&buffer[..length], input);
                self.held.extend_from_slice(&buffer[taken..length]);
                if !self.peer_is_uwarp {
                    self.check_delivery();
                }
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.ready.readable = false,
            end => {
                if let Err(error) = end {
                    self.fail(error);
                }
                self.has_read_all = true;
                self.check_delivery();
            }
        }
    }

    /// The bytes may be the answer to a request, which must complete first. A uwarp leads with its
    /// confirmation, which spares asking the kernel what has been acknowledged.
    fn offer(&self, bytes: &[u8], input: &mut Input<'_, impl Host>) -> usize {
        let leads = self.peer_is_uwarp && input.awaits_ack();
        let lead = if leads { CONFIRMATION.min(bytes.len()) } else { 0 };
        let taken = if leads { input.read(&bytes[..lead]) } else { 0 };
        if taken < lead || taken == bytes.len() {
            return taken;
        }
        if input.awaits_ack() {
            input.acknowledged(tcp_offload::Offset(self.acknowledged().0));
        }
        taken + input.read(&bytes[taken..])
    }

    pub(super) fn can_write(&self) -> bool {
        self.ready.writable && matches!(self.sending, Sending::Open | Sending::Closing)
    }

    /// Gives the socket as much of `buffer` as it takes, and says whether it took any.
    pub(super) fn write(&mut self, buffer: &Outbox, host: &impl Host) -> bool {
        let start = self.written;
        while self.can_write() && self.written < buffer.end() {
            let Some(socket) = &self.socket else { break };
            let end = match self.aligns_segments {
                true => self.written + buffer.cut(self.written, self.segment, self.segment),
                false => buffer.end(),
            };
            let pieces: SmallVec<[_; PIECES]> =
                buffer.views(self.written..end, host).take(PIECES).collect();
            match socket.write(&pieces, self.aligns_segments) {
                Ok(0) => self.abort(),
                Ok(length) => self.written += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.ready.writable = false,
                Err(error) => self.fail(error),
            }
        }
        if self.sending == Sending::Closing && self.written == buffer.end() {
            if let Some(socket) = &self.socket {
                socket.shut_down();
            }
            self.sending = Sending::Shut;
        }
        if self.written > start && !self.peer_is_uwarp {
            self.check_delivery();
        }
        self.written > start
    }

    pub(super) fn ack_now(&self) {
        if let Some(socket) = &self.socket {
            socket.ack_now();
        }
    }

    fn acknowledged(&self) -> Offset {
        match &self.socket {
            Some(socket) if self.delivered < self.written => {
                let ahead = socket.unacknowledged() as u64;
                self.delivered.max(Offset(self.written.0.saturating_sub(ahead)))
            }
            _ => self.delivered,
        }
    }

    fn check_delivery(&mut self) {
        self.delivered = self.acknowledged();
    }

    /// Checks on the delivery if that is due, and says whether the peer should be probed.
    /// `has_requests` says that some wait for the peer.
    pub(super) fn handle_timeout(&mut self, has_requests: bool, now: Instant) -> bool {
        if !self.checks.is_due(now) {
            return false;
        }
        self.check_delivery();
        if let Some(socket) = self.socket.as_ref().filter(|_| self.aligns_segments) {
            self.segment = socket.segment_size();
        }
        let is_sending = self.delivered < self.written && !self.is_finished();
        self.checks.checked(is_sending, has_requests && self.peer_is_uwarp, now)
    }

    pub(super) fn state(&self) -> State {
        match self.sending {
            _ if self.is_finished() => State::Closed,
            Sending::Connecting => State::SynSent,
            Sending::Shut if self.delivered == self.written => State::FinWait2,
            Sending::Shut => State::FinWait1,
            _ if self.ready.peer != PeerState::Open => State::CloseWait,
            _ => State::Established,
        }
    }

    pub(super) fn info(&self) -> Info {
        let mut info = Info {
            state: self.state(),
            srtt: Duration::ZERO,
            cwnd: 0,
            send_window: 0,
            receive_window: 0,
            mss: self.segment,
            bytes_sent: self.written.0,
            bytes_acknowledged: self.acknowledged().0,
            bytes_received: self.received,
            bytes_held: self.held.len(),
            retransmissions: 0,
        };
        if let Some(socket) = &self.socket {
            socket.describe(&mut info);
        }
        info
    }
}

impl Carrier for KernelTcp {
    fn delivered(&self) -> Offset {
        self.delivered
    }

    fn copied(&self) -> Offset {
        self.written
    }

    fn received(&self) -> u64 {
        self.received
    }

    fn limits(&self) -> Limits {
        let room = if self.can_write() { BATCH } else { 0 };
        Limits { up_to: self.written + room, segment: self.segment, max_frame: LARGEST_FPDU }
    }

    fn peer(&self) -> PeerState {
        match (self.has_read_all, self.sending) {
            (true, Sending::Broken) => PeerState::Lost,
            (true, _) => PeerState::Closed,
            // Nothing is read while bytes are held, so only an event can tell of the end.
            _ if !self.held.is_empty() => self.ready.peer,
            _ => PeerState::Open,
        }
    }

    fn error(&self) -> Option<Error> {
        self.failure.as_ref().map(|error| match error.kind() {
            ErrorKind::ConnectionRefused => Error::Refused,
            ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Error::Reset,
            // The kernel gives up with the last ICMP error that it has seen, if there was one.
            _ => Error::TimedOut,
        })
    }

    fn agreed(&mut self, terms: &Agreement) {
        self.segment = self.socket.as_ref().map_or(0, |socket| socket.segment_size());
        self.peer_is_uwarp = terms.large_fpdus;
        self.aligns_segments = terms.crc && !self.peer_is_uwarp;
        self.checks.set_backstop(self.peer_is_uwarp);
    }

    fn needs_confirmations(&self) -> bool {
        self.peer_is_uwarp
    }

    fn resume(&mut self, reader: &mut impl Reader) {
        if !self.held.is_empty() {
            let taken = reader.read(&self.held);
            self.held = self.held.split_off(taken);
        }
    }

    fn close(&mut self) {
        match self.sending {
            Sending::Connecting => self.abort(),
            sending => self.sending = sending.max(Sending::Closing),
        }
        self.checks.set_backstop(false);
    }

    fn abort(&mut self) {
        if let Some(socket) = self.socket.as_ref().filter(|_| !self.is_finished()) {
            socket.reset();
        }
        (self.sending, self.has_read_all) = (Sending::Broken, true);
    }

    fn is_finished(&self) -> bool {
        self.has_read_all && self.sending >= Sending::Shut
    }
}
