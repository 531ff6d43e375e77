//! Address handles.

use std::fmt;
use std::sync::Arc;

use super::memory::Pd;
use crate::address::AddressVector;
use crate::ids::Serial;
use crate::runtime::{Item, Listing};
use crate::sync::Use;

/// An address for datagrams, which keeps its domain in use until it is dropped.
pub struct Ah {
    listing: Arc<Listing>,
    address: AddressVector,
    _claim: Use,
}

impl Ah {
    pub fn new(pd: &Pd, address: AddressVector) -> Self {
        let listing = Listing::new(pd.runtime(), Serial::next(), Item::Address(pd.id()));
        Self { listing, address, _claim: pd.claim() }
    }

    pub fn address(&self) -> AddressVector {
        self.address
    }
}

impl fmt::Display for Ah {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "ah {}", self.listing.serial)
    }
}
