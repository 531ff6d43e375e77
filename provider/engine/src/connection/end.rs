//! Why a session ended, and how a program is told.

use std::fmt;

use iwarp::{Class, Failure, HandshakeError, Offer, Origin};
use tcp_offload::Error as TcpError;

use super::cm::{CmEvent, Notification, Parameters};
use crate::queues;

#[derive(Debug)]
pub(crate) enum End {
    /// We closed or rejected.
    Local,
    PeerClosed,
    /// The peer dropped TCP in answer to this offer, as some do on a revision they do not know.
    NoReply(Offer),
    Rejected(Parameters),
    TimedOut,
    /// A router said so, in answer to our SYN.
    Unreachable,
    Tcp(TcpError),
    Handshake(HandshakeError),
    Terminated(Failure),
    /// The peer's Send waited for a receive for as long as the peer allows.
    NoReceive,
    /// A panic interrupted work on the connection, so its state cannot be trusted.
    Panicked,
    /// The user asked for a reset.
    Injected,
}

impl End {
    pub(super) fn is_orderly(&self) -> bool {
        matches!(self, Self::Local | Self::PeerClosed)
    }

    /// Whether this end found an error, as opposed to hearing of one or losing the peer.
    pub(super) fn is_own_fault(&self) -> bool {
        matches!(self, Self::Terminated(Failure { origin: Origin::Local, .. }) | Self::Panicked)
    }

    /// The asynchronous event for a queue pair that was connected.
    pub(super) fn qp_event(&self) -> Option<queues::Event> {
        match self {
            Self::Terminated(failure) => Some(match failure.class() {
                Class::Access => queues::Event::QpAccessError,
                Class::InvalidRequest => queues::Event::QpRequestError,
                Class::Fatal => queues::Event::QpFatal,
            }),
            Self::Tcp(TcpError::TimedOut) | Self::Panicked => Some(queues::Event::QpFatal),
            _ => None,
        }
    }

    /// The event for a connect that failed, by the kernel's mapping, which programs expect.
    pub(super) fn connect_failure(self) -> Notification {
        let rejected = |errno| CmEvent::Rejected { errno, private_data: Vec::new() };
        Notification::Event(match self {
            Self::Rejected(peer) => return Notification::Rejection(peer),
            Self::Tcp(TcpError::Refused) => rejected(libc::ECONNREFUSED),
            Self::NoReply(_) | Self::PeerClosed | Self::Tcp(TcpError::Reset) => {
                rejected(libc::ECONNRESET)
            }
            Self::TimedOut | Self::Tcp(TcpError::TimedOut) => {
                CmEvent::Unreachable { errno: libc::ETIMEDOUT }
            }
            Self::Unreachable => CmEvent::Unreachable { errno: libc::EHOSTUNREACH },
            Self::Handshake(_) | Self::Terminated(_) | Self::NoReceive => {
                CmEvent::ConnectError { errno: libc::EPROTO }
            }
            Self::Local | Self::Panicked | Self::Injected => {
                CmEvent::ConnectError { errno: libc::ECONNABORTED }
            }
        })
    }
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => out.write_str("closed by this end"),
            Self::PeerClosed => out.write_str("closed by the peer"),
            Self::NoReply(_) => out.write_str("the peer closed without an MPA reply"),
            Self::Rejected(_) => out.write_str("rejected by the peer"),
            Self::TimedOut => out.write_str("the handshake timed out"),
            Self::Unreachable => out.write_str("a router says that the peer is unreachable"),
            Self::Tcp(error) => error.fmt(out),
            Self::Handshake(error) => error.fmt(out),
            Self::Terminated(failure) => failure.fmt(out),
            Self::NoReceive => out.write_str("no receive was posted within the peer's RNR retries"),
            Self::Panicked => out.write_str("reset after an internal error"),
            Self::Injected => out.write_str("reset by an injected fault"),
        }
    }
}
