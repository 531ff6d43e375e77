//! The congestion window: CUBIC (RFC 9438), with slow start that ends when delay grows.

use clock::{Instant, Nanos};

const BETA: f64 = 0.7;
const C: f64 = 0.4;
const RENO_ALPHA: f64 = 3.0 * (1.0 - BETA) / (1.0 + BETA);
/// The most that goes at once onto a path that has just changed.
const RESTART_BURST: u64 = 256 << 10;
/// RFC 9406 §4.3: so many slow samples show a queue, and not jitter.
const SLOW_SAMPLES: u8 = 8;

/// Sizes are in bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cubic {
    window: f64,
    threshold: f64,
    /// The window at the last reduction.
    plateau: f64,
    /// What Reno's window would be.
    reno: f64,
    /// When congestion avoidance began, and the seconds from then to the plateau.
    epoch: Option<(Instant, f64)>,
    slow_samples: u8,
}

impl Cubic {
    pub(super) fn new(window: u64) -> Self {
        Self {
            window: window as f64,
            threshold: f64::INFINITY,
            plateau: 0.0,
            reno: 0.0,
            epoch: None,
            slow_samples: 0,
        }
    }

    pub(super) fn window(&self) -> u64 {
        // Windows are far below 4 GiB, and the conversion to 64 bits takes a dozen instructions.
        (self.window as u32).into()
    }

    pub(super) fn in_slow_start(&self) -> bool {
        self.window < self.threshold
    }

    /// Leaves the first slow start once a queue builds, before it overflows.
    pub(super) fn observe_delay(&mut self, rtt: Nanos, min_rtt: Nanos) {
        if self.threshold.is_finite() {
            return;
        }
        let margin = (min_rtt / 2).max(Nanos::millis(4));
        self.slow_samples = if rtt > min_rtt + margin { self.slow_samples + 1 } else { 0 };
        if self.slow_samples == SLOW_SAMPLES {
            self.threshold = self.window;
        }
    }

    pub(super) fn grow(&mut self, acknowledged: u64, segment: u64, rtt: Nanos, now: Instant) {
        let (acknowledged, segment) = (acknowledged as f64, segment as f64);
        if self.in_slow_start() {
            self.window = (self.window + acknowledged).min(self.threshold);
            return;
        }
        let (start, to_plateau) = *self.epoch.get_or_insert_with(|| {
            self.reno = self.window;
            self.plateau = self.plateau.max(self.window);
            (now, ((self.plateau - self.window) / segment / C).cbrt())
        });
        let past_plateau = (now.since(start) + rtt).0 as f64 / 1e9 - to_plateau;
        let cubic = self.plateau + C * past_plateau.powi(3) * segment;
        let target = cubic.clamp(self.window, 1.5 * self.window);
        let share = (acknowledged / self.window).min(1.0);
        let alpha = if self.reno < self.plateau { RENO_ALPHA } else { 1.0 };
        self.reno += alpha * segment * share;
        self.window = (self.window + (target - self.window) * share).max(self.reno);
    }

    /// RFC 9438 §5.8: time in which the window was not used does not count as growth.
    pub(super) fn pause(&mut self) {
        self.epoch = None;
    }

    pub(super) fn reduce(&mut self, segment: u64) {
        // RFC 9438 §4.7: a plateau that falls means a new flow, so leave it more room.
        let yielding = if self.window < self.plateau { (1.0 + BETA) / 2.0 } else { 1.0 };
        self.plateau = self.window * yielding;
        self.threshold = (self.window * BETA).max(2.0 * segment as f64);
        self.window = self.threshold;
        self.epoch = None;
    }

    pub(super) fn cap(&mut self, window: u64) {
        self.window = self.window.min(window as f64);
    }

    pub(super) fn collapse(&mut self, segment: u64) {
        self.window = segment as f64;
        self.epoch = None;
    }

    /// Goes back to the state before a reduction that proved needless.
    pub(super) fn restore(&mut self, before: Self) {
        *self = Self { window: self.window.max(before.window), ..before };
    }

    /// Starts on a new path with a bounded burst, and slow start back to the old window.
    pub(super) fn restart(&mut self, initial: u64) {
        self.threshold = self.threshold.max(self.window);
        self.window = self.window.min(RESTART_BURST as f64).max(initial as f64);
        self.epoch = None;
    }
}
