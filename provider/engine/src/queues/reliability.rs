//! InfiniBand's settings of a reliable queue pair.

use std::time::Duration;

use crate::memory::Access;

/// As `ibv_modify_qp` encodes them. They apply to a queue pair that is connected by address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub struct Reliability {
    /// The kinds of request that it serves.
    pub access: Access,
    pub timeout: u8,
    pub retry_count: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
}

impl Reliability {
    /// iWARP's: the regions alone decide on access, and a Send waits for ever.
    pub(super) const IWARP: Self =
        Self { access: Access::all(), timeout: 0, retry_count: 7, rnr_retry: 7, min_rnr_timer: 0 };

    /// How long an adapter would go on resending to a silent peer, if not for ever.
    pub(crate) fn retry_time(self) -> Option<Duration> {
        let one_try = Duration::from_nanos(4096 << self.timeout.min(31));
        (self.timeout != 0).then(|| one_try * (u32::from(self.retry_count) + 1))
    }

    pub(super) fn rnr_retries(self) -> Option<u8> {
        Some(self.rnr_retry).filter(|&retries| retries < 7)
    }

    /// The codes run 10, 20, 30, 40, 60, 80 µs and so on, and 0 follows 31.
    pub(super) fn rnr_timer(self) -> Duration {
        Duration::from_micros(match self.min_rnr_timer {
            1 => 10,
            code @ 2..32 => (20 + 10 * u64::from(code % 2)) << (code / 2 - 1),
            _ => 655_360,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timers_are_those_of_the_manual_page() {
        let micros = |min_rnr_timer| {
            Reliability { min_rnr_timer, ..Reliability::IWARP }.rnr_timer().as_micros()
        };
        assert_eq!([1, 2, 3, 12, 31, 0].map(micros), [10, 20, 30, 640, 491_520, 655_360]);
        let usual = Reliability { timeout: 14, ..Reliability::IWARP };
        assert_eq!(usual.retry_time().map(|time| time.as_millis()), Some(536));
    }
}
