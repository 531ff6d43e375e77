//! What the cache tells its user.

use std::fmt;

use crate::{FlowId, Path};

/// Something that the user must act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A flow's path differs, or has had a gap, so what is in flight should be resent.
    /// Changes that pile up between two polls are merged into the last.
    Changed {
        /// The flow.
        flow: FlowId,
        /// Its path now.
        path: Path,
        /// What happened.
        cause: Cause,
    },
    /// A flow's local address has been off the host for ten seconds. The flow stays tracked.
    SourceGone(FlowId),
    /// The set of bond and bridge members differs.
    Interfaces,
}

/// What made a path change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The flow has its first dst.
    Resolved,
    /// The path broke; its [`Reason`](crate::Reason) says how.
    Lost,
    /// The path is back, or its carrier or its next hop was away for a moment.
    Restored,
    /// Routing gives another interface or next hop.
    Route,
    /// The gateway named a better one.
    Redirect,
    /// The next hop has another MAC.
    NeighbourMac,
    /// Our interface has another MAC.
    OwnMac,
    /// The interface, the route or the path has another MTU.
    Mtu,
    /// A bond under the interface took another member. The dst is as before.
    Failover,
    /// The local address moved to another interface. The dst may be as before.
    AddressMoved,
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Resolved => "the next hop was resolved",
            Self::Lost => "the path was lost",
            Self::Restored => "the path came back",
            Self::Route => "the route changed",
            Self::Redirect => "the gateway sent a redirect",
            Self::NeighbourMac => "the next hop's MAC changed",
            Self::OwnMac => "our MAC changed",
            Self::Mtu => "the MTU changed",
            Self::Failover => "the bond failed over",
            Self::AddressMoved => "our address moved to another interface",
        })
    }
}
