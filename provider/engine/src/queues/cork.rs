//! Decides whether new requests leave at once, or wait to share a frame with those that follow.
//!
//! One frame costs as much as dozens of small FPDUs, but a lone request must not wait.

use clock::Instant;

use super::bursts::{Bursts, Poller};

/// With this many requests unfinished, the program is streaming and not waiting on each.
const STREAMING: usize = 4;
/// The most posts that wait to share a frame.
const BATCH: usize = 128;
/// After this many unsignalled posts, a signalled one ends the batch: the program is about to need
/// its completion.
const UNSIGNALLED_RUN: usize = 16;

#[derive(Default)]
pub(super) struct Cork {
    /// Posts that have waited since the connection last fetched requests.
    held: usize,
    /// Unsignalled posts in a row.
    unsignalled: usize,
    /// The last fetch took a batch, so the next request most likely starts another.
    batching: bool,
    bursts: Bursts,
}

/// One call's requests.
#[derive(Clone, Copy)]
pub(super) struct Post {
    /// The requests before them that are unfinished.
    pub(super) earlier: usize,
    pub(super) signalled: bool,
    pub(super) bytes: usize,
}

impl Cork {
    /// Whether the post waits, at most until the next poll. It never does unless there is a `poller`.
    #[inline(always)]
    pub(super) fn holds(
        &mut self,
        post: Post,
        poller: Option<Poller<impl FnOnce() -> Instant>>,
    ) -> bool {
        let Post { earlier, signalled, bytes } = post;
        let ends_run = signalled && self.unsignalled >= UNSIGNALLED_RUN;
        self.unsignalled = if signalled { 0 } else { self.unsignalled + 1 };
        let streaming = earlier >= STREAMING || self.batching && (earlier > 0 || !signalled);
        let holds = match poller {
            None => false,
            Some(_) if streaming => !ends_run && self.held < BATCH,
            Some(poller) => self.bursts.expects_more(bytes, earlier > 0, poller),
        };
        self.held += usize::from(holds);
        holds
    }

    /// How many posts are waiting.
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.held
    }

    /// The connection has taken all that waited.
    #[inline]
    pub(super) fn fetched(&mut self, now: Instant) {
        self.bursts.fetched(now);
        if self.held > 0 {
            self.batching = std::mem::take(&mut self.held) >= STREAMING;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::PollCount;

    const POLLER: Option<Poller<fn() -> Instant>> =
        Some(Poller { polls: PollCount(0), clock: Instant::now });
    const LONE: Post = Post { earlier: 0, signalled: true, bytes: 64 };
    const STREAMED: Post = Post { earlier: STREAMING, signalled: true, bytes: 64 };

    #[test]
    fn a_lone_request_leaves_at_once_even_after_a_batch() {
        let mut cork = Cork::default();
        assert!(!cork.holds(LONE, POLLER));
        assert!((0..STREAMING).all(|_| cork.holds(STREAMED, POLLER)));
        cork.fetched(Instant::now());
        assert!(cork.holds(Post { earlier: 1, ..LONE }, POLLER));
        assert!(!cork.holds(LONE, POLLER));
    }

    #[test]
    fn nothing_waits_for_a_poll_that_is_not_expected() {
        assert!(!Cork::default().holds(STREAMED, POLLER.filter(|_| false)));
    }

    #[test]
    fn a_batch_ends_when_it_is_full_or_the_program_will_want_a_completion() {
        let mut cork = Cork::default();
        assert_eq!((0..1000).take_while(|_| cork.holds(STREAMED, POLLER)).count(), BATCH);
        cork.fetched(Instant::now());
        let unsignalled = Post { signalled: false, ..STREAMED };
        assert!((0..UNSIGNALLED_RUN).all(|_| cork.holds(unsignalled, POLLER)));
        assert!(!cork.holds(STREAMED, POLLER));
    }
}
