//! One copy of each set of metrics, since thousands of flows mostly have the same few.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::Metrics;

/// Bounds the search. A set that has been forgotten only gets a second copy.
const MOST: usize = 8;

/// The sets that were new most recently, newest first.
#[derive(Default)]
pub(super) struct SharedMetrics(VecDeque<Arc<Metrics>>);

impl SharedMetrics {
    pub(super) fn share(&mut self, metrics: Metrics) -> Arc<Metrics> {
        if let Some(known) = self.0.iter().find(|known| ***known == metrics) {
            return Arc::clone(known);
        }
        let new = Arc::new(metrics);
        self.0.truncate(MOST - 1);
        self.0.push_front(Arc::clone(&new));
        new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_metrics_share_a_copy_and_others_keep_their_values() {
        let with_hops = |hops| Metrics { hop_limit: Some(hops), ..Metrics::default() };
        let mut shared = SharedMetrics::default();
        let all: Vec<_> = (0..20).map(|hops| shared.share(with_hops(hops))).collect();
        assert!(Arc::ptr_eq(&all[19], &shared.share(with_hops(19))));
        assert!((0..).zip(all).all(|(hops, metrics)| *metrics == with_hops(hops)));
        assert_eq!(shared.0.len(), MOST);
    }
}
