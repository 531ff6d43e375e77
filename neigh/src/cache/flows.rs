//! The tracked flows, which of them need a new look, and which have news for the user.

use std::collections::VecDeque;
use std::sync::Arc;

use slab::Slab;

use crate::kernel::Hop;
use crate::{Cause, Dst, Event, Explanation, Flow, FlowId, IfIndex, Metrics, Path, Reason, Route};

/// A flow's route and that route's own metrics.
pub(super) type Answer = Result<(Route, Arc<Metrics>), Reason>;

pub(super) struct Tracked {
    serial: u64,
    pub(super) flow: Flow,
    /// The kernel's answer, or `None` if it has to be asked.
    pub(super) route: Option<Answer>,
    /// The neighbour that counts this flow among its users.
    pub(super) hop: Option<Hop>,
    pub(super) path: Path,
    pub(super) metrics: Arc<Metrics>,
    /// The latest dst, which outlasts a broken path.
    last: Option<Dst>,
    /// A reason to report a change even if the dst turns out the same.
    gap: Option<Cause>,
    /// What the cause of its latest change leaves unsaid.
    pub(super) why: Option<Explanation>,
    /// Its next hop is checked often.
    pub(super) monitored: bool,
    queued: bool,
    unreported: Option<Cause>,
}

impl Tracked {
    /// The kernel's route, if it is known to have one.
    pub(super) fn routed(&self) -> Option<Route> {
        self.route.as_ref()?.as_ref().ok().map(|&(route, _)| route)
    }

    /// Moves to `path`, and says why if the user should hear of it.
    pub(super) fn update(&mut self, path: Path, redirected: bool) -> Option<Cause> {
        let old = std::mem::replace(&mut self.path, path);
        let rerouted = if redirected { Cause::Redirect } else { Cause::Route };
        let dst = match path {
            Path::Ready(dst) => dst,
            _ if path == old => return None,
            Path::Broken(_) => return Some(Cause::Lost),
            Path::Resolving { .. } => return Some(self.gap.unwrap_or(rerouted)),
        };
        let gap = self.gap.take();
        let Some(last) = self.last.replace(dst) else { return Some(Cause::Resolved) };
        if gap == Some(Cause::AddressMoved) {
            gap
        } else if (last.interface, last.next_hop) != (dst.interface, dst.next_hop) {
            Some(rerouted)
        } else if last.source_mac != dst.source_mac {
            Some(Cause::OwnMac)
        } else if last.next_hop_mac != dst.next_hop_mac {
            Some(Cause::NeighbourMac)
        } else if last.mtu != dst.mtu {
            Some(Cause::Mtu)
        } else if path != old {
            Some(Cause::Restored)
        } else {
            gap
        }
    }
}

#[derive(Default)]
pub(super) struct Flows {
    table: Slab<Tracked>,
    serial: u64,
    queue: VecDeque<FlowId>,
    unreported: VecDeque<FlowId>,
}

impl Flows {
    pub(super) fn insert(&mut self, flow: Flow, metrics: Arc<Metrics>) -> FlowId {
        self.serial += 1;
        let slot = self.table.insert(Tracked {
            serial: self.serial,
            flow,
            route: None,
            hop: None,
            path: Path::Broken(Reason::Untracked),
            metrics,
            last: None,
            gap: None,
            why: None,
            monitored: false,
            queued: false,
            unreported: None,
        });
        FlowId { slot, serial: self.serial }
    }

    pub(super) fn remove(&mut self, id: FlowId) -> Option<Tracked> {
        self.get(id)?;
        self.table.try_remove(id.slot)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    pub(super) fn get(&self, id: FlowId) -> Option<&Tracked> {
        self.table.get(id.slot).filter(|tracked| tracked.serial == id.serial)
    }

    pub(super) fn get_mut(&mut self, id: FlowId) -> Option<&mut Tracked> {
        self.table.get_mut(id.slot).filter(|tracked| tracked.serial == id.serial)
    }

    /// Has the flow's path built anew.
    pub(super) fn enqueue(&mut self, id: FlowId) {
        if self.get_mut(id).is_some_and(|tracked| !std::mem::replace(&mut tracked.queued, true)) {
            self.queue.push_back(id);
        }
    }

    /// Has a change reported for the flow, because frames may have been lost.
    pub(super) fn interrupt(&mut self, id: FlowId, cause: Cause) {
        if let Some(tracked) = self.get_mut(id) {
            tracked.gap = Some(cause);
        }
        self.enqueue(id);
    }

    /// The flows that are sending by a dst that `matches`.
    pub(super) fn sending(&self, matches: impl Fn(Dst) -> bool) -> Vec<FlowId> {
        let found = self.table.iter().filter(|(_, it)| it.path.dst().is_some_and(&matches));
        found.map(|(slot, tracked)| FlowId { slot, serial: tracked.serial }).collect()
    }

    pub(super) fn any_sends_on(&self, interface: IfIndex) -> bool {
        self.table.iter().any(|(_, it)| it.path.dst().is_some_and(|dst| dst.interface == interface))
    }

    pub(super) fn has_queue(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn dequeue(&mut self) -> Option<FlowId> {
        let id = self.queue.pop_front()?;
        if let Some(tracked) = self.get_mut(id) {
            tracked.queued = false;
        }
        Some(id)
    }

    pub(super) fn report(&mut self, id: FlowId, cause: Cause) {
        if self.get_mut(id).is_some_and(|tracked| tracked.unreported.replace(cause).is_none()) {
            self.unreported.push_back(id);
        }
    }

    pub(super) fn has_news(&self) -> bool {
        !self.unreported.is_empty()
    }

    pub(super) fn poll_change(&mut self) -> Option<Event> {
        loop {
            let flow = self.unreported.pop_front()?;
            if let Some(tracked) = self.get_mut(flow)
                && let Some(cause) = tracked.unreported.take()
            {
                return Some(Event::Changed { flow, path: tracked.path, cause });
            }
        }
    }
}
