//! Draws an ACK from a peer that is holding it back, by repeating one byte that it already has.
//!
//! Old data must be answered at once (RFC 9293 §3.10.7.4). Linux limits its answers to an empty
//! probe to two a second, but not those to data. The byte is in no flight, so neither its loss nor
//! the report of its duplicate counts as congestion.

use clock::{Instant, Nanos};

use super::Sender;

/// What a peer that is about to answer may take, beyond the round trip.
const PATIENCE: Nanos = Nanos::micros(200);

/// There is one prompt at most between two ACKs of new data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Prompt {
    Unused,
    Due,
    Sent,
}

impl Sender {
    pub(crate) fn prompt_deadline(&self) -> Option<Instant> {
        let may_be_held = self.outstanding() > 0 && self.is_lone() && !self.has_resent();
        let possible = self.prompt == Prompt::Unused && self.unacknowledged > 0;
        let since = self.timer.filter(|_| may_be_held && possible)?;
        Some(since + self.rtt.min() + self.rtt.min() / 4 + PATIENCE)
    }

    pub(crate) fn prompt_ack(&mut self, now: Instant) {
        if self.prompt_deadline().is_some_and(|deadline| deadline <= now) {
            self.prompt = Prompt::Due;
            // The ACK is overdue only once the prompt has had its own round trip.
            self.timer = Some(now);
        }
    }

    /// The offset of the byte to repeat, if a prompt is due.
    pub(crate) fn take_prompt(&mut self) -> Option<u64> {
        (self.prompt == Prompt::Due).then(|| {
            self.prompt = Prompt::Sent;
            self.unacknowledged - 1
        })
    }
}
