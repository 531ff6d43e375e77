//! Pauses that double, between looks at something that no descriptor announces.

use std::time::Duration;

use clock::Instant;

#[derive(Clone, Copy)]
pub(super) struct Backoff {
    pause: Duration,
    longest: Duration,
}

impl Backoff {
    pub(super) const fn new(first: Duration, longest: Duration) -> Self {
        Self { pause: first, longest }
    }

    /// When a pause that starts `now` ends.
    pub(super) fn next(&mut self, now: Instant) -> Instant {
        let end = now + self.pause;
        self.pause = self.longest.min(2 * self.pause);
        end
    }
}
