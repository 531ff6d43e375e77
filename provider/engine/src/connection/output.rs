//! What a connection has to send, and how soon.

use std::ops::Range;

use clock::Instant;
use iwarp::{Host, Offset, Stream};
use tcp_offload::Transmit;
use volatile::Volatile;

use super::delayed_ack::DelayedAck;
use super::session::Session;
use super::socket_io::{self, SocketAcks};
use super::tcp::Tcp;

/// A view of a [`Connection`](super::Connection).
#[derive(Clone, Copy)]
pub(crate) struct Output<'a> {
    pub(super) session: &'a Session<Tcp>,
    pub(super) acks: &'a DelayedAck,
    pub(super) socket_acks: &'a SocketAcks,
}

/// What a flush would send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pending {
    /// Our own TCP is silent until a timer fires or the program posts.
    Nothing,
    /// Only an ACK, which may wait for the program's answer.
    DelayedAck,
    Other,
}

impl<'a> Output<'a> {
    #[inline]
    fn own_tcp(self) -> Option<&'a tcp_offload::Connection> {
        self.session.carrier.own().map(|own| &own.tcp)
    }

    #[inline]
    pub(crate) fn pending(self, now: Instant) -> Pending {
        match self.own_tcp() {
            None if self.socket_acks.may_wait(self.session, self.acks, now) => Pending::DelayedAck,
            Some(tcp) if self.session.is_drained() => match tcp.owes_ack() {
                true if self.acks.may_wait(tcp.min_rtt(), now) => Pending::DelayedAck,
                false if !tcp.is_ack_due() => Pending::Nothing,
                _ => Pending::Other,
            },
            _ => Pending::Other,
        }
    }

    /// Whether it holds back an ACK, or the answer to an empty Read. If so, flush it again within
    /// [`ACK_DELAY`](super::ACK_DELAY).
    #[inline]
    pub(crate) fn owes_ack(self) -> bool {
        self.own_tcp().map_or(self.socket_acks.is_owed(), |tcp| tcp.owes_ack())
    }

    /// Whether it has requests or responses left to frame, and no ACK to send.
    #[inline]
    pub(crate) fn is_only_a_backlog(self) -> bool {
        self.session.stream().is_some_and(Stream::has_work)
            && !self.owes_ack()
            && !self.own_tcp().is_some_and(|tcp| tcp.is_ack_due())
    }

    /// Whether it has bytes for its kernel socket, framed or not.
    pub(crate) fn has_bytes(self) -> bool {
        socket_io::has_unwritten(self.session)
            || self.session.stream().is_some_and(Stream::has_work)
    }

    /// The payload of `transmit` in one piece, if it is at hand so.
    #[inline]
    pub(crate) fn whole_payload(self, transmit: &Transmit) -> Option<&'a [u8]> {
        self.session.send_buffer.latest(range_of(transmit))
    }

    #[inline]
    pub(crate) fn payload(
        self,
        transmit: &Transmit,
        host: &'a impl Host,
    ) -> impl Iterator<Item = Volatile<'a>> {
        let held = self.session.send_buffer.views(range_of(transmit), host);
        let probe = self.session.carrier.own().and_then(|own| own.probe_payload(transmit));
        probe.map(Volatile::from).into_iter().chain(held)
    }
}

#[inline]
fn range_of(transmit: &Transmit) -> Range<Offset> {
    Offset(transmit.payload.start.0)..Offset(transmit.payload.end.0)
}
