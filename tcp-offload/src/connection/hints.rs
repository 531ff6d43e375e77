//! ACK hints, by which a sender says whether anything waits for the ACK of a segment.
//!
//! An end offers them by setting PSH on its bare ACKs, which other TCPs neither do nor mind. Once
//! both have, data without PSH is *unhurried*: its ACK may wait some milliseconds for data to ride
//! on. Any segment with PSH ends that wait.
//!
//! Unhurried data is a *reply* if it carries the first ACK of data that was not one. Should it be
//! lost, the peer misses that ACK and repeats itself. A reply thus needs no short timer of its own,
//! and its ACK may wait for the next request.

use crate::receive::AckHold;
use crate::{Flags, Segment};

#[derive(Debug, Default)]
pub(super) struct AckHints {
    is_enabled: bool,
    we_offered: bool,
    peer_offered: bool,
    /// The caller waits for no ACK.
    is_patient: bool,
    /// How long the ACK of the peer's latest data may wait, if that was unhurried.
    peers_hold: Option<AckHold>,
}

impl AckHints {
    pub(super) fn enable(&mut self) {
        self.is_enabled = true;
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    pub(super) fn set_patient(&mut self, is_patient: bool) {
        self.is_patient = is_patient;
    }

    /// Whether our data may be unhurried.
    pub(super) fn may_wait(&self) -> bool {
        self.is_enabled && self.peer_offered && self.is_patient
    }

    /// How long the peer may hold the ACK of new data, which does or does not carry an ACK we owe.
    #[inline]
    pub(super) fn hold_of_ours(&self, settles_ack: bool) -> AckHold {
        AckHold::new(settles_ack && self.peers_hold != Some(AckHold::Reply))
    }

    /// Learns from a segment, and says how long its ACK may wait, if it is unhurried.
    /// `answers_request` says that it acknowledges data of ours which was no reply.
    #[inline]
    pub(super) fn read(&mut self, segment: &Segment, answers_request: bool) -> Option<AckHold> {
        let is_pushed = segment.flags.contains(Flags::PSH);
        self.peer_offered |= is_pushed && segment.payload.is_empty();
        let is_unhurried = self.is_enabled && self.peer_offered && !is_pushed;
        let hold = is_unhurried.then(|| AckHold::new(answers_request));
        if !segment.payload.is_empty() {
            self.peers_hold = hold;
        }
        hold
    }

    /// Whether the peer's offer calls for ours. The next ACK then leaves bare, as no other may.
    pub(super) fn owes_offer(&self) -> bool {
        self.is_enabled && self.peer_offered && !self.we_offered
    }

    pub(super) fn flags_of_bare_ack(&mut self) -> Flags {
        self.we_offered = self.is_enabled;
        if self.is_enabled { Flags::PSH } else { Flags::empty() }
    }
}
