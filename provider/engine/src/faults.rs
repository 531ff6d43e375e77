//! The faults that the process injects, and the counts that decide when.
//!
//! It has no lock, so a forked child carries on with its parent's list and counts.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use control::Verb;
use control::faults::{FailedCall, FailedRequest, Faults};
use crossbeam::atomic::AtomicCell;

use crate::ids::Serial;

/// Each is leaked, since another thread may be reading the one that is replaced.
static CURRENT: AtomicCell<Option<&'static Plan>> = AtomicCell::new(None);
const _: () = assert!(AtomicCell::<Option<&Plan>>::is_lock_free());
/// A list has been given, so the environment's no longer counts.
static IS_CHOSEN: AtomicBool = AtomicBool::new(false);

pub(crate) struct Plan {
    pub(crate) faults: Faults,
    /// Tells those who keep a count of their own when to start again.
    pub(crate) serial: Serial,
    /// For each of the calls to fail, how often its verb has been called.
    calls: Vec<AtomicU64>,
    requests: AtomicU64,
    frames: AtomicU64,
}

/// There is none unless some fault is active.
#[inline(always)]
pub(crate) fn plan() -> Option<&'static Plan> {
    CURRENT.load()
}

/// Takes the environment's list, the first time that it has one.
pub(crate) fn start(faults: &Faults) {
    if !faults.is_empty() && !IS_CHOSEN.swap(true, Relaxed) {
        replace(faults.clone());
    }
}

/// Injects these from now on, with every count at zero.
pub(crate) fn replace(faults: Faults) {
    log::warn!("the faults to inject are now: {faults}");
    IS_CHOSEN.store(true, Relaxed);
    CURRENT.store((!faults.is_empty()).then(|| {
        let calls = faults.calls.iter().map(|_| AtomicU64::new(0)).collect();
        let (serial, (requests, frames)) = (Serial::next(), Default::default());
        &*Box::leak(Box::new(Plan { faults, serial, calls, requests, frames }))
    }));
}

fn count(counter: &AtomicU64) -> u64 {
    counter.fetch_add(1, Relaxed) + 1
}

impl Plan {
    /// Counts a call, and says whether it is to fail.
    #[cold]
    pub(crate) fn next_call(&self, verb: Verb) -> Option<FailedCall> {
        let mut failed = None;
        for (call, calls) in self.faults.calls.iter().zip(&self.calls) {
            if call.verb == verb && count(calls) == call.nth.get() {
                failed = failed.or(Some(*call));
            }
        }
        failed
    }

    /// Counts a request for a send queue, and says whether it is to fail.
    #[cold]
    pub(crate) fn next_request(&self) -> Option<FailedRequest> {
        let nth = count(&self.requests);
        self.faults.requests.iter().find(|request| request.nth.get() == nth).copied()
    }

    /// Counts an outgoing frame, and says whether it is lost. Only the seed and the count decide.
    pub(crate) fn loses_next_frame(&self) -> bool {
        let offset = fastrand::Rng::with_seed(self.faults.seed).u64(..);
        let mut dice = fastrand::Rng::with_seed(offset.wrapping_add(count(&self.frames)));
        // Generators with neighbouring seeds start alike, so the first number only seeds another.
        dice.fork().f64() < self.faults.loss.fraction()
    }
}
