//! What a session tells its owner.

use std::fmt;

use iwarp::{Depths, Failure, HandshakeError, Offer};

use crate::{Parameters, limits};

#[derive(Debug)]
pub(crate) enum Report {
    /// The peer asks to connect, and waits for `accept` or `reject`.
    Request(Parameters),
    /// The stream has started.
    Established(Parameters),
    /// The stream is flushed, or will never start. TCP may still be closing. Nothing follows.
    Ended(End),
}

#[derive(Debug)]
pub(crate) enum End {
    /// We closed or rejected.
    Local,
    PeerClosed,
    /// The peer dropped TCP in answer to this offer, as some do on a revision they do not know.
    Snubbed(Offer),
    Rejected(Vec<u8>),
    TimedOut,
    /// A router said so, in answer to our SYN.
    Unreachable,
    Tcp(tcp_offload::Error),
    Handshake(HandshakeError),
    Terminated(Failure),
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => out.write_str("closed by this end"),
            Self::PeerClosed => out.write_str("closed by the peer"),
            Self::Snubbed(_) => out.write_str("the peer closed without an MPA reply"),
            Self::Rejected(_) => out.write_str("rejected by the peer"),
            Self::TimedOut => out.write_str("the handshake timed out"),
            Self::Unreachable => out.write_str("a router says that the peer is unreachable"),
            Self::Tcp(error) => error.fmt(out),
            Self::Handshake(error) => error.fmt(out),
            Self::Terminated(failure) => failure.fmt(out),
        }
    }
}

impl Parameters {
    /// The peer's terms, turned round so that a program can accept with them as they are.
    pub(super) fn from_peer(private_data: &[u8], depths: Option<Depths>) -> Self {
        let limit = u16::from(limits::READ_DEPTH);
        let Depths { ird, ord } = depths.unwrap_or(Depths { ird: limit, ord: limit });
        Self {
            private_data: private_data.to_vec(),
            responder_resources: ord.min(limit) as u8,
            initiator_depth: ird.min(limit) as u8,
        }
    }
}
