//! Notices a thread that posts as fast as it can, and sends a frame for each request.
//!
//! Requests are corked only while the background thread is parked, and only polls that find nothing
//! park it. A sender that is slowed by all those frames may never have to wait for a completion.

use std::ops::Range;

use clock::Instant;

use super::parking::LONGEST_PARK;

/// So many posts in a row are a stream, which is likely to go on.
const STREAM: u32 = 64;
/// The time between two of them is at most this part of the time that one takes.
const GAP_PARTS: u32 = 8;

#[derive(Default)]
pub(crate) struct PostRun {
    length: u32,
    /// From the start of the first post to the end of the last.
    span: Option<Range<Instant>>,
}

impl PostRun {
    /// Takes a post that sent its own frame. If that makes a stream, it says until when to expect
    /// more: for as long again. `has_heard` says that the peer has spoken since the last post.
    pub(crate) fn sent(&mut self, post: Range<Instant>, has_heard: bool) -> Option<Instant> {
        let Range { start, end } = post;
        let goes_on = |run: &Range<Instant>| start.since(run.end) * GAP_PARTS < end.since(start);
        let run = self.span.take().filter(|run| !has_heard && goes_on(run));
        self.length = if run.is_some() { self.length + 1 } else { 1 };
        let first = run.map_or(start, |run| run.start);
        self.span = (self.length < STREAM).then_some(first..end);
        self.span.is_none().then(|| end + (end - first).min(LONGEST_PARK))
    }
}

#[cfg(test)]
mod tests {
    use clock::Nanos;

    use super::*;

    /// For how many microseconds each stream is trusted, among 130 posts of this length.
    fn streams(post: Nanos, gap: Nanos, has_heard: bool) -> Vec<u128> {
        let (mut run, mut now) = (PostRun::default(), Instant::now());
        let post = |_| {
            let start = now + gap;
            now = start + post;
            run.sent(start..now, has_heard).map(|until| (until - now).as_micros())
        };
        (0..130).filter_map(post).collect()
    }

    #[test]
    fn only_posts_with_no_pause_and_no_answer_between_them_are_a_stream() {
        let post = Nanos::micros(5);
        assert_eq!(streams(post, Nanos::ZERO, false), [320, 320]);
        assert_eq!(streams(post, Nanos::micros(1), false), []);
        assert_eq!(streams(post, Nanos::ZERO, true), []);
    }

    #[test]
    fn a_slow_stream_is_trusted_for_one_park_at_most() {
        assert_eq!(streams(Nanos::millis(1), Nanos::ZERO, false), [4000, 4000]);
    }
}
