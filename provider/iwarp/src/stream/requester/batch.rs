//! Requests that wait to be posted together.

use std::collections::VecDeque;

use super::{Entry, Progress};
use crate::{Operation, Payload, WorkRequest};

/// It holds them as a stream does, so that an idle stream can take them without a copy.
#[derive(Debug, Default)]
pub struct Batch(pub(super) VecDeque<Entry>);

impl Batch {
    /// Adds a request that `fill` completes in its place, since the processor stalls on moving one
    /// that has just been written. It starts unsignalled, with an empty list as its payload.
    #[inline(always)]
    pub fn push_with(&mut self, fill: impl FnOnce(&mut WorkRequest)) {
        // `push_back` would build the entry on the stack first.
        self.0.extend(std::iter::once_with(|| {
            let (operation, payload) = (Operation::Local(0), Payload::default());
            let request = WorkRequest { id: 0, operation, payload, signalled: false, fence: false };
            Entry { request, length: 0, progress: Progress::Pending, msn: None }
        }));
        if let Some(entry) = self.0.back_mut() {
            fill(&mut entry.request);
            entry.length = entry.request.payload.length();
        }
    }

    /// Whether it holds no request.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Frees the memory that is not in use.
    pub fn trim(&mut self) {
        self.0.shrink_to_fit();
    }

    /// The requests, in order.
    pub fn into_requests(self) -> impl Iterator<Item = WorkRequest> {
        self.0.into_iter().map(|entry| entry.request)
    }
}
