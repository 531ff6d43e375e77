//! Rounds of progress: read the frames that wait, give connections their turns, and fire timers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use clock::Nanos;
use control::Settings;
use crossbeam::queue::SegQueue;
use crossbeam::utils::CachePadded;

use super::back_pressure::BackPressure;
use super::connection::{Data, Owner, SharedConnection};
use super::connections::Connections;
use super::control::{Acceptor, ControlPlane};
use super::data_path::Table;
use super::link::Link;
use super::progress::{Answer, BUSY_POLL, BusyPoll, Caller, PerThread, PingPong, WatcherPoll};
use super::queue_pair::QueuePair;
use super::queue_pairs::QueuePairs;
use super::receiver::{Arrival, Receiver};
use super::scheduler::{Platform, Scheduler};
use super::timeouts::Timeouts;
use crate::address::AddressVector;
use crate::connection::Profile;
use crate::endpoint::{Endpoint, Lease};
use crate::error::Result;
use crate::ids::{AtomicSlot, ListenerId, QpNumber, ThreadSlot};
use crate::logger::explain;
use crate::memory::Regions;
use crate::queues::Queues;
use crate::sync::{Mutex, RwLock};
use crate::transport::{FramePort, FrameReader, SocketEvent, SocketSet};

/// Connections served in a round, so that the port's ring does not overflow meanwhile.
const TURNS: usize = 16;
/// Idle polls in a row that try the caller's last kernel socket, which covers a LAN's round trip.
const SOCKET_TRIES: u32 = 64;
/// One poll in so many goes straight to the set of all kernel sockets.
const POLLS_PER_SOCKET_SET: u32 = 8;
/// A round ends after so many full bursts, so that its completions do not pile up.
const BURSTS: usize = 2;
/// Idle polls between two looks at the clock.
const POLLS_PER_CLOCK: u32 = 64;
/// Idle polls, some tens of microseconds' worth, before a caller yields its core.
const POLLS_PER_YIELD: u32 = 1024;
/// Polls before a caller that busy-polls for an event yields its core.
const BUSY_POLLS_PER_YIELD: u32 = 32;
/// Polls before a caller that busy-polls for any frame yields its core.
const WATCHER_POLLS_PER_YIELD: u32 = 128;
/// How long changes of path are passed on between two looks at the frames, which they cause.
const CHANGE_BATCH: Duration = Duration::from_micros(200);

/// What a network is made of, whether the host's or the simulator's.
pub(crate) struct Parts {
    pub(crate) platform: Arc<dyn Platform>,
    pub(crate) port: Arc<dyn FramePort>,
    pub(crate) reader: Box<dyn FrameReader>,
    pub(crate) sockets: Option<Arc<dyn SocketSet>>,
    pub(crate) endpoint: Endpoint,
    pub(crate) profile: Profile,
}

/// What a round of progress left undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remaining {
    Nothing,
    /// Only ACKs that wait for an answer to ride on.
    Acks,
    Work,
}

/// The device's side of the network.
pub(crate) struct Network {
    pub(crate) connections: Connections,
    pub(crate) queue_pairs: Arc<QueuePairs>,
    pub(super) receiver: CachePadded<Mutex<Receiver>>,
    busy_polls: PerThread<Mutex<BusyPoll>>,
    ping_pongs: PerThread<Mutex<PingPong>>,
    watcher_polls: PerThread<Mutex<WatcherPoll>>,
}

impl Network {
    pub(super) fn new(parts: Parts, settings: Settings, regions: Arc<RwLock<Regions>>) -> Self {
        let Parts { platform, port, reader, sockets, endpoint, profile } = parts;
        let (scheduler, table) = (Scheduler::new(platform), Table::new());
        let data = Arc::new(Data {
            settings,
            regions,
            port,
            sockets,
            read_buffers: Default::default(),
            back_pressure: BackPressure::new(),
            scheduler,
            table,
            delay_line: Mutex::default(),
            stalled: Mutex::default(),
        });
        let control = ControlPlane::new(Arc::clone(&data), endpoint, profile);
        let queue_pairs = Arc::<QueuePairs>::default();
        Self {
            connections: Connections { data, control },
            receiver: Mutex::new(Receiver::new(reader, Arc::clone(&queue_pairs))).into(),
            queue_pairs,
            busy_polls: Default::default(),
            ping_pongs: Default::default(),
            watcher_polls: Default::default(),
        }
    }

    #[inline]
    pub(super) fn scheduler(&self) -> &Scheduler<Arc<SharedConnection>> {
        &self.connections.data.scheduler
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.connections.data.settings
    }

    pub(crate) fn control(&self) -> &ControlPlane {
        &self.connections.control
    }

    /// Starts a listener, which first takes the SYNs that came early.
    pub(crate) fn listen(
        &self,
        lease: &Lease,
        tos: u8,
        backlog: usize,
        owners: (Owner, Acceptor),
    ) -> Result<ListenerId> {
        let mut receiver = self.receiver.lock();
        let id = self.control().listen(lease, tos, backlog, owners)?;
        let early = self.control().step(|endpoint, now| endpoint.take_early_syns(lease.port, now));
        for (syn, interface) in &early {
            receiver.replay(&self.connections, syn, *interface);
        }
        // The background thread meets the same failure, and waits it out.
        _ = self.control().accept_sockets();
        Ok(id)
    }

    /// Has a queue pair look for the peer that its program names.
    pub(crate) fn link(
        &self,
        pair: &QueuePair,
        address: AddressVector,
        peer: QpNumber,
    ) -> Result<()> {
        let (own, AddressVector { local, remote, .. }) = (pair.queues.number, address);
        let route = self.control().step(|endpoint, _| endpoint.source_for(&address.flow(peer)));
        match route {
            Ok(_) => {}
            Err(_) if !self.settings().allows(remote) => {
                explain!("the peer's GID is {remote}: add that to UWARP_ALLOW");
            }
            Err(ref error) => explain!(
                "cannot reach the GID {remote} from {local}: {error}; \
                 pass other GID indexes, which `ibv_devinfo -v` lists"
            ),
        }
        route?;
        let link = Link::new(own, address, peer);
        // A process that only uses the connection manager never listens on its slots.
        if link.answers()
            && let Some(lease) = self.control().step(|endpoint, _| endpoint.open_slot(own))
        {
            let acceptor = self.queue_pairs.acceptor(&self.connections);
            self.listen(&lease, 0, 0, (Box::new(drop), acceptor))?;
        }
        pair.link(&self.connections, link)
    }

    /// For a caller that awaits an event, or has found empty the completion queue with `poller`.
    #[inline]
    pub(crate) fn poll(&self, poller: Option<&AtomicSlot>) -> Arrival {
        let (scheduler, slot) = (self.scheduler(), ThreadSlot::current());
        let caller = scheduler.callers.get(slot);
        let (_polling, idle) = (caller.polls(), caller.idle_polls.load(Relaxed));
        scheduler.wake_if(scheduler.ownership.polled());
        match poller {
            Some(poller) => poller.set(slot),
            None => caller.waits(),
        }
        let defers = poller.is_some() && caller.take_deferral();
        if !defers && idle.is_multiple_of(POLLS_PER_CLOCK) {
            self.read_clock(slot, idle);
        }
        let (shared, own) = (scheduler.run_queues.shared(), scheduler.run_queues.own(slot));
        let mut busy = !shared.is_empty();
        if busy && !defers {
            self.give_turns(shared);
        }
        // Frames last, so that nothing stands between a completion and the caller. But those that
        // were only sorted have yet to be taken in.
        let arrival = match self.sockets() {
            None => self.try_read_frames(),
            Some(_) if self.try_last_socket(caller, idle) => Arrival::Data,
            Some(_) => self.try_read(),
        };
        busy |= arrival != Arrival::Nothing;
        if !own.is_empty() {
            busy = true;
            self.give_turns(own);
        }
        caller.idle_polls.store(if busy { 0 } else { idle.wrapping_add(1) }, Relaxed);
        arrival
    }

    /// A caller has left completions for its next poll. If the background thread went on adding to
    /// them, the caller would never come to poll the network, and the two would fight for its locks.
    #[inline]
    pub(crate) fn caller_is_behind(&self) {
        let scheduler = self.scheduler();
        scheduler.callers.get(ThreadSlot::current()).will_return();
        scheduler.wake_if(scheduler.ownership.polled());
    }

    /// What a caller does after a poll that found work, and now and then between `idle` ones.
    fn read_clock(&self, slot: ThreadSlot, idle: u32) {
        let scheduler = self.scheduler();
        let now = scheduler.now();
        scheduler.run_queues.note_poll(slot, now);
        if idle > 0
            && !self.timeouts().fire_one_if_idle(now)
            && idle.is_multiple_of(POLLS_PER_YIELD)
        {
            // With more pollers than cores, the one that we wait for may be waiting for this core.
            scheduler.platform.yield_now();
        }
    }

    /// Polls until the caller's event `has_come`, for as long as that has been paying off, and says
    /// whether it came.
    pub(crate) fn busy_poll(&self, has_come: impl Fn() -> bool) -> bool {
        let scheduler = self.scheduler();
        let record = &self.busy_polls[ThreadSlot::current().index()];
        let poll_briefly = || {
            let came = (0..BUSY_POLLS_PER_YIELD).any(|_| {
                self.poll(None);
                has_come()
            });
            if !came {
                // The program counts on this thread's core being free, perhaps for the very peer.
                scheduler.platform.yield_now();
            }
            came
        };
        let before = *record.lock();
        let after = before.after(|| {
            let end = scheduler.now() + BUSY_POLL;
            let mut times = std::iter::repeat_with(|| scheduler.now()).take_while(|&now| now < end);
            times.find(|_| poll_briefly())
        });
        *record.lock() = after;
        after.succeeded_at().is_some()
    }

    /// For a caller that has answered the peer's Writes. In a ping-pong it polls for the next.
    pub(crate) fn caller_answered(&self, queues: &Queues, answer: Answer) {
        let slot = ThreadSlot::current();
        let (record, caller) = (&self.ping_pongs[slot.index()], self.scheduler().callers.get(slot));
        let polls = caller.poll_count();
        if !self.settings().spin || !record.lock().answered(answer, polls) {
            return;
        }
        if !self.busy_poll(|| queues.heard.anything()) && caller.poll_count() != polls {
            // Our polls have parked the thread, and the program will make none.
            self.caller_will_sleep();
        }
        record.lock().returned(caller.poll_count());
    }

    /// Like [`busy_poll`](Self::busy_poll) for a caller that will sleep on the port, and so is
    /// content with any frame.
    pub(super) fn poll_for_watcher(&self, has_come: impl Fn() -> bool) -> bool {
        let (scheduler, record) = (self.scheduler(), self.watcher_poll());
        let Some(limit) = record.lock().begin() else { return false };
        let (start, mut polled) = (scheduler.now(), Nanos::ZERO);
        let mut arrival = Arrival::Nothing;
        let mut has_news = |_| {
            arrival = self.poll(None);
            arrival != Arrival::Nothing || has_come()
        };
        while polled <= limit && !(0..WATCHER_POLLS_PER_YIELD).any(&mut has_news) {
            scheduler.platform.yield_now();
            polled = scheduler.now().since(start);
        }
        if arrival == Arrival::Acks && !self.has_work() && !has_come() {
            record.lock().spend(polled);
        } else {
            record.lock().end(polled);
        }
        polled <= limit
    }

    /// Whether another thread does nothing but poll completion queues, and so reads every frame.
    pub(super) fn has_steady_poller(&self) -> bool {
        let scheduler = self.scheduler();
        let mut pollers = scheduler.run_queues.pollers(|| scheduler.now());
        pollers.any(|slot| {
            slot != ThreadSlot::current() && scheduler.callers.get(slot).polls_steadily()
        })
    }

    pub(super) fn watcher_poll(&self) -> &Mutex<WatcherPoll> {
        &self.watcher_polls[ThreadSlot::current().index()]
    }

    /// A caller has asked for an event, and so will sleep unless its busy polls are succeeding.
    pub(crate) fn caller_armed(&self) {
        let succeeded_at = self.busy_polls[ThreadSlot::current().index()].lock().succeeded_at();
        if succeeded_at.is_none_or(|at| at + BUSY_POLL < self.scheduler().now()) {
            self.caller_will_sleep();
        }
    }

    pub(crate) fn caller_will_sleep(&self) {
        self.scheduler().wake_if(self.scheduler().ownership.caller_will_sleep());
    }

    #[inline]
    pub(crate) fn call_soon(&self, task: fn()) {
        self.scheduler().call_soon(task);
    }

    /// Serves every run queue. It never waits for another thread that is reading frames, and does
    /// not count as polling.
    pub(crate) fn progress(&self) -> Remaining {
        self.try_read();
        self.serve_all()
    }

    /// Like [`progress`](Self::progress), but it waits its turn to read frames, where it would
    /// otherwise spin on a port that another thread is emptying.
    pub(super) fn progress_in_turn(&self) -> Remaining {
        self.receiver.lock().read(&self.connections);
        if let Some(sockets) = self.sockets() {
            self.read_sockets(sockets);
        }
        self.serve_all()
    }

    /// Whether frames or connections are waiting to be served.
    pub(crate) fn has_work(&self) -> bool {
        self.connections.data.port.has_frame()
            || !self.scheduler().run_queues.is_empty()
            || self.sockets().is_some_and(SocketSet::has_events)
    }

    /// The kernel sockets, if there are any.
    #[inline]
    fn sockets(&self) -> Option<&dyn SocketSet> {
        self.connections.data.sockets.as_deref().filter(|sockets| !sockets.is_empty())
    }

    /// Reads the socket on which a caller's answer is likely to come, which is a system call quicker
    /// than being told of it. Some polls leave it out, so that it starves no other.
    #[inline]
    fn try_last_socket(&self, caller: &Caller, idle: u32) -> bool {
        idle < SOCKET_TRIES
            && !caller.poll_count().0.is_multiple_of(POLLS_PER_SOCKET_SET)
            && self.connections.poll_socket(caller.last_socket())
    }

    /// Serves the kernel sockets that are ready, and says whether there were any.
    fn read_sockets(&self, sockets: &dyn SocketSet) -> bool {
        let mut any = false;
        sockets.poll(&mut |event| {
            any = true;
            match event {
                SocketEvent::Stream(id, ready) => self.connections.handle_ready(id, ready),
                // One thread at a time keeps datagrams in order.
                SocketEvent::Datagrams(port) => {
                    self.receiver.lock().read_datagrams(&self.connections, port);
                }
            }
        });
        any
    }

    /// Takes in what has arrived, by either transport.
    #[inline(never)]
    fn try_read(&self) -> Arrival {
        let has_news = self.sockets().is_some_and(|sockets| self.read_sockets(sockets));
        let frames = self.try_read_frames();
        if has_news { Arrival::Data } else { frames }
    }

    #[inline(always)]
    fn try_read_frames(&self) -> Arrival {
        let has_frame = self.connections.data.port.has_frame();
        let Some(mut receiver) = has_frame.then(|| self.receiver.try_lock()).flatten() else {
            return Arrival::Nothing;
        };
        if self.scheduler().run_queues.is_contended() {
            receiver.sort(&self.connections);
            Arrival::Data
        } else {
            receiver.read(&self.connections)
        }
    }

    fn serve_all(&self) -> Remaining {
        let queues = &self.scheduler().run_queues;
        queues.gather();
        self.give_turns(queues.shared())
    }

    fn give_turns(&self, queue: &SegQueue<Arc<SharedConnection>>) -> Remaining {
        let waiting = queue.len();
        let mut bursts = 0;
        for connection in std::iter::from_fn(|| queue.pop()).take(waiting.min(TURNS)) {
            if self.connections.take_turn(&connection) {
                // Its ACKs free buffers that the next one can fill while they are in the cache.
                self.try_read();
                bursts += 1;
                if bursts == BURSTS {
                    break;
                }
            }
        }
        match (bursts > 0 || waiting > TURNS, queue.is_empty()) {
            (true, _) => Remaining::Work,
            (false, true) => Remaining::Nothing,
            (false, false) => Remaining::Acks,
        }
    }

    pub(super) fn timeouts(&self) -> Timeouts<'_> {
        let Self { connections, queue_pairs, receiver, .. } = self;
        Timeouts { connections, queue_pairs, receiver }
    }

    /// Reads what the kernel has announced, and tells those whose path it changes.
    pub(super) fn follow_paths(&self) {
        self.control().step(Endpoint::process_paths);
        let mut batch_end = self.scheduler().now() + CHANGE_BATCH;
        while let Some(now) = self.control().step(|it, now| it.pass_on_change().then_some(now)) {
            if now >= batch_end {
                self.progress();
                batch_end = self.scheduler().now() + CHANGE_BATCH;
            }
        }
    }
}
