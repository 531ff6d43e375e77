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

    /// Its held bytes in `range`, and the part of its loan that follows them there.
    pub(super) fn parts(&self, range: Range<Offset>) -> (&[u8], Option<Loan>) {
        let within = |start, length: usize| {
            (range.start - start).min(length)..(range.end - start).min(length)
        };
        let lent = self.loan.and_then(|Loan { source, by }| {
            let part = within(self.start + self.bytes.len(), source.length as usize);
            let (address, length) = (source.address + part.start as u64, part.len() as u32);
            (length > 0).then_some(Loan { source: Sge { address, length, ..source }, by })
        });
        (self.bytes.get(within(self.start, self.bytes.len())).unwrap_or_default(), lent)
    }

    /// Copies the lent bytes, for which room was left.
    pub(super) fn recall(&mut self, host: &impl Host) -> Result<(), Fault> {
        if let Some(Loan { source, by }) = self.loan {
            read(host, source, by)?.append_to(&mut self.bytes);
            self.loan = None;
        }
        Ok(())
    }
}
