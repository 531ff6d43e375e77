//! Memory that a simulated program registers.

use std::ops::Range;
use std::ptr::NonNull;

use crate::{Access, Mr, Pd};

/// Zeros at first, in which an address is an offset. The engine must not run while it is borrowed.
pub(super) struct Arena(NonNull<[u64]>);

impl Arena {
    pub(super) fn new(length: usize) -> Self {
        Self(Box::leak(vec![0; length.div_ceil(8)].into_boxed_slice()).into())
    }

    pub(super) fn len(&self) -> usize {
        8 * self.0.len()
    }

    pub(super) fn register(&self, pd: &Pd) -> Mr {
        let access = Access::all() - Access::ZERO_BASED;
        // SAFETY: the world drops its ledgers after the devices.
        unsafe { pd.register(self.0.as_ptr().cast(), self.len(), 0, access) }.unwrap()
    }

    pub(super) fn get(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: the allocation is ours, and one thread runs the whole simulation.
        let all = unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.len()) };
        &all[range]
    }

    pub(super) fn get_mut(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: as in `get`.
        let all = unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr().cast(), self.len()) };
        &mut all[range]
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: it is the box that `new` leaked.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}
