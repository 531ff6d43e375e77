//! Reads the frames that are too large for a slot, which wait in the socket's queue.

use std::collections::VecDeque;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

use socket2::Socket;

use super::socket::VNET_HEADER_LEN;

/// The buffers that are used again. More are needed only while that many frames are kept.
const MOST_BUFFERS: usize = 32;
/// A frame is read to the start of a page, so its payload lands at least 64 bytes in. Zen 3 copies
/// at a tenth of its speed from the start of one page to the first 32 bytes of another.
const PAGE: usize = 4096;

/// Memory that a kept frame shares, until it is dropped.
pub(super) type Buffer = Arc<Vec<u8>>;

#[derive(Debug, Default)]
pub(super) struct Overflow {
    /// The first holds the latest frame.
    buffers: VecDeque<Buffer>,
    frame: Range<usize>,
}

impl Overflow {
    /// Takes the next frame off the queue, and says whether it has `len` bytes.
    #[inline(never)]
    pub(super) fn read(&mut self, mut socket: &Socket, len: usize) -> bool {
        let (buffer, total) = (self.free_buffer(), VNET_HEADER_LEN + len);
        let lacking = (PAGE + total).saturating_sub(buffer.len());
        if buffer.try_reserve(lacking).is_ok() {
            buffer.resize(buffer.len() + lacking, 0);
        }
        let start = buffer.as_ptr().addr().wrapping_neg() % PAGE;
        // Even a read into nothing takes the frame, which keeps the queue in step with the ring.
        let read = socket.read(buffer.get_mut(start..).unwrap_or_default());
        self.frame = start + VNET_HEADER_LEN..start + total;
        read.is_ok_and(|read| read == total)
    }

    /// The frame that has just been read, and its buffer.
    #[inline]
    pub(super) fn latest(&self) -> (&[u8], &Buffer) {
        (&self.buffers[0][self.frame.clone()], &self.buffers[0])
    }

    /// Brings to the front a buffer that no frame shares.
    fn free_buffer(&mut self) -> &mut Vec<u8> {
        let free = self.buffers.iter().position(|it| Arc::strong_count(it) == 1);
        let buffer = free.and_then(|index| self.buffers.remove(index)).unwrap_or_default();
        self.buffers.truncate(MOST_BUFFERS - 1);
        self.buffers.push_front(buffer);
        Arc::make_mut(&mut self.buffers[0])
    }
}
