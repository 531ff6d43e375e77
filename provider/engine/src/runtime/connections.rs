//! What can be done to a connection. Each call locks it once, steps it, and flushes it.

use std::sync::Arc;

use clock::Instant;
use tcp_offload::{Notice, NoticeKind, Segment};

use super::connection::{Data, Flushed, Locked, Shared};
use super::control::{ControlPlane, Dial};
use crate::connection::{Connection, Parameters, Pending, Readiness};
use crate::error::Result;
use crate::ids::ConnectionId;
use crate::queues::{Attachment, Host};

/// Bytes of one connection that are read before they are acknowledged.
pub(super) const RUN: usize = 128 << 10;

/// When a connection answers its input.
#[derive(Clone, Copy)]
pub(super) enum Urgency {
    Now,
    /// In a later turn, so that the program gets its completion first.
    Later,
}

pub(crate) struct Connections {
    pub(super) data: Arc<Data>,
    pub(crate) control: ControlPlane,
}

impl Connections {
    /// Flushes and unlocks a connection, and says whether it left frames for its next turn.
    #[inline]
    fn settle(&self, locked: Locked<'_>, now: Instant) -> bool {
        let id = locked.shared.id;
        let Flushed { more, news } = locked.flush(now);
        if let Some(news) = news {
            self.control.report(id, news);
        }
        more
    }

    /// Like [`settle`](Self::settle), but a backlog waits for its turn while any are queued. A burst
    /// for each ACK or timer would draw ACKs faster than they are read, and overflow the ring.
    #[inline(never)]
    fn settle_fairly(&self, locked: Locked<'_>, now: Instant) {
        let others_wait = || !self.data.scheduler.run_queues.is_empty();
        if locked.state.connection.output().is_only_a_backlog() && others_wait() {
            locked.shared.schedule(&self.data);
        } else {
            self.settle(locked, now);
        }
    }

    fn drive<T>(
        &self,
        shared: &Shared,
        call: impl FnOnce(&mut Connection, &mut Host<'_>, Instant) -> T,
    ) -> T {
        let (mut locked, now) = (shared.lock(&self.data), self.data.scheduler.now());
        let outcome = locked.step(now, |connection, host| call(connection, host, now));
        self.settle(locked, now);
        outcome
    }

    /// Sends whatever is due, new requests included.
    #[inline]
    pub(super) fn flush(&self, shared: &Shared) {
        self.settle(shared.lock(&self.data), self.data.scheduler.now());
    }

    pub(crate) fn connect(&self, dial: Dial<'_>) -> Result<Shared> {
        self.control.dial(dial).inspect(|shared| self.flush(shared))
    }

    pub(crate) fn accept(
        &self,
        shared: &Shared,
        attachment: Option<Attachment>,
        ours: &Parameters,
    ) -> Result<()> {
        let (mut locked, now) = (shared.lock(&self.data), self.data.scheduler.now());
        locked.state.connection.accept(self.control.profile().mpa, ours, now)?;
        attachment.as_ref().inspect(|attachment| attachment.queues.connecting());
        locked.state.attachment = attachment;
        locked.step(now, |connection, host| connection.resume(host, now));
        self.settle(locked, now);
        Ok(())
    }

    pub(crate) fn reject(&self, shared: &Shared, private_data: &[u8]) -> Result<()> {
        self.drive(shared, |connection, _, now| connection.reject(private_data, now))
    }

    /// Flushes the queue pair, lets go of it, and starts to close.
    pub(crate) fn disconnect(&self, shared: &Shared) {
        self.close(shared.lock(&self.data));
    }

    /// Disconnects for an id that is going, and so hears no more.
    pub(crate) fn disown(&self, shared: &Shared) {
        let mut locked = shared.lock(&self.data);
        locked.state.owner = None;
        self.close(locked);
    }

    fn close(&self, mut locked: Locked<'_>) {
        let now = self.data.scheduler.now();
        // Corked requests go out as if they had not been corked.
        locked.transmit(now);
        locked.step(now, |connection, host| connection.close(host, now));
        self.settle(locked, now);
    }

    /// Closes every connection without a word to the program, whose other threads would take a
    /// flush for a failure. Says whether each peer has acknowledged all that we have to say.
    pub(super) fn close_for_exit(&self) -> bool {
        use tcp_offload::State::{Closed, FinWait2, TimeWait};
        let mut all_acknowledged = true;
        for shared in self.data.table.all() {
            let (mut locked, now) = (shared.lock(&self.data), self.data.scheduler.now());
            locked.step(now, |connection, host| connection.copy_out(host));
            (locked.state.attachment, locked.state.owner) = (None, None);
            locked.step(now, |connection, host| connection.close(host, now));
            let state = locked.state.connection.tcp().state();
            self.settle(locked, now);
            all_acknowledged &= matches!(state, FinWait2 | TimeWait | Closed);
        }
        all_acknowledged
    }

    /// Resets every established connection.
    pub(super) fn inject_resets(&self) {
        for shared in self.data.table.all() {
            self.drive(&shared, |connection, host, now| connection.inject_reset(host, now));
        }
    }

    /// Whether connections wait for the port to be writable.
    pub(super) fn is_port_full(&self) -> bool {
        self.data.back_pressure.is_full()
    }

    /// The port is writable, so those that wait send in their order until it is full again.
    pub(super) fn use_room(&self) {
        for shared in self.data.back_pressure.release() {
            let mut locked = shared.lock(&self.data);
            locked.state.blocked = false;
            self.settle(locked, self.data.scheduler.now());
        }
    }

    /// A receive was posted for the message that waits.
    pub(super) fn resume(&self, id: ConnectionId) {
        if let Some(shared) = self.data.table.get(id) {
            self.drive(&shared, |connection, host, now| connection.resume(host, now));
        }
    }

    /// Has a connection copy the bytes that it is sending straight from registered memory.
    pub(crate) fn copy_out(&self, id: ConnectionId) {
        if let Some(shared) = self.data.table.get(id) {
            let now = self.data.scheduler.now();
            shared.lock(&self.data).step(now, |connection, host| connection.copy_out(host));
        }
    }

    /// Takes in a segment. The caller ends each run of them with [`answer`](Self::answer).
    #[inline(always)]
    pub(super) fn handle_segment(
        &self,
        shared: &Shared,
        segment: &Segment,
        now: Instant,
    ) -> Urgency {
        let mut locked = shared.lock(&self.data);
        locked.read_inbox(usize::MAX, now);
        locked.step(now, |connection, host| connection.handle_segment(segment, host, now));
        self.urgency(locked, !segment.payload.is_empty(), now)
    }

    /// Says when a connection must answer its input, and unlocks it.
    #[inline(always)]
    fn urgency(&self, locked: Locked<'_>, had_data: bool, now: Instant) -> Urgency {
        match locked.state.connection.output().pending(now) {
            Pending::DelayedAck => Urgency::Later,
            // Unless the background thread is parked, a later turn would have to wake it.
            Pending::Nothing if had_data && self.data.scheduler.ownership.is_parked() => {
                Urgency::Later
            }
            _ => Urgency::Now,
        }
    }

    /// Sends what input has made due.
    #[inline(always)]
    pub(super) fn answer(&self, shared: &Shared, urgency: Urgency, now: Instant) {
        match urgency {
            Urgency::Now => self.settle_fairly(shared.lock(&self.data), now),
            Urgency::Later => shared.schedule_ack(&self.data),
        }
    }

    /// Acts on news of a connection's kernel socket.
    pub(super) fn handle_ready(&self, id: ConnectionId, ready: Readiness) {
        if let Some(shared) = self.data.table.get(id) {
            let (mut locked, now) = (shared.lock(&self.data), self.data.scheduler.now());
            locked.step(now, |connection, host| connection.handle_ready(ready, host, now));
            locked.read_socket(now);
            self.answer(&shared, self.urgency(locked, false, now), now);
        }
    }

    /// Tries a connection's kernel socket without waiting for news of it. Says whether it had bytes.
    pub(super) fn poll_socket(&self, id: ConnectionId) -> bool {
        let Some(shared) = self.data.table.get(id) else { return false };
        let (mut locked, now) = (shared.lock(&self.data), self.data.scheduler.now());
        let has_read = self.data.read_buffers.lend(|buffer| {
            locked.step(now, |connection, host| connection.poll_socket(buffer, host, now))
        });
        if has_read {
            self.answer(&shared, self.urgency(locked, true, now), now);
        }
        has_read
    }

    /// The turn that a connection asked for. Says whether it left frames to handle.
    pub(super) fn take_turn(&self, shared: &Shared) -> bool {
        shared.dequeued();
        let (mut locked, now) = (shared.lock(&self.data), self.data.scheduler.now());
        locked.read_inbox(RUN, now);
        locked.read_socket(now);
        // A turn mostly falls between two messages, when nothing waits for this.
        locked.state.attachment.as_ref().inspect(|it| it.queues.receives.queue.prefetch());
        let more = self.settle(locked, now) || shared.inbox.has_frames();
        if more {
            shared.schedule(&self.data);
        }
        more
    }

    /// Whether one of a connection's deadlines has passed.
    pub(super) fn is_due(&self, id: ConnectionId, now: Instant) -> bool {
        let is_due = |shared: Shared| shared.lock(&self.data).is_due(now);
        self.data.table.get(id).is_some_and(is_due)
    }

    /// Acts on the deadlines up to `read_at`, by when all frames had been read from the port.
    pub(super) fn handle_timeout(&self, id: ConnectionId, read_at: Instant) {
        if let Some(shared) = self.data.table.get(id) {
            let (mut locked, now) = (shared.lock(&self.data), self.data.scheduler.now());
            locked.read_inbox(usize::MAX, now);
            locked.handle_timeout(read_at);
            self.settle_fairly(locked, now);
        }
    }

    /// Acts on an ICMP message, if it quotes a segment that is in flight (RFC 5927 §4.1).
    #[cold]
    pub(super) fn handle_notice(&self, notice: &Notice) {
        let in_flight = |shared: &Shared| {
            shared.lock(&self.data).state.connection.tcp().is_in_flight(notice.seq)
        };
        let Some(shared) = self.data.table.find(&notice.tuple).filter(in_flight) else { return };
        if notice.kind == NoticeKind::Unreachable {
            let connecting = shared.lock(&self.data).state.connection.tcp().state()
                == tcp_offload::State::SynSent;
            let others = connecting
                && self.control.step(|endpoint, _| endpoint.has_other_gateways(shared.id));
            self.drive(&shared, |connection, host, now| {
                connection.handle_unreachable(others, host, now)
            });
        } else {
            self.control.step(|endpoint, now| endpoint.handle_notice(shared.id, notice, now));
        }
    }
}
