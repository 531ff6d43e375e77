//! Notices a thread that posts as fast as it can, and sends a frame for each request.
//!
//! Requests are corked only while the background thread is parked, and only polls that find nothing
//! park it. A sender that is slowed by all those frames may never have to wait for a completion.

use std::ops::Range;

use clock::{Instant, Nanos};

use super::parking::LONGEST_PARK;

/// So many posts in a row are a stream, which is likely to go on.
const STREAM: u32 = 64;
/// The time between a stream's posts is at most this part of the time that they take. It is the
/// sums that count, since the background thread may take the core in any one gap.
const GAP_PARTS: u32 = 8;

#[derive(Default)]
pub(crate) struct PostRun {
    length: u32,
    /// When the first post began.
    since: Option<Instant>,
    /// The time spent in the posts.
    posting: Nanos,
}

impl PostRun {
    /// Takes a post that sent its own frame. If that makes a stream, it says until when to expect
    /// more: for as long again. `has_heard` says that the peer has spoken since the last post.
    pub(crate) fn sent(&mut self, post: Range<Instant>, has_heard: bool) -> Option<Instant> {
        let Range { start, end } = post;
        if has_heard {
            *self = Self::default();
        }
        let span = end.since(*self.since.get_or_insert(start));
        (self.length, self.posting) = (self.length + 1, self.posting + end.since(start));
        if self.length < STREAM {
            return None;
        }
        let posting = std::mem::take(self).posting;
        (span < posting + posting / GAP_PARTS).then(|| end + span.min(LONGEST_PARK.into()))
    }
}

#[cfg(test)]
mod tests {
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
    fn a_few_interruptions_do_not_hide_a_stream_but_a_long_pause_ends_it() {
        for (pause, is_stream) in [(Nanos::micros(5), true), (Nanos::micros(50), false)] {
            let (mut run, mut now) = (PostRun::default(), Instant::now());
            let post = |count: u32| {
                let start = if count.is_multiple_of(10) { now + pause } else { now };
                now = start + Nanos::micros(5);
                run.sent(start..now, false)
            };
            assert_eq!((0..STREAM).filter_map(post).count() == 1, is_stream);
        }
    }

    #[test]
    fn a_slow_stream_is_trusted_for_one_park_at_most() {
        assert_eq!(streams(Nanos::millis(1), Nanos::ZERO, false), [4000, 4000]);
    }
}
