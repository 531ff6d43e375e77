//! Progress ownership: the background thread's role, and when a caller must wake it.
//!
//! Each side first publishes what it has done, and after a fence reads what the other has. So of a
//! caller that leaves work and a thread that goes to sleep, at least one sees the other.

use clock::Instant;

use super::atomic::Ordering::{Relaxed, SeqCst};
use super::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};

/// This many empty polls show a caller that spins. One that is about to sleep makes one or two.
const SPINNING: u32 = 8;

/// What the background thread does about frames and timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It sleeps on the frame port, and serves everything.
    Active,
    /// Callers poll, so it stays off the port, where each frame would pay to wake it. It looks in
    /// now and then, and nobody wakes it for work.
    Parked,
    /// A caller sleeps on the port and reads the frames. The thread serves the rest.
    Standby,
}

/// Whether the caller must now wake the background thread.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Wake(pub(crate) bool);

pub(crate) struct Ownership {
    role: AtomicU8,
    /// Empty polls since callers last slept or stayed away, up to [`SPINNING`].
    empty_polls: AtomicU32,
    /// Callers that sleep on the port.
    watchers: AtomicU32,
    epoch: Instant,
    /// When the thread wakes by itself, in nanoseconds from `epoch`. Zero while it is awake.
    asleep_until: AtomicU64,
}

impl Ownership {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            role: AtomicU8::new(Role::Active as u8),
            empty_polls: AtomicU32::new(0),
            watchers: AtomicU32::new(0),
            epoch: now,
            asleep_until: AtomicU64::new(0),
        }
    }

    /// Whether callers are polling, so that work left for the next poll is done soon.
    #[inline]
    pub(crate) fn is_parked(&self) -> bool {
        self.role.load(Relaxed) == Role::Parked as u8
    }

    pub(crate) fn callers_spin(&self) -> bool {
        self.empty_polls.load(Relaxed) >= SPINNING
    }

    /// A caller posts a stream, which counts as spinning.
    pub(crate) fn caller_streams(&self) -> Wake {
        self.empty_polls.store(SPINNING, Relaxed);
        Wake(!self.is_parked())
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.watchers.load(Relaxed) > 0
    }

    /// A caller has polled and found nothing. The thread is woken once, so that it can park.
    #[inline]
    pub(crate) fn polled(&self) -> Wake {
        // A lost count is harmless, and a saturated one keeps the cache line shared.
        let polls = self.empty_polls.load(Relaxed);
        if polls < SPINNING {
            self.empty_polls.store(polls + 1, Relaxed);
        }
        Wake(polls + 1 == SPINNING && !self.is_parked())
    }

    /// A caller is about to sleep until the thread brings it an event.
    pub(crate) fn caller_will_sleep(&self) -> Wake {
        self.empty_polls.store(0, Relaxed);
        self.recall_from(Role::Parked)
    }

    /// A caller will sleep on the port, which counts as spinning.
    pub(crate) fn watch(&self) {
        self.watchers.fetch_add(1, Relaxed);
        self.empty_polls.store(SPINNING, Relaxed);
    }

    /// A caller no longer sleeps on the port.
    pub(crate) fn unwatch(&self) -> Wake {
        let last = self.watchers.fetch_sub(1, Relaxed) == 1;
        if last { self.recall_from(Role::Standby) } else { Wake(false) }
    }

    fn recall_from(&self, role: Role) -> Wake {
        fence(SeqCst);
        let (from, to) = (role as u8, Role::Active as u8);
        let has_role = self.role.load(Relaxed) == from;
        Wake(has_role && self.role.compare_exchange(from, to, Relaxed, Relaxed).is_ok())
    }

    /// Work has been queued that must be done by `deadline`, or at once if there is none.
    #[inline]
    pub(crate) fn work_due(&self, deadline: Option<Instant>) -> Wake {
        fence(SeqCst);
        let deadline = deadline.map_or(0, |at| at.since(self.epoch).0);
        let oversleeps = !self.is_parked() && self.asleep_until.load(Relaxed) > deadline;
        Wake(oversleeps && self.asleep_until.swap(0, Relaxed) != 0)
    }

    /// For the thread: takes a role, and returns it. That is [`Role::Active`] if the callers on whom
    /// it depends have left meanwhile.
    pub(crate) fn take_role(&self, wanted: Role) -> Role {
        self.role.swap(wanted as u8, Relaxed);
        fence(SeqCst);
        let holds = match wanted {
            Role::Active => true,
            Role::Parked => self.callers_spin(),
            Role::Standby => self.is_watched(),
        };
        if holds { wanted } else { self.take_role(Role::Active) }
    }

    /// For the thread: callers have stayed away, and must show again that they spin.
    pub(crate) fn callers_left(&self) {
        self.empty_polls.store(0, Relaxed);
    }

    /// For the thread, which must look for work once more after this and before it sleeps.
    pub(crate) fn will_sleep_until(&self, at: Instant) {
        self.asleep_until.swap(at.since(self.epoch).0.max(1), Relaxed);
        fence(SeqCst);
    }

    /// For the thread, after a sleep.
    pub(crate) fn woke(&self) {
        self.asleep_until.store(0, Relaxed);
    }
}
