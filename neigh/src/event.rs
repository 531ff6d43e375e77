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
    /// Routing gives another interface, next hop or [`Metrics`](crate::Metrics), or a gateway died
    /// or recovered. The [`Explanation`] says which.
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

/// A [`Cause`] in full, for people to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Explanation {
    /// The cause says it all.
    Plain(Cause),
    /// The gateway ignores probes or its link is down, so the flow took another.
    GatewaySilent,
    /// The peer answers through another gateway, and not through the old one.
    GatewayNotForwarding,
    /// The gateway that the kernel names has been healthy for a while, so the flow went back.
    GatewayRecovered,
    /// The path is the same, but has other [`Metrics`](crate::Metrics).
    Metrics,
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Plain(cause) => return cause.fmt(out),
            Self::GatewaySilent => "the gateway stopped answering",
            Self::GatewayNotForwarding => "the gateway stopped forwarding",
            Self::GatewayRecovered => "the preferred gateway recovered",
            Self::Metrics => "the path's metrics changed",
        })
    }
}
