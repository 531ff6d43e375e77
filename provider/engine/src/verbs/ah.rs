//! Address handles.

use super::memory::Pd;
use crate::address::AddressVector;
use crate::sync::Use;

/// An address for datagrams, which keeps its domain in use until it is dropped.
pub struct Ah {
    address: AddressVector,
    _claim: Use,
}

impl Ah {
    pub fn new(pd: &Pd, address: AddressVector) -> Self {
        Self { address, _claim: pd.claim() }
    }

    pub fn address(&self) -> AddressVector {
        self.address
    }
}
