//! A connection's dst, and the changes that it has been through.

use clock::Instant;
use neigh::{Cause, Dst, Explanation, Metrics, Path, Reason};

#[derive(Clone)]
pub(crate) struct Route {
    dst: Dst,
    pub(super) metrics: Metrics,
    broken: bool,
    pub(crate) changes: u64,
    pub(crate) last_change: Option<(Explanation, Instant)>,
}

impl Route {
    pub(crate) fn new(dst: Dst, metrics: Metrics) -> Self {
        Self { dst, metrics, broken: false, changes: 0, last_change: None }
    }

    /// The dst, unless the host's routing says that nothing may go.
    #[inline]
    pub(crate) fn usable(&self) -> Option<&Dst> {
        (!self.broken).then_some(&self.dst)
    }

    pub(super) fn last_known(&self) -> &Dst {
        &self.dst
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
