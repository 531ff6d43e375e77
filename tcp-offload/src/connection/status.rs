//! What a connection reports about itself.

use std::fmt;
use std::time::Duration;

/// The states of RFC 9293 §3.3.2. Listening is the caller's business.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// We have sent a SYN.
    SynSent,
    /// We have answered a SYN.
    SynReceived,
    /// Data flows both ways.
    Established,
    /// Our FIN has left.
    FinWait1,
    /// Our FIN is acknowledged.
    FinWait2,
    /// The peer's FIN has arrived.
    CloseWait,
    /// The FINs crossed, and ours is not acknowledged.
    Closing,
    /// We closed second, and our FIN is not acknowledged.
    LastAck,
    /// All is done, but the peer may repeat its FIN.
    TimeWait,
    /// The connection is over.
    Closed,
}

impl fmt::Display for State {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::SynSent => "SYN-SENT",
            Self::SynReceived => "SYN-RECEIVED",
            Self::Established => "ESTABLISHED",
            Self::FinWait1 => "FIN-WAIT-1",
            Self::FinWait2 => "FIN-WAIT-2",
            Self::CloseWait => "CLOSE-WAIT",
            Self::Closing => "CLOSING",
            Self::LastAck => "LAST-ACK",
            Self::TimeWait => "TIME-WAIT",
            Self::Closed => "CLOSED",
        })
    }
}

/// Why a connection ended before its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The peer answered the handshake with RST.
    #[error("connection refused")]
    Refused,
    /// The peer sent RST.
    #[error("connection reset by the peer")]
    Reset,
    /// The peer stayed silent.
    #[error("connection timed out")]
    TimedOut,
}

/// A connection's figures. Sizes are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Info {
    /// The TCP state.
    pub state: State,
    /// The smoothed round-trip time, or zero before the first sample.
    pub srtt: Duration,
    /// The congestion window.
    pub cwnd: u64,
    /// The window that the peer offers.
    pub send_window: u64,
    /// The window that we offer.
    pub receive_window: u64,
    /// The payload of a full segment.
    pub mss: usize,
    /// Stream bytes sent, each counted once.
    pub bytes_sent: u64,
    /// Stream bytes that the peer has acknowledged.
    pub bytes_acknowledged: u64,
    /// Stream bytes that have arrived in order.
    pub bytes_received: u64,
    /// What stalled and out-of-order data takes of the budget.
    pub bytes_held: usize,
    /// Segments sent again, loss probes included.
    pub retransmissions: u64,
}
