//! Monotonic time in one machine word.
//!
//! A message passes dozens of deadlines on its way. The standard `Instant` has seconds and
//! nanoseconds apart, and each sum or difference is a call that checks and normalises both.

mod stops;

use std::num::NonZero;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::time::Duration;

pub use stops::skip_any_stop_after;

/// A reading of `CLOCK_MONOTONIC`, in nanoseconds. Its arithmetic saturates, and never panics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(NonZero<u64>);

impl Instant {
    /// The clock's zero, which all processes of a host share. It leaves room for times before it.
    pub const ORIGIN: Self = Self(NonZero::new(1 << 62).unwrap());

    /// The present, less the [stops](skip_any_stop_after) that this process has skipped.
    #[inline]
    pub fn now() -> Self {
        stops::less_stops(Self::on_host)
    }

    /// The present by the host's clock, for a deadline that the program has set.
    #[inline]
    pub fn on_host() -> Self {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` has room for the answer. Linux always has this clock.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &raw mut time) };
        Self(
            Self::ORIGIN.0.saturating_add(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64),
        )
    }

    /// The time from `earlier` to this, or zero if that is later.
    #[inline]
    pub fn since(self, earlier: Self) -> Nanos {
        Nanos(self.0.get().saturating_sub(earlier.0.get()))
    }

    /// The latest time up to this one on a grid of `step`, by which deadlines can fall due together.
    #[inline]
    #[must_use]
    pub fn round_down(self, step: Nanos) -> Self {
        let excess = self.0.get().checked_rem(step.0).unwrap_or(0);
        NonZero::new(self.0.get() - excess).map_or(self, Self)
    }

    /// The time from this to the present.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }
}

/// A length of time, for sums that are done for each message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nanos(pub u64);

impl Nanos {
    /// No time.
    pub const ZERO: Self = Self(0);

    /// So many microseconds.
    pub const fn micros(count: u64) -> Self {
        Self(count * 1000)
    }

    /// So many milliseconds.
    pub const fn millis(count: u64) -> Self {
        Self::micros(count * 1000)
    }
}

impl From<Duration> for Nanos {
    #[inline]
    fn from(time: Duration) -> Self {
        Self(
            time.as_secs().saturating_mul(1_000_000_000).saturating_add(time.subsec_nanos().into()),
        )
    }
}

impl From<Nanos> for Duration {
    #[inline]
    fn from(time: Nanos) -> Self {
        Self::from_nanos(time.0)
    }
}

impl Add for Nanos {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Mul<u32> for Nanos {
    type Output = Self;

    #[inline]
    fn mul(self, factor: u32) -> Self {
        Self(self.0.saturating_mul(factor.into()))
    }
}

impl Div<u32> for Nanos {
    type Output = Self;

    #[inline]
    fn div(self, parts: u32) -> Self {
        Self(self.0 / u64::from(parts))
    }
}

impl<T: Into<Nanos>> Add<T> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, time: T) -> Self {
        Self(self.0.saturating_add(time.into().0))
    }
}

impl<T: Into<Nanos>> AddAssign<T> for Instant {
    #[inline]
    fn add_assign(&mut self, time: T) {
        *self = *self + time;
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn sub(self, time: Duration) -> Self {
        let earlier = self.0.get().saturating_sub(Nanos::from(time).0);
        Self(NonZero::new(earlier).unwrap_or(NonZero::<u64>::MIN))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Zero if `earlier` is later.
    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        self.since(earlier).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_time_with_the_standard_clock() {
        let (outer, start) = (std::time::Instant::now(), Instant::now());
        std::thread::sleep(Duration::from_millis(2));
        assert!(start.elapsed() >= Duration::from_millis(2));
        assert!(start.elapsed() <= outer.elapsed());
    }

    #[test]
    fn sums_are_exact_and_reach_back_before_the_boot() {
        let (now, year) = (Instant::now(), Duration::new(365 * 86_400, 999_999_999));
        assert_eq!((now + year - now, now - (now - year)), (year, year));
    }

    #[test]
    fn extremes_saturate() {
        let now = Instant::now();
        assert_eq!(now + Duration::MAX, now + Duration::MAX + Nanos(1));
        assert!(now - Duration::MAX < now && now < now + Duration::MAX);
        assert_eq!(now - (now + Nanos(1)), Duration::ZERO);
    }
}
