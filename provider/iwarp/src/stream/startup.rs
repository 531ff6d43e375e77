//! The first moments of a stream: who may speak when, and the empty messages that say so.

use std::time::Duration;

use clock::Instant;

use crate::{Agreement, Cause, Role, Rtr};

/// How long a responder without peer-to-peer mode waits for the initiator to speak first.
/// RFC 5044 §7.1.2 says for ever, but siw sends no RTR even if its application only listens.
/// Speaking before it has read our reply would fail its connect.
const GRACE: Duration = Duration::from_millis(200);
/// How long a responder waits for an RTR that it was promised.
const RTR_TIMEOUT: Duration = Duration::from_secs(10);
/// siw may overlook what arrives just after it has sent its reply, until more arrives. These are
/// the pauses before each empty Write that wakes it.
const NUDGE_PAUSES_MS: [u64; 5] = [2, 10, 50, 250, 1250];

#[derive(Debug)]
enum Phase {
    /// A responder that may not send yet.
    Holding {
        until: Instant,
    },
    /// An initiator whose peer may not have noticed its first FPDUs.
    Nudging {
        at: Instant,
        sent: usize,
    },
    /// A responder whose grace period has passed in silence.
    Unheard,
    Running,
}

#[derive(Debug)]
pub(super) struct Startup {
    phase: Phase,
    rtr: Option<Rtr>,
    /// An empty message to send ahead of the next request.
    pub(super) due: Option<Rtr>,
}

impl Startup {
    pub(super) fn new(agreement: &Agreement, now: Instant) -> Self {
        let rtr = agreement.rtr;
        let phase = match agreement.role {
            Role::Responder => Phase::Holding { until: now + rtr.map_or(GRACE, |_| RTR_TIMEOUT) },
            Role::Initiator if agreement.large_fpdus => Phase::Running,
            Role::Initiator => nudging(0, now),
        };
        Self { phase, rtr, due: rtr.filter(|_| agreement.role == Role::Initiator) }
    }

    #[inline]
    pub(super) fn is_ready(&self) -> bool {
        !matches!(self.phase, Phase::Holding { .. })
    }

    /// Whether a request would be the first FPDU of the connection, which is the initiator's to send.
    #[inline]
    pub(super) fn is_unheard(&self) -> bool {
        matches!(self.phase, Phase::Unheard)
    }

    /// Notes a good FPDU from the peer, and says which RTR it ought to be, if any.
    #[inline]
    pub(super) fn heard(&mut self) -> Option<Rtr> {
        match self.phase {
            Phase::Holding { .. } | Phase::Unheard => {
                self.phase = Phase::Running;
                return self.rtr;
            }
            // Only in peer-to-peer mode does a responder that speaks prove that it has read.
            Phase::Nudging { .. } if self.rtr.is_some() => self.phase = Phase::Running,
            _ => {}
        }
        None
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Holding { until: deadline } | Phase::Nudging { at: deadline, .. } => {
                Some(deadline)
            }
            Phase::Unheard | Phase::Running => None,
        }
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) -> Result<(), Cause> {
        if self.deadline().is_none_or(|deadline| now < deadline) {
            return Ok(());
        }
        self.phase = match self.phase {
            Phase::Holding { .. } if self.rtr.is_some() => return Err(Cause::SETUP),
            Phase::Nudging { sent, .. } => {
                self.due.get_or_insert(Rtr::Write);
                nudging(sent + 1, now)
            }
            _ => Phase::Unheard,
        };
        Ok(())
    }
}

fn nudging(sent: usize, now: Instant) -> Phase {
    match NUDGE_PAUSES_MS.get(sent) {
        Some(&pause) => Phase::Nudging { at: now + Duration::from_millis(pause), sent },
        None => Phase::Running,
    }
}
