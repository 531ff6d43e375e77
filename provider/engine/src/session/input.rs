//! What arrives: bytes go to the phase that expects them, and TCP's news moves the phase on.

use std::time::Duration;

use clock::Instant;
use iwarp::{HandshakeError, Host, Reply, Request};
use tcp_offload::{Error, Reader, Segment, State};

use super::{CLOSE_TIMEOUT, DECISION_TIMEOUT, End, Phase, Report, Session};
use crate::Parameters;

/// How long messages from a peer that has gone wait for receives, before they are given up so that
/// the program hears of the disconnect. It is less if the program has requests waiting too.
const ORPHAN_WAIT: Duration = Duration::from_secs(3);
const ORPHAN_WAIT_BUSY: Duration = Duration::from_millis(700);

/// A peer takes our ACKs for deliveries. One that sends this much into a close has not heard of it,
/// perhaps because our FIN waits behind its stall, and gets RST.
const MOST_DISCARDED: u64 = 1 << 20;

pub(super) struct Discard;

impl Reader for Discard {
    fn read(&mut self, bytes: &[u8]) -> usize {
        bytes.len()
    }
}

/// Reads for the present phase. It stops at the end of a handshake frame, and TCP holds the rest.
struct Input<'a, H> {
    phase: &'a mut Phase,
    host: &'a mut H,
    frame: Option<Frame>,
}

enum Frame {
    Request(Request),
    Reply(Reply),
    Bad(HandshakeError),
}

impl<H: Host> Reader for Input<'_, H> {
    #[inline]
    fn read(&mut self, bytes: &[u8]) -> usize {
        let parsed = match self.phase {
            Phase::Streaming(stream) => return stream.receive(bytes, self.host),
            Phase::Rejecting | Phase::Closing => return bytes.len(),
            Phase::Deciding(_) => return 0,
            _ if self.frame.is_some() => return 0,
            Phase::AwaitingReply(offer, parser) => {
                parser.feed(offer, bytes).map(|(taken, reply)| (taken, reply.map(Frame::Reply)))
            }
            Phase::AwaitingRequest(parser) => {
                parser.feed(bytes).map(|(taken, request)| (taken, request.map(Frame::Request)))
            }
        };
        let taken;
        (taken, self.frame) = parsed.unwrap_or_else(|error| (bytes.len(), Some(Frame::Bad(error))));
        taken
    }

    /// A Send completes before the receive of its answer, as on a NIC. perftest's `-e` counts on
    /// the order of the two events.
    #[inline]
    fn acknowledged(&mut self, up_to: tcp_offload::Offset) {
        if let Phase::Streaming(stream) = self.phase {
            stream.acknowledging(iwarp::Offset(up_to.0));
        }
    }
}

impl Session {
    #[inline]
    pub(crate) fn handle_segment(&mut self, segment: &Segment, host: &mut impl Host, now: Instant) {
        if !segment.payload.is_empty() {
            self.data_moved(now);
        }
        let discards = matches!(self.phase, Phase::Closing) && !segment.payload.is_empty();
        let before = discards.then(|| self.tcp.info().bytes_received);
        let mut input = Input { phase: &mut self.phase, host, frame: None };
        self.tcp.handle_segment(segment, now, &mut input);
        if let Some(frame) = input.frame {
            self.handle_frame(frame, host, now);
            self.resume(host, now);
        }
        if let Some(before) = before {
            self.discarded += self.tcp.info().bytes_received - before;
            if self.discarded > MOST_DISCARDED {
                self.tcp.abort();
            }
        }
        self.review(host, now);
    }

    /// Goes on reading, after a receive was posted or a request accepted.
    pub(crate) fn resume(&mut self, host: &mut impl Host, now: Instant) {
        if let Phase::Streaming(stream) = &mut self.phase {
            // The message that waits may be the last, and wholly out of TCP's hands.
            stream.receive(&[], host);
            self.deadline = None;
            self.tcp.resume(&mut Input { phase: &mut self.phase, host, frame: None });
            self.data_moved(now);
            self.review(host, now);
        }
    }

    #[cold]
    fn handle_frame(&mut self, frame: Frame, host: &mut impl Host, now: Instant) {
        match frame {
            Frame::Request(request) => {
                let peer = Parameters::from_peer(request.private_data(), request.depths());
                self.phase = Phase::Deciding(request);
                self.deadline = Some(now + DECISION_TIMEOUT);
                self.reports.push_back(Report::Request(peer));
            }
            Frame::Reply(Reply { agreement: Some(agreement), private_data, depths }) => {
                self.establish(agreement, Parameters::from_peer(&private_data, depths), now);
            }
            Frame::Reply(reply) => self.end(End::Rejected(reply.private_data), host, now),
            Frame::Bad(error) => {
                if let HandshakeError::Unacceptable { terminate, .. } = &error {
                    self.outbox.push(terminate);
                }
                self.end(End::Handshake(error), host, now);
            }
        }
    }

    /// Acts on what TCP and the stream now say: an acknowledgement, a failure or a close.
    #[inline]
    pub(super) fn review(&mut self, host: &mut impl Host, now: Instant) {
        let acknowledged = self.tcp.acknowledged();
        let advanced = std::mem::replace(&mut self.acknowledged, acknowledged) < acknowledged;
        let acknowledged = iwarp::Offset(acknowledged.0);
        if advanced {
            self.release(acknowledged, host);
        }
        let peer_gone = self.tcp.fin_arrived() || self.tcp.state() == State::Closed;
        match &mut self.phase {
            Phase::Streaming(stream) => {
                if advanced {
                    stream.acknowledged(acknowledged, host);
                }
                if let Some(&failure) = stream.failure() {
                    self.end(End::Terminated(failure), host, now);
                } else if peer_gone && stream.is_stalled() {
                    let busy = stream.outstanding() > 0;
                    let wait = if busy { ORPHAN_WAIT_BUSY } else { ORPHAN_WAIT };
                    // A peer that sent no FIN has been dead for as long as our probe took to go.
                    let until = now + if self.tcp.fin_arrived() { wait } else { wait / 2 };
                    self.deadline = Some(self.deadline.map_or(until, |set| set.min(until)));
                } else if peer_gone {
                    self.end(self.why_gone(), host, now);
                }
            }
            Phase::Rejecting if peer_gone || acknowledged == self.outbox.end() => self.close(now),
            Phase::Closing if advanced => self.deadline = Some(now + CLOSE_TIMEOUT),
            Phase::Rejecting | Phase::Closing => {}
            _ if peer_gone => self.end(self.why_gone(), host, now),
            _ => {}
        }
    }

    #[cold]
    fn why_gone(&self) -> End {
        match (&self.phase, self.tcp.error()) {
            (Phase::AwaitingReply(offer, _), None | Some(Error::Reset)) => {
                End::Snubbed(offer.clone())
            }
            (_, Some(error)) => End::Tcp(error),
            (_, None) => End::PeerClosed,
        }
    }
}
