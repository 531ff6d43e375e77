//! When to ask whether a lost carrier is back.
//!
//! Linux announces the carrier of a bridge, among others, at most once a second. So it can be back
//! long before its notice comes.

use std::time::Duration;

use clock::Instant;

/// The first look is this long after the loss, and each later one twice as long after it.
const FIRST_LOOK: Duration = Duration::from_millis(1);
/// By then the notice of the loss no longer holds up the next.
const NOTICE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct CarrierWatch {
    lost_at: Instant,
    pub(super) next_look: Instant,
}

impl CarrierWatch {
    pub(super) fn new(lost_at: Instant) -> Self {
        Self { lost_at, next_look: lost_at + FIRST_LOOK }
    }

    /// The watch after a look that found no carrier, unless it is over.
    pub(super) fn after_look(self, now: Instant) -> Option<Self> {
        let waited = now - self.lost_at;
        (waited < NOTICE_INTERVAL).then_some(Self { next_look: now + waited, ..self })
    }
}
