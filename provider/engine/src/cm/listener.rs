//! A listening id's connection requests, from their arrival until the application has read them.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use clock::Instant;
use neigh::{Cause, Flow, FlowId, Path};

use super::{CmEvent, CmObserver};
use crate::net::{Follower, Link, Network};
use crate::sync::Mutex;

/// The backlog that 0 asks for, and the largest, as in the kernel.
const LARGEST_BACKLOG: usize = 1024;
/// Requests that may wait beyond the backlog.
const MOST_WAITING: usize = 16384;

pub(crate) struct Listener {
    address: SocketAddr,
    pub(crate) tos: u8,
    backlog: usize,
    state: Mutex<State>,
}

struct State {
    /// Gone once the id is destroyed.
    observer: Option<Arc<dyn CmObserver>>,
    /// Requests offered that the application has not read.
    unread: usize,
    /// Requests beyond the backlog. They wait and are not refused, since RDMA clients do not retry.
    waiting: VecDeque<Weak<Link>>,
    /// A flow from the bound address to itself.
    watch: Option<(&'static Network, FlowId)>,
}

/// What became of a request.
pub(crate) enum Offered {
    Taken(Arc<dyn CmObserver>),
    Waiting,
    Refused,
}

impl Listener {
    pub(super) fn new(
        address: SocketAddr,
        tos: u8,
        backlog: usize,
        observer: Arc<dyn CmObserver>,
    ) -> Self {
        let backlog = if backlog == 0 { LARGEST_BACKLOG } else { backlog.min(LARGEST_BACKLOG) };
        let state =
            State { observer: Some(observer), unread: 0, waiting: VecDeque::new(), watch: None };
        Self { address, tos, backlog, state: Mutex::new(state) }
    }

    /// Has the bound address announced when it moves, so that new peers find it, and reported when
    /// it leaves.
    pub(super) fn watch_address(self: &Arc<Self>, network: &'static Network) {
        let address = self.address.ip().to_canonical();
        if address.is_unspecified() {
            return;
        }
        let flow = Flow { local: Some(address), ..Flow::to(self.address) };
        let mut control = network.control();
        let (tracked, _) = control.track(flow, Instant::now());
        control.follow(tracked, Arc::<Self>::downgrade(self));
        drop(control);
        self.state.lock().watch = Some((network, tracked));
    }

    /// Has `offer` put the request of `link` to the application, if the backlog allows.
    pub(crate) fn offer(
        &self,
        link: &Weak<Link>,
        offer: impl FnOnce(&dyn CmObserver) -> Option<Arc<dyn CmObserver>>,
    ) -> Offered {
        let mut state = self.state.lock();
        let Some(observer) = &state.observer else { return Offered::Refused };
        if state.unread >= self.backlog {
            // Connections that gave up must not pile up behind an application that never reads.
            if state.waiting.len() == state.waiting.capacity() {
                state.waiting.retain(|link| link.strong_count() > 0);
            }
            if state.waiting.len() >= MOST_WAITING {
                return Offered::Refused;
            }
            state.waiting.push_back(link.clone());
            return Offered::Waiting;
        }
        let Some(child) = offer(&**observer) else { return Offered::Refused };
        state.unread += 1;
        Offered::Taken(child)
    }

    /// The application has read a request, which makes room for the next.
    pub(super) fn read_one(&self) {
        let mut state = self.state.lock();
        state.unread -= 1;
        while state.unread < self.backlog
            && let Some(next) = state.waiting.pop_front()
        {
            drop(state);
            next.upgrade().inspect(|link| link.offer_again());
            state = self.state.lock();
        }
    }

    /// Refuses the requests that wait, and all later ones.
    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.observer = None;
        let waiting = std::mem::take(&mut state.waiting);
        let watch = state.watch.take();
        drop(state);
        if let Some((network, tracked)) = watch {
            network.control().untrack(tracked);
        }
        waiting.iter().filter_map(Weak::upgrade).for_each(|link| link.offer_again());
    }

    pub(crate) fn report(&self) -> control::status::Listener {
        let state = self.state.lock();
        let pending = (state.unread + state.waiting.len()) as u32;
        control::status::Listener { local: self.address, backlog: self.backlog as u32, pending }
    }
}

impl Follower for Listener {
    fn path_changed(&self, _: Path, _: Cause, _: Instant) {}

    fn source_gone(&self) {
        log::warn!("the listener's address {} has left this host", self.address.ip());
        if let Some(observer) = &self.state.lock().observer {
            observer.notify(CmEvent::AddressChanged);
        }
    }
}
