//! The gateways that the host's tables offer one flow.

use super::neighbours::Liveness;
use crate::Route;
use crate::kernel::{Alternative, Hop};

/// Each gateway once: the kernel's choice, and then the others from best to worst.
pub(super) struct Offer(Vec<(Hop, Alternative)>);

/// A route's gateway, if it has one.
pub(super) fn gateway_of(route: &Route) -> Option<Hop> {
    Some(Hop { interface: route.interface, address: route.gateway? })
}

impl Offer {
    pub(super) fn new(routed: Route, alternatives: &[Alternative]) -> Self {
        let listed = alternatives.iter().find(|it| gateway_of(&it.route) == gateway_of(&routed));
        let metric = listed.or(alternatives.first()).map_or(0, |it| it.metric);
        let mut offer = Self(Vec::new());
        for alternative in [&Alternative { route: routed, metric }].into_iter().chain(alternatives)
        {
            let hop = gateway_of(&alternative.route).filter(|hop| offer.route_by(*hop).is_none());
            offer.0.extend(hop.map(|hop| (hop, *alternative)));
        }
        offer
    }

    pub(super) fn gateways(&self) -> impl ExactSizeIterator<Item = Hop> {
        self.0.iter().map(|(hop, _)| *hop)
    }

    pub(super) fn route_by(&self, gateway: Hop) -> Option<Route> {
        self.0.iter().find(|(hop, _)| *hop == gateway).map(|(_, it)| it.route)
    }

    /// Each gateway's liveness. Like the kernel, we take a higher metric only for want of answers,
    /// so a gateway does not count as alive while one with a lower metric may be.
    pub(super) fn states(&self, liveness: impl Fn(Hop) -> Liveness) -> Vec<(Hop, Liveness)> {
        let living = self.0.iter().filter(|(hop, _)| liveness(*hop) != Liveness::Dead);
        let lowest = living.map(|(_, it)| it.metric).min();
        let state = |hop, metric| match liveness(hop) {
            Liveness::Alive if Some(metric) > lowest => Liveness::Unknown,
            state => state,
        };
        self.0.iter().map(|(hop, it)| (*hop, state(*hop, it.metric))).collect()
    }
}
