//! An object's entry in the inventory.

use std::sync::Arc;

use super::inventory::Item;
use super::slot::Hold;
use crate::ids::Serial;

/// The object's handles share it, so the entry goes with the last of them.
pub(crate) struct Listing {
    runtime: Hold,
    pub(crate) serial: Serial,
}

impl Listing {
    pub(crate) fn new(runtime: &Hold, serial: Serial, item: Item) -> Arc<Self> {
        // In a forked child the lock may be held by a thread that is not here.
        if runtime.require_own().is_ok() {
            runtime.inventory.add(serial, item);
        }
        Arc::new(Self { runtime: runtime.clone(), serial })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if self.runtime.require_own().is_ok() {
            self.runtime.inventory.remove(self.serial);
        }
    }
}
