//! Decides who moves frames and serves timers: a caller that polls, or the background thread.
//!
//! While callers poll, the thread is *parked*: it stays off the packet socket, where every frame
//! would pay for waking it, and only looks in now and then. When polling stops it *watches*.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use clock::Instant;
use crossbeam::utils::CachePadded;
use rustix::event::{EventfdFlags, eventfd};

use super::lanes::{LANES, Lane};

/// This many empty polls show a caller that spins. One that is about to sleep makes one or two.
const SPINNING: u32 = 8;

/// How late a timer may be, so that setting one rarely has to wake the thread.
const TIMER_SLACK: Duration = Duration::from_millis(1);

/// No caller has driven the network since the thread last looked.
const ABSENT: u8 = 0;
/// One has, and has returned to its program.
const BEEN: u8 = 1;
/// One is at it now, so that a thread which joined in would only take its core or its locks.
const PRESENT: u8 = 2;

/// Lasts while a caller drives the network.
pub(super) struct Visit<'a>(&'a AtomicU8);

impl Drop for Visit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(BEEN, Relaxed);
    }
}

pub(super) struct Handover {
    wake: OwnedFd,
    epoch: Instant,
    /// Empty polls since callers last slept or stayed away.
    empty_polls: AtomicU32,
    /// By lane, since each poll writes it. Only a hint: threads may share a lane.
    callers: [CachePadded<AtomicU8>; LANES],
    parked: AtomicBool,
    /// When the thread wakes by itself, in nanoseconds from `epoch`. Zero while it is awake.
    asleep_until: AtomicU64,
}

impl Handover {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self {
            wake: descriptors::set_aside(eventfd(
                0,
                EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK,
            )?),
            epoch: Instant::now(),
            empty_polls: AtomicU32::new(0),
            callers: std::array::from_fn(|_| AtomicU8::new(ABSENT).into()),
            parked: AtomicBool::new(false),
            asleep_until: AtomicU64::new(0),
        })
    }

    /// Whether callers are polling, so that work left for the next poll is done soon.
    pub(super) fn is_parked(&self) -> bool {
        self.parked.load(SeqCst)
    }

    #[inline]
    pub(super) fn visit(&self, lane: Lane) -> Visit<'_> {
        let caller = &self.callers[lane.index()];
        caller.store(PRESENT, Relaxed);
        Visit(caller)
    }

    pub(super) fn is_visited(&self) -> bool {
        self.callers.iter().any(|caller| caller.load(Relaxed) == PRESENT)
    }

    #[inline]
    pub(super) fn caller_polled(&self) {
        // A lost count is harmless, and a saturated one keeps the cache line shared.
        let polls = self.empty_polls.load(Relaxed);
        if polls < SPINNING {
            self.empty_polls.store(polls + 1, Relaxed);
            if polls + 1 == SPINNING && !self.is_parked() {
                self.wake();
            }
        }
    }

    pub(super) fn caller_will_sleep(&self) {
        self.empty_polls.store(0, SeqCst);
        if self.parked.swap(false, SeqCst) {
            self.wake();
        }
    }

    /// Work was left for later: sees to it that somebody comes.
    pub(super) fn work_deferred(&self) {
        if !self.is_parked() {
            self.wake_by(self.epoch);
        }
    }

    /// A timer was set: wakes the thread if it would oversleep, and no caller polls.
    pub(super) fn timer_set(&self, at: Instant) {
        if !self.is_parked() {
            self.wake_by(at + TIMER_SLACK);
        }
    }

    fn wake_by(&self, at: Instant) {
        let late = self.asleep_until.load(SeqCst) > self.nanoseconds(at);
        if late && self.asleep_until.swap(0, SeqCst) != 0 {
            self.wake();
        }
    }

    pub(super) fn wake(&self) {
        // It fails only when the counter is full, and then the thread is awake anyway.
        let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
    }

    fn nanoseconds(&self, at: Instant) -> u64 {
        at.since(self.epoch).0
    }

    /// For the thread: parks if callers spin and have come since it last asked, and says whether
    /// it did.
    pub(super) fn choose_role(&self) -> bool {
        if self.empty_polls.load(SeqCst) < SPINNING {
            self.parked.store(false, SeqCst);
            return false;
        }
        // Parked first, so that a caller who goes to sleep meanwhile either is seen or wakes us.
        self.parked.store(true, SeqCst);
        let mut came = false;
        for caller in &self.callers {
            came |= caller.compare_exchange(BEEN, ABSENT, Relaxed, Relaxed) != Err(ABSENT);
        }
        let parks = came && self.empty_polls.load(SeqCst) >= SPINNING;
        if !parks {
            self.parked.store(false, SeqCst);
            self.empty_polls.store(0, SeqCst);
        }
        parks
    }

    /// For the thread, which must look for work once more after this and before it sleeps.
    pub(super) fn will_sleep_until(&self, at: Instant) {
        self.asleep_until.store(self.nanoseconds(at).max(1), SeqCst);
    }

    /// For the thread, after a sleep.
    pub(super) fn woke(&self, by_signal: bool) {
        self.asleep_until.store(0, SeqCst);
        if by_signal {
            let _ = rustix::io::read(&self.wake, &mut [0; 8]);
        }
    }
}

impl AsFd for Handover {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wake.as_fd()
    }
}
