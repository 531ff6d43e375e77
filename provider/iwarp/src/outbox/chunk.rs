//! A stretch of the outgoing stream: bytes that we hold, then perhaps some that the host has lent.

use std::ops::Range;

use super::Offset;
use crate::host::read;
use crate::{Fault, Host, Reader, Sge};

/// Payload that is sent from registered memory, without a copy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loan {
    pub(crate) source: Sge,
    pub(crate) by: Reader,
}

#[derive(Debug)]
pub(super) struct Chunk {
    pub(super) start: Offset,
    pub(super) bytes: Vec<u8>,
    pub(super) loan: Option<Loan>,
}

impl Chunk {
    #[inline]
    pub(super) fn end(&self) -> Offset {
        self.start + self.bytes.len() + self.loan.map_or(0, |loan| loan.source.length as usize)
    }

    #[inline]
    pub(super) fn has_room(&self, length: usize) -> bool {
        self.loan.is_none() && self.bytes.capacity() - self.bytes.len() >= length
    }

    /// Its held and its lent bytes in `range`. Either may be empty.
    pub(super) fn slices<'a>(&'a self, range: Range<Offset>, host: &'a impl Host) -> [&'a [u8]; 2] {
        let within = |start, length: usize| {
            (range.start - start).min(length)..(range.end - start).min(length)
        };
        let lent = self.loan.and_then(|Loan { source, by }| {
            let part = within(self.start + self.bytes.len(), source.length as usize);
            let (address, length) = (source.address + part.start as u64, part.len() as u32);
            read(host, Sge { address, length, ..source }, by).ok()
        });
        [self.bytes.get(within(self.start, self.bytes.len())), lent].map(Option::unwrap_or_default)
    }

    /// Copies the lent bytes, for which room was left.
    pub(super) fn recall(&mut self, host: &impl Host) -> Result<(), Fault> {
        if let Some(Loan { source, by }) = self.loan {
            self.bytes.extend_from_slice(read(host, source, by)?);
            self.loan = None;
        }
        Ok(())
    }
}
