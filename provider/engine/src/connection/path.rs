//! A connection's dst, and the changes that it has been through.

use clock::{Instant, Nanos};
use neigh::{Cause, Dst, Explanation, Metrics, Path, Reason};

/// How long the other gateways get, once one has called the peer unreachable.
const TIME_FOR_TRIALS: Nanos = Nanos::millis(1000);

pub(crate) struct Route {
    dst: Dst,
    pub(super) metrics: Metrics,
    broken: bool,
    unreachable_since: Option<Instant>,
    pub(crate) changes: u64,
    pub(crate) last_change: Option<(Explanation, Instant)>,
}

impl Route {
    pub(crate) fn new(dst: Dst, metrics: Metrics) -> Self {
        Self { dst, metrics, broken: false, unreachable_since: None, changes: 0, last_change: None }
    }

    /// The dst, unless the host's routing says that nothing may go.
    #[inline]
    pub(crate) fn usable(&self) -> Option<&Dst> {
        (!self.broken).then_some(&self.dst)
    }

    pub(super) fn last_known(&self) -> &Dst {
        &self.dst
    }

    /// Notes a report that the peer is unreachable, and says whether trials have had their time.
    /// A report from a tentative dst cannot be the first.
    pub(super) fn stays_unreachable(&mut self, tentative: bool, now: Instant) -> bool {
        self.unreachable_since = self.unreachable_since.or((!tentative).then_some(now));
        self.unreachable_since.is_some_and(|since| now >= since + TIME_FOR_TRIALS)
    }

    /// Takes in the path as it now is, and returns its dst if it has one.
    pub(super) fn update(&mut self, path: Path, cause: Explanation, now: Instant) -> Option<Dst> {
        // While a neighbour is being asked, the old one may still deliver.
        self.broken = matches!(path, Path::Broken(reason) if reason != Reason::NoAnswer);
        self.dst = path.dst()?;
        if cause != Explanation::Plain(Cause::Resolved) {
            self.changes += 1;
            self.last_change = Some((cause, now));
        }
        Some(self.dst)
    }
}
