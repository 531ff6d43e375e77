//! The buffers into which kernel sockets are read, one for each thread that is reading.

use crate::sync::Mutex;

/// Several of the largest FPDUs, so that few are cut in two and have to be put together.
const SIZE: usize = 256 << 10;

#[derive(Default)]
pub(super) struct ReadBuffers(Mutex<Vec<Box<[u8]>>>);

impl ReadBuffers {
    pub(super) fn lend<T>(&self, read: impl FnOnce(&mut [u8]) -> T) -> T {
        let spare = self.0.lock().pop();
        let mut buffer = spare.unwrap_or_else(|| vec![0; SIZE].into());
        let outcome = read(&mut buffer);
        self.0.lock().push(buffer);
        outcome
    }
}
