//! A connection under its lock, joined to its queue pair, its owner, the frame port and a timer.

use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, MutexGuard, OnceLock};
use std::time::Duration;

use clock::Instant;
use neigh::Feedback;
use smallvec::SmallVec;
use tcp_offload::port::Via;
use tcp_offload::{Packet, Transmit, parse};

use super::data_path::DataPath;
use super::impairment::{self, WriteDelay};
use super::inbox::Inbox;
use super::scheduler::Timeout;
use crate::connection::{CmEvent, Connection, Event, Notification, Occasion, Parameters};
use crate::endpoint::Timer;
use crate::faults::{self, Plan};
use crate::ids::{AtomicSlot, ConnectionId, ThreadSlot};
use crate::logger::explain;
use crate::queues::{Abort, Attachment, Host};
use crate::sync::Mutex;

/// Frames that one connection sends before the others, and arriving ACKs, get their turn.
const BURST: usize = 4;

pub(super) type Shared = Arc<SharedConnection>;
pub(super) type Data = DataPath<Shared>;

/// Tells a CM id of its events.
pub(crate) type Owner = Box<dyn Fn(Notification) + Send>;

pub(crate) struct SharedConnection {
    pub(super) id: ConnectionId,
    pub(super) inbox: Inbox,
    /// The threads that poll its completion queues, once it is established.
    pollers: OnceLock<[Arc<AtomicSlot>; 2]>,
    /// It waits in a run queue.
    scheduled: AtomicBool,
    /// Its last turn ended with frames left to send. It is only a hint.
    backlogged: AtomicBool,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) connection: Connection,
    pub(super) attachment: Option<Attachment>,
    pub(super) owner: Option<Owner>,
    /// The peer's request, until the endpoint has been told of it.
    request: Option<Box<Parameters>>,
    timer: Option<Timer>,
    /// It is among those that wait for room in the port.
    pub(super) blocked: bool,
    write_delay: WriteDelay,
}

/// What a flush leaves to do once the connection is unlocked.
#[must_use]
pub(super) struct Flushed {
    /// It stopped at the end of a burst, and has asked for another turn.
    pub(super) more: bool,
    pub(super) news: Option<News>,
}

/// What the endpoint must hear of a connection.
pub(super) struct News {
    pub(super) request: Option<Box<Parameters>>,
    pub(super) feedback: Option<Feedback>,
    /// It wants the peer's port mapper asked.
    pub(super) port_lookup: Option<Occasion>,
    /// TCP has finished, or is in TIME-WAIT.
    pub(super) over: Option<tcp_offload::State>,
}

impl SharedConnection {
    /// A connection that we dial has its owner, and any queue pair, from the start.
    pub(super) fn new(
        id: ConnectionId,
        connection: Connection,
        attachment: Option<Attachment>,
        owner: Option<Owner>,
    ) -> Self {
        attachment.as_ref().inspect(|attachment| attachment.queues.connecting());
        let (request, timer, blocked, write_delay) = Default::default();
        let state = State { connection, attachment, owner, request, timer, blocked, write_delay };
        let (inbox, pollers, scheduled, backlogged) = Default::default();
        Self { id, inbox, pollers, scheduled, backlogged, state: Mutex::new(state) }
    }

    /// Whether its completion queues are known, as they are once it has been established.
    #[inline]
    pub(super) fn has_pollers(&self) -> bool {
        self.pollers.get().is_some()
    }

    #[inline]
    pub(super) fn is_backlogged(&self) -> bool {
        self.backlogged.load(Relaxed)
    }

    /// Asks for a turn.
    #[inline]
    pub(super) fn schedule(self: &Arc<Self>, data: &Data) {
        data.scheduler.callers.get(ThreadSlot::current()).stop_deferring();
        self.enqueue(data);
    }

    /// Asks for a turn for an ACK that may wait.
    #[inline]
    pub(super) fn schedule_ack(self: &Arc<Self>, data: &Data) {
        if data.scheduler.run_queues.shared().is_empty() {
            data.scheduler.callers.get(ThreadSlot::current()).defer_turns();
        }
        self.enqueue(data);
    }

    #[inline(always)]
    fn enqueue(self: &Arc<Self>, data: &Data) {
        if !self.scheduled.load(SeqCst) && !self.scheduled.swap(true, SeqCst) {
            data.scheduler.enqueue(Arc::clone(self), self.pollers.get());
        }
    }

    /// Notes that the connection has left its run queue, so that it may be queued again.
    #[inline]
    pub(super) fn dequeued(&self) {
        self.scheduled.store(false, SeqCst);
    }

    #[inline]
    pub(super) fn lock<'a>(self: &'a Arc<Self>, data: &'a Data) -> Locked<'a> {
        #[cfg(test)]
        data.scheduler.platform.preempt();
        let state = self.state.try_lock().unwrap_or_else(|| self.wait_for_lock(data));
        let locked = Locked { shared: self, data, state };
        if self.state.take_poison() { locked.abandon() } else { locked }
    }

    /// Between threads that poll, the holder soon lets go, and falling asleep takes longer. The
    /// background thread often shares its core with the other party, so nobody spins with it.
    #[cold]
    fn wait_for_lock(&self, Data { scheduler, .. }: &Data) -> MutexGuard<'_, State> {
        const SPIN: Duration = Duration::from_micros(20);
        let spins = scheduler.ownership.is_parked() && !scheduler.platform.is_background_thread();
        self.state.lock_after_spinning(if spins { SPIN } else { Duration::ZERO })
    }
}

pub(super) struct Locked<'a> {
    pub(super) shared: &'a Arc<SharedConnection>,
    data: &'a Data,
    pub(super) state: MutexGuard<'a, State>,
}

impl Locked<'_> {
    pub(super) fn notify(&self, event: impl Into<Notification>) {
        self.state.owner.as_ref().inspect(|owner| owner(event.into()));
    }

    /// Calls the state machine, and passes its events on to the queue pair and the owner.
    #[inline]
    pub(super) fn step<T>(
        &mut self,
        now: Instant,
        call: impl FnOnce(&mut Connection, &mut Host<'_>) -> T,
    ) -> T {
        let outcome = self.with_host(call);
        if let Some(abort) = self.state.attachment.as_ref().and_then(|attachment| attachment.abort)
        {
            self.with_host(|connection, host| match abort {
                Abort::Overrun => connection.fail(host, now),
                Abort::InjectedReset => connection.inject_reset(host, now),
            });
        }
        while let Some(event) = self.state.connection.poll_event() {
            self.handle_event(event);
        }
        outcome
    }

    #[inline]
    fn with_host<T>(&mut self, call: impl FnOnce(&mut Connection, &mut Host<'_>) -> T) -> T {
        let State { connection, attachment, .. } = &mut *self.state;
        call(connection, &mut Host::new(self.shared.id, attachment.as_mut(), &self.data.regions))
    }

    #[cold]
    fn handle_event(&mut self, event: Event) {
        match event {
            Event::Request(parameters) => self.state.request = Some(Box::new(parameters)),
            Event::Established(peer) => {
                if let State { connection, attachment: Some(attachment), .. } = &mut *self.state {
                    attachment.established(connection.stream());
                    self.shared.pollers.get_or_init(|| attachment.queues.pollers());
                }
                self.notify(CmEvent::Established(peer));
            }
            Event::Ended { for_queue_pair, for_id, own_fault } => {
                if let Some(Notification::Event(CmEvent::Unreachable { errno: libc::ETIMEDOUT })) =
                    for_id
                    && self.state.connection.tcp().fallback().is_none()
                {
                    explain!(
                        "{} does not answer: if NAT on either host leads there, which our own TCP \
                         bypasses, set UWARP_TRANSPORT=kernel on that host",
                        self.state.connection.tcp().tuple().remote
                    );
                }
                let stalled = self.state.connection.stalls().total(self.data.scheduler.now());
                *self.data.stalled.lock() += stalled;
                if let Some(attachment) = self.state.attachment.take() {
                    // A message that was cut short may have put its receive back on a shared queue.
                    while let Some(waiter) = attachment.queues.receives.queue.next_waiter() {
                        self.data.scheduler.resume_soon(waiter);
                    }
                    attachment.ended(for_queue_pair, own_fault);
                }
                if let Some(event) = for_id {
                    self.notify(event);
                }
                self.state.owner = None;
            }
        }
    }

    /// Fails a connection that a panic has left half-updated.
    #[cold]
    fn abandon(mut self) -> Self {
        let now = self.data.scheduler.now();
        self.step(now, |connection, host| connection.abandon(host, now));
        self.shared.schedule(self.data);
        self
    }

    /// Takes in the frames of its inbox, until they have brought `enough` bytes.
    #[inline]
    pub(super) fn read_inbox(&mut self, enough: usize, now: Instant) {
        if self.shared.inbox.has_frames() {
            self.read_held_frames(enough, now);
        }
    }

    #[inline(never)]
    fn read_held_frames(&mut self, enough: usize, now: Instant) {
        let mut bytes = 0;
        while bytes < enough
            && let Some(held) = self.shared.inbox.pop()
        {
            let frame = held.get();
            bytes += frame.bytes.len();
            match parse(frame.bytes, frame.checksum) {
                Ok(Packet::Tcp(segment)) => {
                    self.step(now, |connection, host| {
                        connection.handle_segment(&segment, host, now)
                    });
                }
                Ok(_) => log::trace!("{}: dropped a frame that is not TCP", self.state.connection),
                Err(error) => log::trace!("{}: dropped a frame: {error}", self.state.connection),
            }
        }
    }

    /// Reads its kernel socket once, if that has input.
    #[inline]
    pub(super) fn read_socket(&mut self, now: Instant) {
        if self.state.connection.tcp().wants_input() {
            self.data.read_buffers.lend(|buffer| {
                self.step(now, |connection, host| connection.read_socket(buffer, host, now));
            });
        }
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.state.connection.poll_timeout().is_some_and(|at| at <= now)
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        #[cfg(test)]
        self.is_due(now).then(|| self.data.scheduler.platform.check_timer());
        self.data.scheduler.cancel_timer(&mut self.state.timer);
        self.step(now, |connection, host| connection.handle_timeout(host, now));
        if self.state.connection.is_trimmed() {
            self.state.attachment.as_ref().inspect(|attachment| attachment.queues.sends.trim());
        }
    }

    /// Fetches new requests and sends what is due. Says whether it stopped at the end of a burst.
    #[inline(always)]
    pub(super) fn transmit(&mut self, now: Instant) -> bool {
        let State { connection, attachment, .. } = &mut *self.state;
        if let Some((stream, attachment)) = connection.stream().zip(attachment.as_ref()) {
            attachment.fetch(stream, now);
        }
        if connection.tcp().fallback().is_some() {
            return self.write_socket(now);
        }
        for _ in 0..BURST {
            self.step(now, |connection, host| connection.frame(host, now));
            let Some(ref transmit) = self.state.connection.poll_transmit(now) else { return false };
            if !self.send(transmit) {
                self.wait_for_room(transmit);
                return false;
            }
            self.state.connection.frame_sent(transmit, now);
        }
        true
    }

    #[inline(never)]
    fn write_socket(&mut self, now: Instant) -> bool {
        let State { connection, write_delay, timer, .. } = &mut *self.state;
        if let Some(until) = faults::plan().and_then(|it| write_delay.hold(it, connection, now)) {
            let whose = Timeout::Connection(self.shared.id);
            self.data.scheduler.advance_timer(timer, Some(until), whose);
            return false;
        }
        let ended = connection.has_ended();
        self.data.scheduler.callers.get(ThreadSlot::current()).served(self.shared.id);
        // A completion queue may overrun, which leaves a Terminate to send.
        let more = self.step(now, |connection, host| connection.write_socket(host, now))
            || self.state.connection.has_ended() != ended;
        if !more {
            self.state.write_delay = WriteDelay::default();
        }
        more
    }

    /// Says whether an injected fault has taken the frame.
    #[cold]
    fn impair(&mut self, plan: &Plan, transmit: &Transmit, via: Via) -> bool {
        let data = self.data;
        impairment::takes(data, plan, || {
            let mut payload = Vec::new();
            self.with_host(|connection, host| {
                connection
                    .output()
                    .payload(transmit, host)
                    .for_each(|piece| piece.append_to(&mut payload));
            });
            let (port, transmit) = (Arc::clone(&data.port), transmit.clone());
            Box::new(move || _ = port.send(&transmit, &[payload[..].into()], via))
        })
    }

    /// Says whether the port had room.
    #[inline]
    fn send(&mut self, transmit: &Transmit) -> bool {
        self.state.connection.tcp_mut().take_ways().iter().all(|&via| self.send_via(transmit, via))
    }

    /// Says whether the port had room. A frame that cannot leave for another reason is lost like
    /// any other, and TCP sends it again.
    #[inline]
    fn send_via(&mut self, transmit: &Transmit, via: Via) -> bool {
        if via == Via::Link && self.data.back_pressure.is_full() {
            return false;
        }
        if faults::plan().is_some_and(|plan| self.impair(plan, transmit, via)) {
            return true;
        }
        let port = &*self.data.port;
        let sent = match self.state.connection.output().whole_payload(transmit) {
            Some(bytes) => port.send(transmit, &[bytes.into()], via),
            None => self.with_host(|connection, host| {
                let pieces =
                    SmallVec::<[_; 6]>::from_iter(connection.output().payload(transmit, host));
                port.send(transmit, &pieces, via)
            }),
        };
        let Err(error) = sent else { return true };
        log::trace!("{}: a frame was not sent: {error}", self.state.connection);
        via != Via::Link || error.kind() != ErrorKind::WouldBlock
    }

    #[cold]
    fn wait_for_room(&mut self, transmit: &Transmit) {
        self.state.connection.tcp_mut().take_back(transmit);
        let was_blocked = std::mem::replace(&mut self.state.blocked, true);
        if self.data.back_pressure.wait((!was_blocked).then(|| Arc::clone(self.shared))) {
            self.data.scheduler.platform.wake();
        }
    }

    /// Brings the world in line with the state machine: its frames, its next turn and its timer.
    #[inline]
    pub(super) fn flush(mut self, now: Instant) -> Flushed {
        let more = self.transmit(now);
        let (shared, data) = (self.shared, self.data);
        let State { connection, timer, request, blocked, write_delay, .. } = &mut *self.state;
        shared.backlogged.store(more, Relaxed);
        let more = more || connection.tcp().wants_input();
        if more || (connection.output().owes_ack() && !*blocked) {
            shared.schedule(data);
        }
        let over = connection.is_over().then(|| connection.tcp().state());
        if over == Some(tcp_offload::State::Closed) {
            data.scheduler.cancel_timer(timer);
        } else if let Some(deadline) = connection.poll_timeout()
            && timer.is_none_or(|timer| !timer.serves(deadline))
        {
            let at = write_delay.held_until(now).map_or(deadline, |until| until.min(deadline));
            data.scheduler.set_timer(timer, at, Timeout::Connection(shared.id));
        }
        let feedback = connection.tcp_mut().take_feedback();
        let port_lookup = connection.take_port_lookup();
        let has_news =
            port_lookup.is_some() || request.is_some() || feedback.is_some() || over.is_some();
        Flushed {
            more,
            news: has_news.then(|| News { request: request.take(), port_lookup, feedback, over }),
        }
    }
}

/// After a panic the connection gets a turn, in which it finds its lock poisoned and fails.
impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.shared.schedule(self.data);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Thousands may sit idle, so state that few of them ever need belongs in a box.
    #[test]
    fn a_connection_stays_small() {
        let size = size_of::<SharedConnection>();
        assert!(size <= 1920, "it has {size} bytes");
    }
}
