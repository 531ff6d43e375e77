//! The caller's two byte streams, as TCP sees them.

/// A place in a stream, in bytes from its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub u64);

/// The bytes to send. The caller keeps each until it is acknowledged.
pub trait Outgoing {
    /// The end of what is ready to send. It never moves back.
    fn end(&self) -> Offset;

    /// How many bytes, up to `limit`, a frame from `start` may hold if it is split every `segment`
    /// bytes. `start + limit` never passes [`end`](Self::end).
    ///
    /// Zero declines the limit. TCP then waits for more room or asks again with more. If it has no
    /// more to offer and nothing else would make progress, it cuts at the limit.
    fn cut(&self, start: Offset, limit: usize, segment: usize) -> usize;

    /// Likewise for one segment that tries whether the path carries `size` bytes, and so should
    /// come as near to that as it may.
    fn cut_probe(&self, start: Offset, size: usize) -> usize {
        self.cut(start, size, size)
    }

    /// Whether more bytes will be ready as soon as these have been sent.
    fn has_more(&self) -> bool {
        false
    }
}

/// A stream that ends here and may be cut anywhere.
impl Outgoing for Offset {
    fn end(&self) -> Offset {
        *self
    }

    fn cut(&self, _start: Offset, limit: usize, _segment: usize) -> usize {
        limit
    }
}

/// Takes the received bytes, in order.
pub trait Reader {
    /// Returns how many of the bytes it took. Taking fewer than all is a stall: TCP offers no more
    /// until [`Connection::resume`](crate::Connection::resume).
    fn read(&mut self, bytes: &[u8]) -> usize;

    /// Hears how far our own stream is acknowledged, ahead of a segment's bytes, which may be the
    /// answer to it.
    #[inline]
    fn acknowledged(&mut self, _up_to: Offset) {}
}

/// Collects the whole stream.
impl Reader for Vec<u8> {
    fn read(&mut self, bytes: &[u8]) -> usize {
        self.extend_from_slice(bytes);
        bytes.len()
    }
}
