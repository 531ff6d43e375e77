//! Address handles.

use std::fmt;

use super::memory::Pd;
use crate::address::AddressVector;
use crate::ids::Serial;
use crate::sync::Use;

/// An address for datagrams, which keeps its domain in use until it is dropped.
pub struct Ah {
    serial: Serial,
    address: AddressVector,
    _claim: Use,
}

impl Ah {
    pub fn new(pd: &Pd, address: AddressVector) -> Self {
        Self { serial: Serial::next(), address, _claim: pd.claim() }
    }

    pub fn address(&self) -> AddressVector {
        self.address
    }
}

impl fmt::Display for Ah {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "ah {}", self.serial)
    }
}
