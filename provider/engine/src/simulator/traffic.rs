//! A program's work on one queue pair: it posts its requests and receives, each in its own time, and
//! waits for their completions in its own style.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clock::Instant;
use fastrand::Rng;

use super::ledger::Ledger;
use super::mailbox::Mailbox;
use super::scenario::{Habits, Style};
use super::workload::Verb;
use crate::{
    Access, Arm, Binding, Capacity, Completed, Cq, Device, Event, Mr, Mw, Operation, Payload, Pd,
    Qp, QpInit, SendFlags, SendRequest, WorkId,
};

/// A poller's empty polls at each moment that is simulated, which stand for those in between.
const POLLS: usize = 8;

pub(super) type Ledgers = [Rc<RefCell<Ledger>>; 2];

/// A queue pair with its own completion queue.
pub(super) struct Pair {
    pub(super) qp: Qp,
    cq: Cq,
    completions: Arc<Mailbox<Event>>,
    pub(super) failures: Arc<Mailbox<Event>>,
}

impl Pair {
    pub(super) fn new(device: &Device, pd: &Pd, sends: usize, receives: usize) -> Self {
        let (completions, failures) = (Mailbox::new(), Mailbox::new());
        let cq = Cq::new(device, sends + receives, completions.clone()).unwrap();
        let init = QpInit {
            send_cq: cq.clone(),
            receive_cq: cq.clone(),
            srq: None,
            capacity: Capacity { sends, receives, send_sges: 2, receive_sges: 2, inline: 0 },
            signal_all: false,
            observer: failures.clone(),
        };
        Self { qp: Qp::new(pd, init).unwrap(), cq, completions, failures }
    }

    pub(super) fn destroy(&self) {
        self.qp.destroy().and_then(|()| self.cq.destroy()).unwrap();
        self.completions.close();
        self.failures.close();
    }
}

/// What a program is doing between two of its actions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Doing {
    Polling {
        until: Instant,
    },
    Sleeping,
    Spinning,
    /// It waits for no completion.
    Nothing,
}

pub(super) struct Traffic {
    pub(super) pair: Pair,
    /// Our requests, and the peer's.
    ledgers: Ledgers,
    regions: [Mr; 2],
    windows: Vec<Mw>,
    habits: Habits,
    pub(super) doing: Doing,
    /// Both are `None` until it starts. `receive_at` is `None` too once it posts no more receives.
    post_at: Option<Instant>,
    receive_at: Option<Instant>,
    /// When each of its requests was seen to complete.
    pub(super) completed_at: Vec<Instant>,
}

/// Most work comes in bursts, with no pause.
fn pause(longest: Duration, rng: &mut Rng) -> Duration {
    if rng.u8(..3) == 0 { longest.mul_f32(rng.f32()) } else { Duration::ZERO }
}

impl Traffic {
    pub(super) fn new(device: &Device, pd: &Pd, habits: Habits, ledgers: Ledgers) -> Self {
        let [mut ours, mut theirs] = ledgers.each_ref().map(|ledger| ledger.borrow_mut());
        let regions = [ours.local.register(pd), theirs.remote.register(pd)];
        (ours.local_key, theirs.remote_key) = (regions[0].key(), regions[1].key());
        let mut windows = Vec::new();
        for index in 0..theirs.requests.len() {
            if theirs.requests[index].verb == (Verb::Send { invalidates: true }) {
                theirs.windows[index] = Some(windows.push_mut(pd.allocate_window().unwrap()).key());
            }
        }
        let pair = Pair::new(device, pd, habits.depth + windows.len(), theirs.receivers.len());
        drop((ours, theirs));
        let (doing, completed_at) = (Doing::Nothing, Vec::new());
        Self {
            pair,
            ledgers,
            regions,
            windows,
            habits,
            doing,
            post_at: None,
            receive_at: None,
            completed_at,
        }
    }

    pub(super) fn start_posting(&mut self, rng: &mut Rng, now: Instant) {
        self.post_at.get_or_insert_with(|| now + pause(self.habits.posting, rng));
    }

    /// The connection is established.
    pub(super) fn start(&mut self, rng: &mut Rng, now: Instant) {
        let (region, access) = (self.regions[1].key(), Access::REMOTE_READ);
        let bind = |window: &Mw| SendRequest {
            id: WorkId(0),
            operation: Operation::Bind(Binding {
                window: window.key(),
                region,
                address: 0,
                length: 8,
                access,
            }),
            payload: Payload::Registered(&[]),
            flags: SendFlags::empty(),
        };
        let binds = self
            .pair
            .qp
            .post_send(|queue| self.windows.iter().try_for_each(|it| queue.push(&bind(it))));
        binds.flatten().unwrap();
        self.start_posting(rng, now);
        self.receive_at = Some(now + self.habits.receiving.mul_f32(rng.f32()));
    }

    pub(super) fn stop_receiving(&mut self) {
        self.receive_at = None;
    }

    fn next_post(&self) -> Option<Instant> {
        let ours = self.ledgers[0].borrow();
        let room = ours.posted - ours.completions.len() < self.habits.depth;
        self.post_at.filter(|_| room && ours.posted < ours.requests.len())
    }

    fn next_receive(&self) -> Option<Instant> {
        let theirs = self.ledgers[1].borrow();
        self.receive_at.filter(|_| theirs.receives_posted < theirs.receivers.len())
    }

    /// When it next does something of its own accord.
    pub(super) fn next_action(&self) -> Option<Instant> {
        let gives_up = if let Doing::Polling { until } = self.doing { Some(until) } else { None };
        [self.next_post(), self.next_receive(), gives_up].into_iter().flatten().min()
    }

    pub(super) fn has_news(&self) -> bool {
        self.pair.completions.has_mail()
    }

    pub(super) fn act(&mut self, rng: &mut Rng, now: Instant) {
        if self.post_at.is_none() {
            return;
        }
        let mut active = self.reap(now);
        while self.next_receive().is_some_and(|at| at <= now) {
            let (id, sges) = self.ledgers[1].borrow_mut().next_receive();
            self.pair.qp.post_receive(id, &sges).unwrap();
            (self.receive_at, active) = (Some(now + pause(self.habits.receiving, rng)), true);
        }
        while self.next_post().is_some_and(|at| at <= now) {
            self.ledgers[0].borrow_mut().post_next(|request| {
                self.pair.qp.post_send(|queue| queue.push(request)).flatten().unwrap();
            });
            (self.post_at, active) = (Some(now + pause(self.habits.posting, rng)), true);
        }
        if active && rng.f32() < self.habits.fickleness {
            self.habits.style = Style::draw(rng);
        }
        self.wait(active, now);
    }

    /// Takes the completions that its event has announced, without finding the queue empty.
    fn reap(&mut self, now: Instant) -> bool {
        let announced = self.pair.completions.take().is_some();
        while self.pair.completions.take().is_some() {}
        announced && self.poll(now)
    }

    /// Starts to wait. The queue is always armed, which tells the simulator when to go on, but only
    /// a sleeper lets the engine know.
    fn wait(&mut self, active: bool, now: Instant) {
        let polls;
        (self.doing, polls) = match (self.habits.style, self.doing) {
            (Style::Poll(patience), _) if active => {
                (Doing::Polling { until: now + patience }, POLLS)
            }
            (_, Doing::Polling { until }) if !active && now < until => (self.doing, POLLS),
            (Style::Spin(polls), _) => (Doing::Spinning, if active { polls.into() } else { 0 }),
            _ => (Doing::Sleeping, 0),
        };
        let cq = &self.pair.cq;
        if self.doing == Doing::Sleeping { cq.arm(Arm::Any) } else { cq.arm_for_watcher(Arm::Any) }
            .unwrap();
        // An entry that came before the arming raises no event.
        if self.pair.cq.has_entries() {
            self.poll(now);
        }
        (0..polls).for_each(|_| _ = self.poll(now));
    }

    fn poll(&mut self, now: Instant) -> bool {
        let mut entries = Vec::new();
        self.pair.cq.poll(usize::MAX, |entry| entries.push(*entry)).unwrap();
        let [mut ours, mut theirs] = self.ledgers.each_ref().map(|ledger| ledger.borrow_mut());
        for entry in &entries {
            match entry.kind {
                Completed::Receive { .. } | Completed::ReceiveWrite { .. } => {
                    theirs.complete_receive(entry)
                }
                Completed::Bind => assert_eq!(entry.status, crate::Status::Flushed),
                _ => ours.complete_send(entry),
            }
        }
        self.completed_at.resize(ours.completions.len(), now);
        !entries.is_empty()
    }

    /// Takes the last completions of a queue pair that has failed or was never connected, and
    /// destroys everything.
    pub(super) fn finish(&mut self, now: Instant) {
        self.poll(now);
        let mut ours = self.ledgers[0].borrow_mut();
        let posted = ours.posted;
        ours.complete_silently(posted);
        self.pair.destroy();
        self.windows.iter().try_for_each(Mw::destroy).unwrap();
        self.regions.iter().try_for_each(Mr::deregister).unwrap();
        (self.post_at, self.receive_at, self.doing) = (None, None, Doing::Nothing);
    }
}
