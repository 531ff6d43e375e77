//! A session in the real world: under a lock, on a path, with a timer, a queue pair and an owner.

mod inbox;
mod lifecycle;
mod pacing;
mod path;
mod status;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use clock::Instant;
use inbox::Inbox;
pub(super) use lifecycle::Stage;
use neigh::{Dst, FlowId};
pub(super) use pacing::ACK_DELAY;
use pacing::Pacing;
use path::Route;
use tcp_offload::{Segment, Tuple};

use super::ports::PortId;
use super::{Alarm, Lane, Network, Poller, Timer};
use crate::memory::Borrower;
use crate::queues::{Attachment, Host, Posting, Queues};
use crate::session::Session;
use crate::sync::Mutex;
use crate::{CmObserver, Endpoints, process};

pub(crate) struct Link {
    network: &'static Network,
    this: Weak<Self>,
    pub(super) tuple: Tuple,
    endpoints: Endpoints,
    /// Those of its completion queues, once it is connected.
    pollers: OnceLock<[Arc<Poller>; 2]>,
    /// It waits in a lane for its turn.
    queued: AtomicBool,
    inbox: Inbox,
    state: Mutex<State>,
}

struct State {
    session: Session,
    stage: Stage,
    attachment: Option<Attachment>,
    observer: Option<Arc<dyn CmObserver>>,
    /// Given back when TCP has finished.
    holdings: Option<Holdings>,
    route: Route,
    pacing: Pacing,
    timer: Option<Timer>,
}

/// What a link holds of the control plane.
#[derive(Clone, Copy)]
pub(super) struct Holdings {
    pub(super) flow: FlowId,
    pub(super) port: PortId,
}

/// What a link starts with.
pub(super) struct Start {
    pub(super) session: Session,
    pub(super) stage: Stage,
    pub(super) endpoints: Endpoints,
    pub(super) holdings: Holdings,
    pub(super) dst: Dst,
    pub(super) owner: Option<(Arc<Queues>, Arc<dyn CmObserver>)>,
}

impl Link {
    pub(super) fn new(network: &'static Network, start: Start) -> Arc<Self> {
        let Start { session, stage, endpoints, holdings, dst, owner } = start;
        let (queues, observer) = owner.unzip();
        let tuple = session.tcp.tuple();
        let state = Mutex::new(State {
            session,
            stage,
            attachment: queues.map(Attachment::new),
            observer,
            holdings: Some(holdings),
            route: Route::new(dst),
            pacing: Pacing::default(),
            timer: None,
        });
        Arc::new_cyclic(|this| Self {
            network,
            this: this.clone(),
            tuple,
            endpoints,
            pollers: OnceLock::new(),
            queued: AtomicBool::new(false),
            inbox: Inbox::default(),
            state,
        })
    }

    /// Between threads that poll, the holder soon lets go, and falling asleep takes longer. The
    /// background thread often shares its core with the other party, so nobody spins with it.
    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        const SPIN: Duration = Duration::from_micros(20);
        self.state.try_lock().unwrap_or_else(|| {
            let spins = self.network.handover.is_parked() && !process::is_our_thread();
            self.state.lock_after_spinning(if spins { SPIN } else { Duration::ZERO })
        })
    }

    pub(crate) fn endpoints(&self) -> Endpoints {
        self.endpoints
    }

    #[inline]
    pub(super) fn pollers(&self) -> Option<&[Arc<Poller>; 2]> {
        self.pollers.get()
    }

    pub(crate) fn has_queue_pair(&self) -> bool {
        self.lock().attachment.is_some()
    }

    pub(crate) fn read_depths(&self) -> (u8, u8) {
        let state = self.lock();
        state.session.agreement().map_or((0, 0), |terms| (terms.ird as u8, terms.ord as u8))
    }

    #[inline]
    fn parts<'a>(&'a self, state: &'a mut State) -> (&'a mut Session, Host<'a>) {
        (&mut state.session, Host::new(self.network.device, state.attachment.as_mut(), &self.this))
    }

    fn recall_loans(&self, state: &mut State) {
        let (session, host) = self.parts(state);
        session.recall(&host);
    }

    /// Changes the session, and sees the consequences through.
    fn act(&self, now: Instant, change: impl FnOnce(&mut Session, &mut Host<'_>)) {
        self.act_on(self.lock(), now, change);
    }

    fn act_on(
        &self,
        mut state: MutexGuard<'_, State>,
        now: Instant,
        change: impl FnOnce(&mut Session, &mut Host<'_>),
    ) {
        {
            let (session, mut host) = self.parts(&mut state);
            change(session, &mut host);
        }
        self.settle(state, now);
    }

    /// Has `fill` queue requests on the stream, if there is one, and sets them going.
    #[inline]
    pub(crate) fn post<T>(&self, fill: impl FnOnce(Option<Posting<'_>>) -> T) -> T {
        let mut guard = self.lock();
        let state = &mut *guard;
        let Some((stream, attachment)) = state.session.stream().zip(state.attachment.as_mut())
        else {
            // A segment may have ended the stream a moment ago, and the queue pair not know yet.
            self.settle(guard, Instant::now());
            return fill(None);
        };
        let (earlier, mut signalled) = (stream.outstanding(), false);
        let outcome = fill(Some(Posting { stream, attachment, signalled: &mut signalled }));
        if !self.holds_back(state, earlier, signalled) {
            let _visit = self.network.handover.visit(Lane::ours());
            self.settle(guard, Instant::now());
        }
        outcome
    }

    /// Takes in a segment. The caller ends each batch of them with [`answer`](Self::answer).
    #[inline]
    pub(super) fn handle_segment(&self, segment: &Segment, now: Instant) {
        let mut state = self.lock();
        self.read_inbox(&mut state, usize::MAX, now);
        self.take_segment(&mut state, segment, now);
    }

    #[inline]
    fn take_segment(&self, state: &mut State, segment: &Segment, now: Instant) {
        if !segment.payload.is_empty() {
            state.pacing.data_arrived(now);
        }
        let (session, mut host) = self.parts(state);
        session.handle_segment(segment, &mut host, now);
    }

    /// Sends whatever is due.
    pub(super) fn flush(&self, now: Instant) {
        self.settle(self.lock(), now);
    }

    /// A receive was posted for the message that waits.
    pub(crate) fn resume(&self) {
        let now = Instant::now();
        self.act(now, |session, host| session.resume(host, now));
    }

    /// Brings everything in line with the session: its reports, its frames and its timer. Says
    /// whether it left frames to send in the link's next turn.
    fn settle(&self, mut state: MutexGuard<'_, State>, now: Instant) -> bool {
        self.handle_reports(&mut state, now);
        let mut more = self.transmit(&mut state, now);
        if self.handle_reports(&mut state, now) {
            more = self.transmit(&mut state, now);
        }
        self.set_timer(&mut state);

        let suspicious = state.session.tcp.take_suspicion();
        if state.session.is_over() {
            self.retire(state, now);
        } else if let Some(Holdings { flow, .. }) = state.holdings.filter(|_| suspicious) {
            drop(state);
            self.network.control().tracker.suspect(flow, now);
        }
        more
    }

    /// Deadlines mostly move later, and then the timer is left to ring early and be set again.
    #[inline]
    fn set_timer(&self, state: &mut State) {
        if let Some(deadline) = state.session.poll_timeout()
            && state.timer.is_none_or(|timer| deadline < timer.at)
        {
            state.timer.inspect(|&timer| self.network.cancel_timer(timer));
            state.timer = Some(self.network.set_timer(deadline, self.this.clone()));
        }
    }

    /// Gives back the port and the path, and after TIME-WAIT the tuple.
    #[cold]
    fn retire(&self, mut state: MutexGuard<'_, State>, now: Instant) {
        let holdings = state.holdings.take();
        let time_wait = state.session.tcp.state() == tcp_offload::State::TimeWait;
        if let Some(timer) = state.timer.take_if(|_| !time_wait) {
            self.network.cancel_timer(timer);
        }
        drop(state);
        if !time_wait {
            self.network.links.remove(self);
        }
        if let Some(holdings) = holdings {
            self.network.control().release(holdings, time_wait, now);
        }
    }

    /// Whether a new connection may take the tuple: ours, or the peer's that `syn` opens.
    pub(super) fn gives_way(&self, syn: Option<&Segment>) -> bool {
        let session = &self.lock().session;
        let closed = session.tcp.state() == tcp_offload::State::Closed;
        session.is_over() && (closed || syn.is_none_or(|syn| session.tcp.accepts_new_syn(syn)))
    }
}

impl Alarm for Link {
    fn ring(&self, now: Instant) {
        let mut state = self.lock();
        if let Some(timer) = state.timer.take() {
            self.network.cancel_timer(timer);
        }
        // Their ACKs may make the timeout needless.
        self.read_inbox(&mut state, usize::MAX, now);
        state.pacing.timed_out = state.session.tcp.poll_timeout().is_some_and(|at| at <= now);
        self.act_on(state, now, |session, host| session.handle_timeout(host, now));
    }
}

impl Borrower for Link {
    fn recall(&self) {
        self.recall_loans(&mut self.lock());
    }
}

impl std::fmt::Display for Link {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} <-> {}", self.tuple.local, self.tuple.remote)
    }
}
