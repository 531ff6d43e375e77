//! How two uwarps agree on what the RFCs lack: Send with immediate data, and a limit on RNR retries.
//!
//! The responder offers it in its reply, and the initiator accepts with a sign in the unused offset
//! of its RTR, an empty Write. Any other peer sees only valid iWARP.

use crate::{Agreement, Role, Rtr};

/// "uw", and the version.
const SIGN: u64 = 0x7577_0001;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Extension {
    #[default]
    Off,
    /// The initiator's RTR will tell.
    Offered,
    On,
}

impl Extension {
    pub(super) fn after(agreement: &Agreement) -> Self {
        match (agreement.large_fpdus, agreement.rtr, agreement.role) {
            (true, Some(Rtr::Write), Role::Responder) => Self::Offered,
            _ => Self::Off,
        }
    }

    /// What our RTR has as its offset.
    pub(super) fn sign(self) -> u64 {
        if self == Self::On { SIGN } else { 0 }
    }

    /// Reads the peer's. A later version includes this one.
    pub(super) fn read_sign(&mut self, offset: u64) {
        if *self == Self::Offered {
            *self = if (SIGN..=SIGN | 0xffff).contains(&offset) { Self::On } else { Self::Off };
        }
    }
}
