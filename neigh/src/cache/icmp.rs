//! Redirects and path MTUs for our flows, which the kernel ignores for want of a socket.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use clock::Instant;

use super::Cache;
use super::peers::{Peer, PeerKey};
use super::resolve::next_hop_of;
use crate::flow::is_link_local;
use crate::kernel::{Hop, Kernel};
use crate::{Dst, Flow, FlowId, Mtu};

// The lifetimes are Linux's defaults.
const REDIRECT_LIFE: Duration = Duration::from_secs(300);
const MTU_LIFE: Duration = Duration::from_secs(600);
/// Every host takes datagrams of this size (RFC 791 §3.1).
const IPV4_FLOOR: Mtu = Mtu(576);
/// No link is smaller than these (RFC 791 §3.2, RFC 8200 §5), so a report of less is false.
const IPV4_MINIMUM: Mtu = Mtu(68);
const IPV6_MINIMUM: Mtu = Mtu(1280);

#[derive(Clone, Copy)]
pub(super) struct Redirect {
    /// The routing table's next hop. The redirect says nothing about any other.
    instead_of: Hop,
    gateway: IpAddr,
    expires: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct LearntMtu {
    /// The path that it was learnt on.
    through: Hop,
    mtu: Mtu,
    expires: Instant,
}

impl Peer {
    pub(super) fn redirected(&self, routed: Hop) -> Option<Hop> {
        let redirect = self.redirect.filter(|it| it.instead_of == routed)?;
        Some(Hop { address: redirect.gateway, ..routed })
    }

    pub(super) fn learnt_mtu(&self, hop: Hop) -> Option<Mtu> {
        self.mtu.filter(|it| it.through == hop).map(|it| it.mtu)
    }

    /// Forgets what is too old. Returns whether there was any.
    pub(super) fn expire(&mut self, now: Instant) -> bool {
        self.redirect.take_if(|it| it.expires <= now).is_some()
            | self.mtu.take_if(|it| it.expires <= now).is_some()
    }
}

impl<K: Kernel> Cache<K> {
    /// Takes in an ICMP redirect that `from` sent, and returns whether it is believed.
    ///
    /// The caller has checked that it quotes the flow's addresses, ports and sequence window, and
    /// for IPv6 that its hop limit is 255. It must come from the current gateway and name another
    /// host on that link, and `accept_redirects` must allow it. It then holds for five minutes,
    /// for each flow between the same addresses, unless the new gateway does not answer.
    pub fn redirect(&mut self, id: FlowId, from: IpAddr, gateway: IpAddr, now: Instant) -> bool {
        self.now = now;
        let Some(tracked) = self.flows.get(id) else { return false };
        let (flow, Some(dst), Some(route)) = (tracked.flow, tracked.path.dst(), tracked.routed())
        else {
            return false;
        };
        let Some(routed) = route.gateway else { return false };
        // A redirect amends the kernel's choice, on which a stand-in has no say.
        let believed = from == dst.next_hop
            && self.gateways.avoided(id).is_none()
            && from != flow.remote.ip()
            && gateway != from
            && self.may_be_gateway(&flow, &dst, gateway);
        if believed {
            let instead_of = Hop { interface: dst.interface, address: routed };
            let redirect = Redirect { instead_of, gateway, expires: now + REDIRECT_LIFE };
            self.amend_peer(&flow, |peer| peer.redirect = Some(redirect));
        }
        believed
    }

    fn may_be_gateway(&mut self, flow: &Flow, dst: &Dst, gateway: IpAddr) -> bool {
        let remote = flow.remote.ip();
        let Some(interface) = self.host.interfaces.get(&dst.interface) else { return false };
        if gateway.is_ipv4() != remote.is_ipv4()
            || self.host.homes(gateway, Some(dst.interface)).next().is_some()
            || !self.kernel.accepts_redirects(interface, remote)
        {
            return false;
        }
        if gateway.is_ipv6() {
            // RFC 4861 §8.1: a router goes by its link-local address.
            return gateway == remote || is_link_local(gateway);
        }
        // RFC 1122 §3.2.2.2: the new gateway shares the link with the old.
        let route = self.route(&Flow { remote: SocketAddr::new(gateway, 0), ..*flow });
        route.is_ok_and(|it| it.interface == dst.interface && it.gateway.is_none())
    }

    /// Takes in an ICMP "fragmentation needed" or "packet too big", and returns whether it lowers
    /// the MTU.
    ///
    /// The caller has checked that it quotes the flow's addresses, ports and sequence window. It
    /// holds for ten minutes, for each flow between the same addresses through the same next hop.
    /// An IPv4 path is never taken to be narrower than 576 bytes.
    pub fn too_big(&mut self, id: FlowId, mtu: Mtu, now: Instant) -> bool {
        self.now = now;
        let Some(tracked) = self.flows.get(id) else { return false };
        let sending_by = self.gateways.trying(id).or(tracked.path.dst());
        let (flow, Some(dst)) = (tracked.flow, sending_by) else { return false };
        let mtu = match flow.remote {
            SocketAddr::V4(_) if mtu >= IPV4_MINIMUM => mtu.max(IPV4_FLOOR),
            SocketAddr::V6(_) if mtu >= IPV6_MINIMUM => mtu,
            _ => return false,
        };
        let through = next_hop_of(&dst);
        // An earlier report may not have reached the dst yet.
        let learnt =
            self.peers.table.get(&PeerKey::of(&flow)).and_then(|it| it.learnt_mtu(through));
        let lower = !dst.local && mtu < dst.mtu && learnt.is_none_or(|learnt| mtu < learnt);
        if lower {
            let learnt = LearntMtu { through, mtu, expires: now + MTU_LIFE };
            self.amend_peer(&flow, |peer| peer.mtu = Some(learnt));
        }
        lower
    }

    /// Changes what is known of a flow's peer, and has all of that peer's flows rebuilt.
    pub(super) fn amend_peer(&mut self, flow: &Flow, change: impl FnOnce(&mut Peer)) {
        if let Some(peer) = self.peers.table.get_mut(&PeerKey::of(flow)) {
            change(peer);
            peer.flows.iter().for_each(|id| self.flows.enqueue(*id));
        }
    }
}
