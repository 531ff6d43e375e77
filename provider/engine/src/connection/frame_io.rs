//! Moves a session's bytes through our own TCP, and tells that when to acknowledge.

use clock::{Instant, Nanos};
use iwarp::{Host, Stream};
use tcp_offload::{Segment, State, Transmit};

use super::delayed_ack::{DelayedAck, needs_prompt_ack};
use super::session::Session;
use super::tcp::Tcp;

/// The ACK of data that is younger than this may have been lost on an old path.
const RECENT: Nanos = Nanos::millis(1000);

#[inline]
pub(super) fn handle_segment(
    session: &mut Session<Tcp>,
    acks: &mut DelayedAck,
    segment: &Segment,
    host: &mut impl Host,
    now: Instant,
) {
    if !segment.payload.is_empty() {
        acks.data_arrived(now);
        session.data_moved(now);
    }
    session.receive(host, now, |tcp, input| {
        // The frames of a kernel socket's connection may reach the frame port too.
        if let Tcp::Own(own) = tcp {
            own.tcp.handle_segment(segment, now, input);
        }
    });
}

/// The next frame of what the session has framed.
#[inline]
pub(super) fn poll_transmit(
    session: &mut Session<Tcp>,
    acks: &DelayedAck,
    now: Instant,
) -> Option<Transmit> {
    let waiting = session.stream().is_some_and(|stream| stream.outstanding() > 0);
    let needs_ack = session.stream().is_none_or(needs_prompt_ack);
    let has_more = needs_ack && session.stream().is_some_and(Stream::has_work);
    let Session { carrier: Tcp::Own(carrier), send_buffer, .. } = session else { return None };
    carrier.tcp.set_awaits_ack(needs_ack);
    if carrier.tcp.owes_ack() && !acks.may_wait(carrier.tcp.min_rtt(), now) {
        carrier.tcp.ack_now();
    }
    carrier.tcp.expect_answer(waiting);
    carrier.poll_transmit(send_buffer, has_more, now)
}

/// Whether the peer can have missed nothing of ours on the path that `tcp` has just left.
pub(super) fn is_idle(tcp: &tcp_offload::Connection, acks: &DelayedAck, now: Instant) -> bool {
    tcp.state() == State::Established
        && tcp.sent() == tcp.acknowledged()
        && !acks.is_unanswered_within(RECENT, now)
}
