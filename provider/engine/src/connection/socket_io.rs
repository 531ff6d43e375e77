//! Moves a session's bytes through a kernel socket, and decides when the peer hears of their
//! arrival.
//!
//! A uwarp on a kernel socket asks with an empty Read. Any other peer waits for TCP's ACK, which
//! Linux may hold for 40 ms. Either waits for the program's answer only as long as our own TCP's
//! ACK would.

use clock::{Instant, Nanos};
use iwarp::{Host, Stream};
use tcp_offload::State;

use super::carrier::Carrier;
use super::delayed_ack::DelayedAck;
use super::dialing::Dialing;
use super::end::End;
use super::session::Session;
use super::socket::Readiness;
use super::tcp::Tcp;

/// The round trip is not measured here, which gives an ACK the shortest wait.
const ROUND_TRIP: Nanos = Nanos::ZERO;

#[derive(Default)]
pub(super) struct SocketAcks {
    is_owed: bool,
    /// How often the peer has sent empty Reads. The first may only be its RTR.
    empty_reads: u8,
}

impl SocketAcks {
    #[inline]
    pub(super) fn is_owed(&self) -> bool {
        self.is_owed
    }

    /// Whether all that there is to send can wait for the program's answer.
    pub(super) fn may_wait(&self, session: &Session<Tcp>, acks: &DelayedAck, now: Instant) -> bool {
        self.is_owed && acks.may_wait(ROUND_TRIP, now) && !has_urgent_work(session)
    }

    pub(super) fn read(
        &mut self,
        session: &mut Session<Tcp>,
        acks: &mut DelayedAck,
        buffer: &mut [u8],
        host: &mut impl Host,
        now: Instant,
    ) {
        let before = session.carrier.received();
        session.data_moved(now);
        session.receive(host, now, |tcp, input| {
            if let Tcp::Kernel(kernel) = tcp {
                kernel.read(buffer, input);
            }
        });
        let is_asked = session.stream().is_some_and(Stream::owes_confirmation);
        self.empty_reads = self.empty_reads.saturating_add(is_asked.into());
        if session.carrier.received() > before && (is_asked || self.empty_reads < 2) {
            self.is_owed = true;
            acks.data_arrived(now);
        }
    }

    /// Says whether there is more to write, and room for it.
    pub(super) fn write(
        &mut self,
        session: &mut Session<Tcp>,
        acks: &mut DelayedAck,
        host: &mut impl Host,
        now: Instant,
    ) -> bool {
        if self.may_wait(session, acks, now) {
            return false;
        }
        let (is_answer, was_owed) = (has_urgent_work(session), std::mem::take(&mut self.is_owed));
        let was_streaming = session.stream().is_some();
        session.frame(host, now);
        let can_write = session.send(host, now, |tcp, buffer, host| {
            let Tcp::Kernel(kernel) = tcp else { return false };
            let wrote = kernel.write(buffer, host);
            if wrote {
                kernel.checks.restart(now);
            } else if was_owed {
                kernel.ack_now();
            }
            if wrote || was_owed {
                acks.frame_sent(wrote && is_answer, ROUND_TRIP, now);
            }
            kernel.can_write()
        });
        // A stream that has just ended leaves a Terminate or a FIN to write.
        can_write && session.stream().map_or(was_streaming, Stream::has_work)
    }
}

/// Takes in the socket's readiness. `dialing` is `None` unless we are connecting.
pub(super) fn handle_ready(
    session: &mut Session<Tcp>,
    dialing: Option<&mut Dialing>,
    ready: Readiness,
    host: &mut impl Host,
    now: Instant,
) {
    let Some(kernel) = session.carrier.kernel_mut() else { return };
    let was_connecting = kernel.is_connecting();
    kernel.handle_ready(ready);
    if was_connecting && kernel.is_unreachable() {
        session.abort(End::Unreachable, host, now);
    } else if was_connecting
        && kernel.state() == State::Established
        && kernel.must_withhold_large_fpdus()
        && let Some(dialing) = dialing
        && dialing.withdraw_large_fpdus()
        && let Some(Ok(mut plain)) =
            kernel.renewed().map(|tcp| dialing.attempt(Tcp::Kernel(tcp), None, now))
    {
        // Nothing has been written, so the request can still be replaced.
        plain.greeting = session.greeting;
        *session = plain;
        return handle_ready(session, None, ready, host, now);
    }
    session.receive(host, now, |_, _| {});
}

/// Whether bytes are framed that the socket has yet to take.
pub(super) fn has_unwritten(session: &Session<Tcp>) -> bool {
    session.carrier.copied() < session.send_buffer.end()
}

fn has_urgent_work(session: &Session<Tcp>) -> bool {
    has_unwritten(session) || session.stream().is_none_or(Stream::has_urgent_work)
}
