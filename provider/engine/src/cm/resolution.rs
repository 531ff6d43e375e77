//! Waits for an id's next hop to answer, and keeps it fresh until the id connects.

use std::sync::{Arc, Weak};
use std::time::Duration;

use clock::Instant;
use neigh::{Cause, Flow, FlowId, Path, Reason};

use super::{CmEvent, CmObserver};
use crate::net::{Alarm, Follower, Network, Timer};
use crate::sync::Mutex;

pub(super) struct Resolution {
    network: &'static Network,
    pub(super) flow: Flow,
    pub(super) observer: Arc<dyn CmObserver>,
    tracked: FlowId,
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Has a timer unless the answer was known from the start.
    Waiting(Option<Timer>),
    Resolved,
    Failed,
}

impl Resolution {
    pub(super) fn start(
        network: &'static Network,
        flow: Flow,
        timeout: Duration,
        observer: Arc<dyn CmObserver>,
    ) -> Arc<Self> {
        let now = Instant::now();
        let mut control = network.control();
        let (tracked, path) = control.track(flow, now);
        let state = Mutex::new(State::Waiting(None));
        let resolution = Arc::new(Self { network, flow, observer, tracked, state });
        let this: Weak<Self> = Arc::downgrade(&resolution);
        let mut state = resolution.state.lock();
        resolution.judge(&mut state, path);
        if let State::Waiting(timer) = &mut *state {
            *timer = Some(network.set_timer(now + timeout, this.clone()));
        }
        drop(state);
        control.follow(tracked, this);
        resolution
    }

    pub(super) fn has_succeeded(&self) -> bool {
        *self.state.lock() == State::Resolved
    }

    pub(super) fn has_failed(&self) -> bool {
        *self.state.lock() == State::Failed
    }

    pub(super) fn stop(&self) {
        if let State::Waiting(Some(timer)) =
            std::mem::replace(&mut *self.state.lock(), State::Failed)
        {
            self.network.cancel_timer(timer);
        }
        self.network.control().untrack(self.tracked);
    }

    fn judge(&self, state: &mut State, path: Path) {
        match path {
            Path::Ready(_) => self.finish(state, None),
            // These may yet clear up within the caller's time.
            Path::Resolving { .. } | Path::Broken(Reason::NoAnswer | Reason::LinkDown) => {}
            Path::Broken(reason) => self.finish(state, Some(reason.errno())),
        }
    }

    fn finish(&self, state: &mut State, errno: Option<i32>) {
        let State::Waiting(timer) = *state else { return };
        timer.inspect(|&timer| self.network.cancel_timer(timer));
        let Some(errno) = errno else {
            *state = State::Resolved;
            return self.observer.notify(CmEvent::AddressResolved);
        };
        *state = State::Failed;
        log::warn!(
            "cannot resolve {}: {}",
            self.flow.remote,
            std::io::Error::from_raw_os_error(errno)
        );
        self.observer.notify(CmEvent::AddressError { errno });
    }
}

impl Follower for Resolution {
    fn path_changed(&self, path: Path, _: Cause, _: Instant) {
        self.judge(&mut self.state.lock(), path);
    }

    fn source_gone(&self) {
        let state = self.state.lock();
        if *state == State::Resolved {
            self.observer.notify(CmEvent::AddressChanged);
        }
    }
}

impl Alarm for Resolution {
    fn ring(&self, _: Instant) {
        self.finish(&mut self.state.lock(), Some(libc::ETIMEDOUT));
    }
}
