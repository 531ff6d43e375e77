//! ACK hints, by which a sender says whether anything waits for the ACK of a segment.
//!
//! An end offers them by setting PSH on its bare ACKs, which other TCPs neither do nor mind. Once
//! both have, data without PSH is *unhurried*: its ACK may wait some milliseconds for data to ride
//! on. Any segment with PSH ends that wait.

use crate::{Flags, Segment};

#[derive(Debug, Default)]
pub(super) struct AckHints {
    is_enabled: bool,
    we_offered: bool,
    peer_offered: bool,
    /// The caller waits for no ACK.
    is_patient: bool,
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

    /// Learns from a segment, and says whether it is unhurried.
    #[inline]
    pub(super) fn read(&mut self, segment: &Segment) -> bool {
        let is_pushed = segment.flags.contains(Flags::PSH);
        self.peer_offered |= is_pushed && segment.payload.is_empty();
        self.is_enabled && self.peer_offered && !is_pushed
    }

    /// Whether the peer's offer calls for ours, since we may never have another bare ACK to send.
    pub(super) fn owes_offer(&self) -> bool {
        self.is_enabled && self.peer_offered && !self.we_offered
    }

    pub(super) fn flags_of_bare_ack(&mut self) -> Flags {
        self.we_offered = self.is_enabled;
        if self.is_enabled { Flags::PSH } else { Flags::empty() }
    }
}
