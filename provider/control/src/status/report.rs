//! What a process says about itself. The field names are those of `uwarp status --json`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::Objects;
use crate::Transport;

/// One process's listeners, connections and objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The process's id.
    pub pid: u32,
    /// Its listening ids.
    pub listeners: Vec<Listener>,
    /// Its connections, in any state.
    pub connections: Vec<Connection>,
    /// Its verbs objects. An older uwarp does not report them.
    pub objects: Option<Objects>,
    /// Its totals, likewise.
    pub counters: Option<Counters>,
    /// The list of faults that it injects, if there are any.
    pub faults: Option<String>,
    /// It runs under `UWARP_STRICT`.
    #[serde(default)]
    pub strict: bool,
}

/// Totals since the process's network started, with the objects that have gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// Send queue requests that succeeded, signalled or not.
    pub messages_sent: u64,
    /// Receives that succeeded.
    pub messages_received: u64,
    /// Completions that failed, by the name of their status.
    pub errors: BTreeMap<String, u64>,
    /// How long messages have waited for a receive, summed over the connections.
    pub stalled_ms: u64,
    /// Frames that the receive ring had no room for.
    pub ring_drops: u64,
}

/// An id that takes connection requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    /// The bound address, which may be a wildcard.
    pub local: SocketAddr,
    /// How many requests may wait for the application.
    pub backlog: u32,
    /// How many are waiting.
    pub pending: u32,
}

/// One iWARP stream and the TCP connection under it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    /// Our end.
    pub local: SocketAddr,
    /// The peer's end.
    pub remote: SocketAddr,
    /// The number of the QP, once one is attached.
    pub qp_num: Option<u32>,
    /// Its state as the verbs name it, such as `RTS`.
    pub qp_state: Option<String>,
    /// Whose TCP carries it.
    #[serde(default)]
    pub transport: Transport,
    /// Why that is the kernel's, in words.
    pub transport_reason: Option<String>,
    /// The TCP state as RFC 9293 names it, such as `ESTABLISHED`.
    pub tcp_state: String,
    /// What MPA negotiated, once it has.
    pub mpa: Option<Mpa>,
    /// Where frames go, unless there is no path at present or the kernel routes them.
    pub path: Option<Path>,
    /// The smoothed round-trip time in microseconds, once measured.
    pub rtt_us: Option<u64>,
    /// The congestion window in bytes.
    pub congestion_window: u64,
    /// The window that the peer offers, in bytes.
    pub send_window: u64,
    /// The window that we offer, in bytes.
    pub receive_window: u64,
    /// TCP payload sent, without retransmissions.
    pub bytes_sent: u64,
    /// TCP payload received in order.
    pub bytes_received: u64,
    /// Segments sent again.
    pub retransmissions: u64,
    /// How often the dst has changed.
    pub dst_changes: u64,
    /// The latest of those changes.
    pub last_dst_change: Option<DstChange>,
    /// How long the peer's next message has been waiting for a receive, if it is.
    pub stalled_for_ms: Option<u64>,
}

/// The outcome of the MPA handshake.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mpa {
    /// 1 for RFC 5044, 2 for RFC 6581.
    pub revision: u8,
    /// FPDUs carry a CRC.
    pub crc: bool,
    /// We insert markers.
    pub markers_out: bool,
    /// The peer inserts markers.
    pub markers_in: bool,
    /// Either end may send first.
    pub peer_to_peer: bool,
    /// An FPDU may span segments.
    pub large_fpdus: bool,
    /// How many of the peer's Reads we serve at once.
    pub ird: u32,
    /// How many Reads we issue at once.
    pub ord: u32,
}

impl fmt::Display for Mpa {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = [
            (self.crc, "crc, "),
            (!self.crc, "no crc, "),
            (self.markers_out, "markers out, "),
            (self.markers_in, "markers in, "),
            (self.peer_to_peer, "peer-to-peer, "),
            (self.large_fpdus, "large fpdus, "),
        ];
        let options: String = options.iter().filter(|(on, _)| *on).map(|(_, name)| *name).collect();
        write!(out, "revision {}, {options}ird {}, ord {}", self.revision, self.ird, self.ord)
    }
}

/// The dst that a connection holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Path {
    /// The outgoing interface's name.
    pub interface: String,
    /// The gateway, or the peer when it is on the link.
    pub next_hop: IpAddr,
    /// Our MAC, as colon-separated hex.
    pub source_mac: String,
    /// The next hop's MAC, likewise.
    pub next_hop_mac: String,
    /// The path MTU.
    pub mtu: u32,
}

/// A past change of dst.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DstChange {
    /// Why it changed, in words.
    pub cause: String,
    /// How many milliseconds ago.
    pub age_ms: u64,
}
