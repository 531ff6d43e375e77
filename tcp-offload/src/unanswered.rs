//! Tells the SYNs that nobody answers from those that the host passes on.
//!
//! A packet socket sees a SYN before the host's NAT does, which may give it to a container or to
//! another port. A SYN that found a listener there is not sent again, so only a repeat is refused.

use std::collections::HashSet;

use crate::{Segment, SeqNumber, Tuple};

/// Beyond this all are forgotten, which delays their refusal by one more repeat.
const MOST: usize = 16384;

/// The SYNs that have reached a reserved port on which we do not listen.
#[derive(Debug, Default)]
pub struct UnansweredSyns(HashSet<(Tuple, SeqNumber)>);

impl UnansweredSyns {
    /// Notes `syn`, and says whether it has come before and so may be refused.
    pub fn is_repeat(&mut self, syn: &Segment) -> bool {
        let key = (syn.tuple, syn.seq);
        if self.0.len() == MOST && !self.0.contains(&key) {
            self.0.clear();
        }
        !self.0.insert(key)
    }
}
