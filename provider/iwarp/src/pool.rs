//! Empty full-size buffers, shared by the outboxes and deframers that one thread serves.
//!
//! With many connections in turn, each then fills memory that the last one left in the cache.

use std::cell::RefCell;

/// Holds the largest FPDU, so that none is split, and stays below malloc's threshold for `mmap`.
pub(crate) const CHUNK: usize = 65 << 10;
const MOST: usize = 16;

thread_local! {
    /// A stack, so that the buffer used next is the one used last.
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn take() -> Option<Vec<u8>> {
    POOL.try_with(|pool| pool.borrow_mut().pop()).ok()?
}

/// Returns the buffer if there is no room for it.
pub(crate) fn give(buffer: Vec<u8>) -> Option<Vec<u8>> {
    let mut buffer = Some(buffer);
    let _ = POOL.try_with(|pool| {
        let pool = &mut *pool.borrow_mut();
        pool.extend(buffer.take_if(|it| it.capacity() == CHUNK && pool.len() < MOST));
    });
    buffer
}
