//! Recognises a thread that trades Writes with one peer, and waits for each by spinning on memory.
//!
//! Such a thread makes no call while it waits, so the background thread has to take its core for
//! every message. It is far quicker for the post itself to poll until the answer has come.

use crate::ids::{PollCount, QpNumber};
use crate::queues::RequestCount;

/// So many rounds in a row make a ping-pong.
const ROUNDS: u8 = 8;
/// A thread that polls more often between two posts reads the frames itself.
const MOST_POLLS: u32 = 2;

/// A post on an idle queue pair, to which the peer has sent nothing but Writes since the last one.
#[derive(Clone, Copy)]
pub(crate) struct Answer {
    pub(crate) qp: QpNumber,
    /// The queue pair's requests before and after the post.
    pub(crate) before: RequestCount,
    pub(crate) after: RequestCount,
}

/// One thread's latest answers.
#[derive(Default)]
pub(crate) struct PingPong {
    last: Option<Answer>,
    /// The thread's polls when that post returned.
    polls: PollCount,
    rounds: u8,
}

impl PingPong {
    /// Says whether the post should poll for the peer's next Write.
    pub(crate) fn answered(&mut self, answer: Answer, polls: PollCount) -> bool {
        let follows = |last: Answer| (last.qp, last.after) == (answer.qp, answer.before);
        let goes_on =
            self.last.replace(answer).is_some_and(follows) && polls.since(self.polls) <= MOST_POLLS;
        self.rounds = if goes_on { ROUNDS.min(self.rounds + 1) } else { 0 };
        self.polls = polls;
        self.rounds == ROUNDS
    }

    /// The post has polled, which says nothing of the program.
    pub(crate) fn returned(&mut self, polls: PollCount) {
        self.polls = polls;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a hundred answers poll, if they go to `peers` queue pairs in turn, and each is
    /// followed by so many other posts and polls.
    fn polling_answers(peers: u32, other_posts: usize, polls: u32) -> usize {
        let mut record = PingPong::default();
        let answers = (0..100).filter(|&round: &u32| {
            let before = (round / peers) as usize * (1 + other_posts);
            let (before, after) = (RequestCount(before), RequestCount(before + 1));
            let answer = Answer { qp: QpNumber(round % peers), before, after };
            record.answered(answer, PollCount(round * polls))
        });
        answers.count()
    }

    #[test]
    fn a_thread_that_answers_each_write_and_hardly_polls_plays_ping_pong() {
        assert_eq!(polling_answers(1, 0, 0), 92);
        assert_eq!(polling_answers(1, 0, 1), 92);
    }

    #[test]
    fn a_post_is_not_held_up_if_others_may_follow_it_or_the_thread_polls_anyway() {
        assert_eq!(polling_answers(2, 0, 0), 0);
        assert_eq!(polling_answers(1, 1, 0), 0);
        assert_eq!(polling_answers(1, 0, 10), 0);
    }
}
