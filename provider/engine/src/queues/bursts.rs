//! Learns how many requests a program posts back to back, so that they can share a frame.
//!
//! A Write and the Send that announces it are such a burst, as are the pieces of an MPI message.
//! The last post of a burst sends them all, so a right guess waits for no poll. After a wrong guess
//! the requests do wait, and no more are held until later bursts have made up for that time.

use std::cell::LazyCell;

use clock::{Instant, Nanos};

use crate::ids::PollCount;

/// The longest time from one post of a burst to the next, which includes sending a frame.
const GAP: Nanos = Nanos::micros(40);
/// So many bytes leave without waiting, so that the peer places them while we frame the rest.
const WORTH_A_FRAME: usize = 32 << 10;
/// A post is held once its burst's length has led the others by so many votes.
const ENOUGH_VOTES: u8 = 8;
const MOST_VOTES: u8 = 16;
/// A wait up to this is worth the frame that it saves, and the rest of it is a debt.
const FAIR_WAIT: Nanos = Nanos::micros(8);
/// What each burst pays off, which bounds the mean cost of wrong guesses.
const REPAYMENT: Nanos = Nanos::micros(1);

/// A thread that posts, and is expected to poll soon. Most posts need not read its clock.
#[derive(Clone, Copy)]
pub(crate) struct Poller<C> {
    pub(crate) polls: PollCount,
    pub(crate) clock: C,
}

#[derive(Default)]
pub(super) struct Bursts {
    /// When the last post was held or fetched, and the thread's polls before it.
    last_post: Option<Instant>,
    polls: PollCount,
    /// The posts in the present burst, and in most of those before it.
    length: usize,
    usual_length: usize,
    votes: u8,
    held: Option<Held>,
    debt: Nanos,
}

#[derive(Clone, Copy)]
struct Held {
    since: Instant,
    bytes: usize,
}

impl Bursts {
    /// Whether a post of `bytes` should wait for the next. `follows` says that earlier requests are
    /// unfinished, without which it starts a burst.
    #[inline(always)]
    pub(super) fn expects_more(
        &mut self,
        bytes: usize,
        follows: bool,
        poller: Poller<impl FnOnce() -> Instant>,
    ) -> bool {
        let now = LazyCell::new(poller.clock);
        let has_polled = std::mem::replace(&mut self.polls, poller.polls) != poller.polls;
        if has_polled || !follows || self.last_post.is_none_or(|last| last + GAP <= *now) {
            self.end_burst();
        }
        self.length += 1;
        if self.length >= self.usual_length || self.votes < ENOUGH_VOTES || self.debt > Nanos::ZERO
        {
            return false;
        }
        let earlier = self.held.unwrap_or(Held { since: *now, bytes: 0 });
        let held = Held { bytes: earlier.bytes + bytes, ..earlier };
        let holds = held.bytes < WORTH_A_FRAME && now.since(held.since) < FAIR_WAIT;
        if holds {
            (self.held, self.last_post) = (Some(held), Some(*now));
        }
        holds
    }

    /// The connection has taken all that waited.
    #[inline]
    pub(super) fn fetched(&mut self, now: Instant) {
        self.last_post = Some(now);
        if let Some(held) = self.held.take() {
            self.debt = now.since(held.since + FAIR_WAIT);
        }
    }

    #[inline]
    fn end_burst(&mut self) {
        let length = std::mem::take(&mut self.length);
        self.debt = Nanos(self.debt.0.saturating_sub(REPAYMENT.0));
        if length == self.usual_length {
            self.votes = MOST_VOTES.min(self.votes + 1);
        } else if self.votes > 0 {
            self.votes -= 1;
        } else {
            self.usual_length = length;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Program {
        bursts: Bursts,
        now: Instant,
        polls: PollCount,
    }

    impl Program {
        fn new() -> Self {
            Self { bursts: Bursts::default(), now: Instant::now(), polls: PollCount::default() }
        }

        /// Posts requests of these sizes, each followed by `gap` µs of work. Says which were held.
        fn post(&mut self, sizes: &[usize], gap: u64) -> Vec<bool> {
            let post = |(index, &bytes)| {
                let poller = Poller { polls: self.polls, clock: || self.now };
                let holds = self.bursts.expects_more(bytes, index > 0, poller);
                if !holds {
                    self.bursts.fetched(self.now);
                }
                self.now += Nanos::micros(gap);
                holds
            };
            sizes.iter().enumerate().map(post).collect()
        }

        /// The same, and then it polls.
        fn burst(&mut self, sizes: &[usize], gap: u64) -> Vec<bool> {
            let held = self.post(sizes, gap);
            self.bursts.fetched(self.now);
            self.polls = self.polls.next();
            held
        }

        /// How many of a thousand such bursts had a post held.
        fn repeat(&mut self, sizes: &[usize], gap: u64) -> usize {
            (0..1000).filter(|_| self.burst(sizes, gap).contains(&true)).count()
        }
    }

    #[test]
    fn the_last_post_of_a_usual_burst_sends_it() {
        let mut program = Program::new();
        assert_eq!(program.burst(&[64; 3], 1), [false; 3]);
        program.repeat(&[64; 3], 1);
        assert_eq!(program.burst(&[64; 3], 1), [true, true, false]);
    }

    #[test]
    fn a_large_burst_leaves_in_parts() {
        let mut program = Program::new();
        program.repeat(&[16 << 10; 4], 1);
        assert_eq!(program.burst(&[16 << 10; 4], 1), [true, false, true, false]);
    }

    #[test]
    fn a_stray_post_that_a_poll_follows_costs_the_bursts_nothing() {
        let mut program = Program::new();
        program.repeat(&[64; 2], 1);
        program.burst(&[64], 1);
        assert_eq!(program.repeat(&[64; 2], 1), 1000);
    }

    #[test]
    fn lone_posts_never_wait_and_posts_far_apart_rarely_do() {
        assert_eq!(Program::new().repeat(&[64], 1), 0);
        assert_eq!(Program::new().repeat(&[64; 2], 50), 0);
        assert!(Program::new().repeat(&[64; 2], 30) < 50);
    }

    #[test]
    fn posts_that_no_poll_follows_wait_a_microsecond_a_burst_on_average() {
        const BURSTS: u64 = 30_000;
        const PAUSE: u64 = 1000;
        for period in [2, 10, 100, 1000, 3000] {
            let (mut program, mut waited) = (Program::new(), 0);
            for round in 0..BURSTS {
                if round % period > 0 {
                    program.burst(&[64; 2], 1);
                } else if program.burst(&[64], PAUSE) == [true] {
                    waited += PAUSE;
                }
            }
            assert!(waited <= BURSTS + PAUSE, "{waited} µs with a lone post in every {period}");
        }
    }
}
