//! The phases of an iWARP session, and how each reads the bytes that arrive.

use iwarp::{HandshakeError, Host, Offer, Reply, ReplyParser, Request, RequestParser, Stream};
use tcp_offload::Reader;

pub(super) enum Phase {
    AwaitingReply(Offer, ReplyParser),
    AwaitingRequest(RequestParser),
    Deciding(Request),
    Streaming(Box<Stream>),
    /// The FIN waits until the rejection is acknowledged, or siw would lose its private data.
    Rejecting,
    Closing,
}

/// A whole MPA request or reply, or what was wrong with it.
pub(super) enum Handshake {
    Request(Request),
    Reply(Reply),
    Bad(HandshakeError),
}

/// Reads for the present phase. It stops at the end of a handshake, and the carrier holds the rest.
pub(super) struct Input<'a, H> {
    pub(super) phase: &'a mut Phase,
    pub(super) host: &'a mut H,
    pub(super) handshake: Option<Handshake>,
}

impl<H> Input<'_, H> {
    pub(super) fn awaits_ack(&self) -> bool {
        matches!(&*self.phase, Phase::Streaming(stream) if stream.awaits_ack())
    }

    /// Reads before the stream starts, or after it has ended.
    #[cold]
    fn read_outside_stream(&mut self, bytes: &[u8]) -> usize {
        let parsed = match self.phase {
            Phase::Rejecting | Phase::Closing => return bytes.len(),
            Phase::Streaming(_) | Phase::Deciding(_) => return 0,
            _ if self.handshake.is_some() => return 0,
            Phase::AwaitingReply(offer, parser) => {
                parser.feed(offer, bytes).map(|(taken, reply)| (taken, reply.map(Handshake::Reply)))
            }
            Phase::AwaitingRequest(parser) => {
                parser.feed(bytes).map(|(taken, request)| (taken, request.map(Handshake::Request)))
            }
        };
        let taken;
        (taken, self.handshake) =
            parsed.unwrap_or_else(|error| (bytes.len(), Some(Handshake::Bad(error))));
        taken
    }
}

impl<H: Host> Reader for Input<'_, H> {
    #[inline]
    fn read(&mut self, bytes: &[u8]) -> usize {
        match self.phase {
            Phase::Streaming(stream) => stream.receive(bytes, self.host),
            _ => self.read_outside_stream(bytes),
        }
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

/// Takes every byte, and keeps none.
pub(super) struct Discard;

impl Reader for Discard {
    fn read(&mut self, bytes: &[u8]) -> usize {
        bytes.len()
    }
}
