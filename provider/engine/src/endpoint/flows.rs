//! Who follows which flow, and the addresses and dst that a flow starts with.

use std::net::{SocketAddr, SocketAddrV6};

use control::Fallback;
use neigh::{Dst, FlowId, IfIndex, Mac, Path, Reason};

use super::kernel::Kernel;
use crate::error::Error;
use crate::ids::{ConnectionId, ListenerId, ResolutionId};
use crate::logger::explain;

/// Something that hears when a flow's path changes.
#[derive(Clone, Copy)]
pub(super) enum Subscriber {
    Connection(ConnectionId),
    Listener(ListenerId),
    Resolution(ResolutionId),
}

/// By [`FlowId::index`], since a change visits thousands in that order.
#[derive(Default)]
pub(super) struct Subscribers(Vec<Option<Subscriber>>);

impl Subscribers {
    pub(super) fn insert(&mut self, flow: FlowId, subscriber: Subscriber) {
        self.0.resize(self.0.len().max(flow.index() + 1), None);
        self.0[flow.index()] = Some(subscriber);
    }

    pub(super) fn remove(&mut self, flow: FlowId) {
        self.0.get_mut(flow.index()).and_then(Option::take);
    }

    pub(super) fn get(&self, flow: FlowId) -> Option<Subscriber> {
        *self.0.get(flow.index())?
    }
}

/// The dst to start with. While the next hop has yet to answer it has no MAC, so the first frame
/// goes nowhere, and is sent again when the answer comes.
pub(super) fn first_dst(kernel: &dyn Kernel, path: Path) -> Result<Dst, Reason> {
    match path {
        Path::Ready(dst) => Ok(dst),
        Path::Resolving { interface, source, next_hop } => {
            let known = kernel.interface(interface).ok_or(Reason::LinkDown)?;
            let (source_mac, next_hop_mac, mtu) = (known.mac, Mac::default(), known.mtu);
            Ok(Dst { interface, source, next_hop, source_mac, next_hop_mac, mtu, local: false })
        }
        Path::Broken(reason) => Err(reason),
    }
}

/// What to say of a kernel socket, if one can take a path that our own TCP refuses for `reason`.
pub(super) fn fallback_for(reason: Reason) -> Option<Fallback> {
    match reason {
        Reason::NotEthernet => Some(Fallback::Path),
        Reason::Ipsec => Some(Fallback::Ipsec),
        _ => None,
    }
}

pub(super) fn refusal(address: SocketAddr, reason: Reason) -> Error {
    if fallback_for(reason).is_some() {
        explain!("our own TCP cannot use {}, since {reason}: unset UWARP_TRANSPORT", address.ip());
    }
    log::warn!("cannot use {address}: {reason}");
    Error::os(reason.errno())
}

/// A link-local address with the interface that gives it meaning.
pub(super) fn scoped(address: SocketAddr, interface: IfIndex) -> SocketAddr {
    match address {
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() => {
            SocketAddrV6::new(*v6.ip(), v6.port(), 0, interface.0).into()
        }
        other => other,
    }
}

/// The peer's address, confined to a link if either address of the connection is link-local.
pub(super) fn scoped_peer(remote: SocketAddr, local: SocketAddr, interface: IfIndex) -> SocketAddr {
    match (scoped(remote, interface), local) {
        (SocketAddr::V6(mut remote), SocketAddr::V6(local)) if local.scope_id() != 0 => {
            remote.set_scope_id(local.scope_id());
            remote.into()
        }
        (remote, _) => remote,
    }
}
