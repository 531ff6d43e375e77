//! How long the peer's messages wait for receives.

use std::time::Duration;

use clock::Instant;

#[derive(Clone, Copy, Default)]
pub(crate) struct Stalls {
    since: Option<Instant>,
    past: Duration,
}

impl Stalls {
    #[inline]
    pub(super) fn update(&mut self, is_stalled: bool, now: Instant) {
        if is_stalled != self.since.is_some() {
            self.past = self.total(now);
            self.since = is_stalled.then_some(now);
        }
    }

    /// How long the present one has lasted, if there is one.
    pub(crate) fn present(self, now: Instant) -> Option<Duration> {
        self.since.map(|since| now - since)
    }

    pub(crate) fn total(self, now: Instant) -> Duration {
        self.past + self.present(now).unwrap_or_default()
    }
}
