//! What a transport tells the cache about a flow, and the trials that the cache asks of it.

use std::time::Duration;

use crate::{Dst, FlowId};

/// Whether a flow's frames arrive, which only its transport can know (RFC 1122 §3.3.1.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feedback {
    /// The next hop may have another MAC: see [`Cache::suspect`](crate::Cache::suspect).
    Suspect,
    /// An answer from the peer is overdue. Repeat this at each retransmission or probe.
    Stalled {
        /// The usual round trip, by which the cache allows for a slow path.
        round_trip: Duration,
    },
    /// The stall is over, or the peer has answered a frame that was sent in the latest [`Trial`].
    Confirmed,
}

/// Asks a transport to send by this dst, and to say in its [`Feedback`] whether the peer answers.
///
/// The flow's path is as before, and its user need not hear of this. A trial lasts until the next
/// one, or the next change of path. Only a flow that has given feedback is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trial {
    /// The flow.
    pub flow: FlowId,
    /// The dst to try.
    pub dst: Dst,
    /// It leads through another gateway. If not, it is the flow's own dst again.
    pub tentative: bool,
}
