//! What the host asks of the TCP on a path: the route's metrics, the sysctls behind them, and the
//! interface's offload limits.

use std::time::Duration;

/// The part of a dst that says how to send, where [`Dst`](crate::Dst) says where to. Whatever is
/// `None` is left to the sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metrics {
    /// The TTL or hop limit: the route's `hoplimit`, `ip_default_ttl`, or IPv6's `hop_limit`.
    pub hop_limit: Option<u8>,
    /// When to use ECN: the route's `features ecn`, or `tcp_ecn`.
    pub ecn: Option<EcnPolicy>,
    /// The largest MSS to announce, in bytes: the route's `advmss`.
    pub advertised_mss: Option<u32>,
    /// The largest window to offer, in bytes: the route's `window`.
    pub receive_window: Option<u32>,
    /// The first congestion window, in segments: the route's `initcwnd`.
    pub initial_cwnd: Option<u32>,
    /// The largest congestion window, in segments: the route's `cwnd lock`.
    pub max_cwnd: Option<u32>,
    /// The shortest retransmission timeout: the route's `rto_min`.
    pub min_rto: Option<Duration>,
    /// The interface segments only frames of fewer bytes than this, headers included.
    pub gso_max_size: Option<u32>,
    /// The interface cuts a frame into at most so many segments.
    pub gso_max_segments: Option<u32>,
}

/// When a connection negotiates ECN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EcnPolicy {
    /// Never.
    Off,
    /// If the peer asks for it.
    Accept,
    /// It also asks.
    Request,
}

impl Metrics {
    /// Fills in from `defaults` what is not set here.
    pub(crate) fn or(self, defaults: Self) -> Self {
        Self {
            hop_limit: self.hop_limit.or(defaults.hop_limit),
            ecn: self.ecn.or(defaults.ecn),
            advertised_mss: self.advertised_mss.or(defaults.advertised_mss),
            receive_window: self.receive_window.or(defaults.receive_window),
            initial_cwnd: self.initial_cwnd.or(defaults.initial_cwnd),
            max_cwnd: self.max_cwnd.or(defaults.max_cwnd),
            min_rto: self.min_rto.or(defaults.min_rto),
            gso_max_size: self.gso_max_size.or(defaults.gso_max_size),
            gso_max_segments: self.gso_max_segments.or(defaults.gso_max_segments),
        }
    }
}
