//! The outgoing byte stream, kept until TCP has it acknowledged.

mod boundaries;
mod chunk;

use std::collections::VecDeque;
use std::ops::{Add, AddAssign, Range, Sub};

use boundaries::Boundaries;
use chunk::Chunk;
pub(crate) use chunk::Loan;
use volatile::Volatile;

use crate::host::read;
use crate::pool::{self, CHUNK};
use crate::{Fault, Host};

/// A position in the outgoing stream, counted from the first byte of the handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Offset(pub u64);

impl Add<usize> for Offset {
    type Output = Self;

    #[inline]
    fn add(self, bytes: usize) -> Self {
        Self(self.0.saturating_add(bytes as u64))
    }
}

impl AddAssign<usize> for Offset {
    #[inline]
    fn add_assign(&mut self, bytes: usize) {
        *self = *self + bytes;
    }
}

impl Sub for Offset {
    type Output = usize;

    /// The bytes from `earlier` to here, or 0 if it is later.
    #[inline]
    fn sub(self, earlier: Self) -> usize {
        self.0.saturating_sub(earlier.0).try_into().unwrap_or(usize::MAX)
    }
}

/// Enough for a connection that only ever has a few small messages in flight.
const SMALL_CHUNK: usize = 2 << 10;
/// The handshake's buffer goes on to hold the ready-to-receive message, or the answer to it.
const READY_TO_RECEIVE: usize = 64;

/// The bytes that TCP sends and resends: the handshake, then FPDUs.
#[derive(Debug, Default)]
pub struct Outbox {
    chunks: VecDeque<Chunk>,
    /// Small buffers, and those that the pool has no room for.
    spare: Vec<Vec<u8>>,
    released: Offset,
    end: Offset,
    boundaries: Boundaries,
}

impl Outbox {
    /// An empty stream, at `Offset(0)`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends handshake bytes.
    pub fn push(&mut self, bytes: &[u8]) {
        if self.end == Offset(0) && self.chunks.is_empty() {
            // Thousands may shake hands at once, and the heap would stay as large as they made it.
            let bytes = Vec::with_capacity(bytes.len().max(READY_TO_RECEIVE));
            self.chunks = [Chunk { start: self.end, bytes, loan: None }].into();
        }
        self.append(bytes);
    }

    fn append(&mut self, bytes: &[u8]) {
        self.tail(bytes.len()).bytes.extend_from_slice(bytes);
        self.end += bytes.len();
    }

    /// The offset after the last byte.
    #[inline]
    pub fn end(&self) -> Offset {
        self.end
    }

    /// Forgets the bytes before `up_to`. The last buffer stays for the next FPDU, until
    /// [`rest`](Self::rest).
    #[inline]
    pub fn release(&mut self, up_to: Offset) {
        self.released = up_to.clamp(self.released, self.end);
        self.boundaries.release(self.released);
        if self.chunks.len() > 1 {
            self.recycle();
        }
    }

    /// Lets other outboxes use the last buffer, if all is released.
    #[inline]
    pub fn rest(&mut self) {
        if self.released == self.end {
            self.recycle();
        }
    }

    fn recycle(&mut self) {
        while let Some(mut chunk) = self.chunks.pop_front_if(|chunk| chunk.end() <= self.released) {
            let outgrown = chunk.bytes.capacity() < CHUNK && !self.chunks.is_empty();
            if !outgrown {
                chunk.bytes.clear();
                self.spare.extend(pool::give(chunk.bytes));
            }
        }
    }

    /// The bytes of `range`, if they are held in the last buffer, as those just framed mostly are.
    #[inline]
    pub fn latest(&self, range: Range<Offset>) -> Option<&[u8]> {
        let last =
            self.chunks.back().filter(|last| range.start >= last.start.max(self.released))?;
        last.bytes.get(range.start - last.start..range.end - last.start)
    }

    /// The bytes of `range` that are not released, in order. Those of a loan that `host` has not
    /// kept readable are missing.
    pub fn views<'a>(
        &'a self,
        range: Range<Offset>,
        host: &'a impl Host,
    ) -> impl Iterator<Item = Volatile<'a>> {
        let view = |Loan { source, by }| read(host, source, by).ok();
        self.parts(range)
            .flat_map(move |(held, lent)| [held.into(), lent.and_then(view).unwrap_or_default()])
            .filter(|view| !view.is_empty())
    }

    /// Like [`views`](Self::views), for a host that provides [`Host::readable`].
    pub fn slices<'a>(
        &'a self,
        range: Range<Offset>,
        host: &'a impl Host,
    ) -> impl Iterator<Item = &'a [u8]> {
        let slice = |Loan { source, by }| {
            host.readable(source.stag, source.address, source.length as usize, by).ok()
        };
        self.parts(range)
            .flat_map(move |(held, lent)| [held, lent.and_then(slice).unwrap_or_default()])
            .filter(|slice| !slice.is_empty())
    }

    fn parts(&self, range: Range<Offset>) -> impl Iterator<Item = (&[u8], Option<Loan>)> {
        let (start, end) = (range.start.max(self.released), range.end);
        let first = self.chunks.partition_point(|chunk| chunk.end() <= start);
        let chunks = self.chunks.range(first..).take_while(move |chunk| chunk.start < end);
        chunks.map(move |chunk| chunk.parts(start..end))
    }

    /// Copies all that the host has lent, whose memory is then left alone. It must come before
    /// [`Stream::flush`](crate::Stream::flush), which gives that memory back to the consumer.
    pub fn recall(&mut self, host: &impl Host) -> Result<(), Fault> {
        self.chunks.iter_mut().try_for_each(|chunk| chunk.recall(host))
    }

    /// How many bytes from `start`, at most `limit`, to send in a frame that is split every
    /// `segment` bytes.
    ///
    /// The frame ends with an FPDU if one ends in it. Where the peer may be siw with CRC on,
    /// neither its end nor a split falls in an FPDU's pad or CRC, which siw takes for a CRC
    /// error. If there are bytes to send, the answer is 0 only for a `limit` below 12.
    #[inline]
    pub fn cut(&self, start: Offset, limit: usize, segment: usize) -> usize {
        self.boundaries.cut(start, self.end.min(start + limit), segment) - start
    }

    /// Like [`cut`](Self::cut) for a single segment, which may end in the middle of an FPDU.
    pub fn cut_latest(&self, start: Offset, limit: usize) -> usize {
        self.boundaries.latest_cut(self.end.min(start + limit)) - start
    }

    /// Frees the memory that is not in use.
    pub fn trim(&mut self) {
        self.rest();
        self.spare = Vec::new();
        self.chunks.shrink_to_fit();
        self.boundaries.trim();
    }

    /// Keeps cuts out of the last `bytes` of every FPDU.
    pub(crate) fn protect_trailers(&mut self, bytes: usize) {
        self.boundaries.trailer = bytes;
    }

    /// Appends the FPDU of `length` bytes that `write` adds to a buffer, or nothing if it fails.
    #[inline(always)]
    pub(crate) fn push_fpdu<E>(
        &mut self,
        length: usize,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let buffer = &mut self.tail(length).bytes;
        let before = buffer.len();
        write(buffer).inspect_err(|_| buffer.truncate(before))?;
        debug_assert_eq!(buffer.len() - before, length);
        self.boundaries.record(self.end, length);
        self.end += length;
        Ok(())
    }

    /// Appends an FPDU of `length` bytes: what `head` adds to a buffer, the loan, and zeros.
    pub(crate) fn push_lent_fpdu(
        &mut self,
        length: usize,
        head: impl FnOnce(&mut Vec<u8>),
        loan: Loan,
    ) {
        let start = self.end;
        let chunk = self.tail(length);
        head(&mut chunk.bytes);
        chunk.loan = Some(loan);
        self.end = chunk.end();
        self.append(&[0; 7][..start + length - self.end]);
        self.boundaries.record(start, length);
    }

    /// The last chunk, with room for `length` more bytes.
    #[inline]
    fn tail(&mut self, length: usize) -> &mut Chunk {
        if !self.chunks.back().is_some_and(|chunk| chunk.has_room(length)) {
            self.add_chunk(length);
        }
        let last = self.chunks.len() - 1;
        &mut self.chunks[last]
    }

    fn add_chunk(&mut self, length: usize) {
        self.rest();
        let fresh = || {
            let has_grown = |last: &Chunk| last.bytes.capacity() >= SMALL_CHUNK;
            let small = length <= SMALL_CHUNK && !self.chunks.back().is_some_and(has_grown);
            Vec::with_capacity(if small { SMALL_CHUNK } else { CHUNK.max(length) })
        };
        let used = pool::take().or_else(|| self.spare.pop());
        let bytes = used.filter(|bytes| bytes.capacity() >= length).unwrap_or_else(fresh);
        self.chunks.push_back(Chunk { start: self.end, bytes, loan: None });
    }
}
