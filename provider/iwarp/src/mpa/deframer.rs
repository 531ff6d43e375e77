//! Finds the FPDUs in bytes that are cut anywhere, and checks each before anyone sees it.

use super::layout::{LENGTH_FIELD, Markers, fpdu_size};
use crate::crc::Crc32c;
use crate::pool::{self, CHUNK};
use crate::{Agreement, Cause};

/// Moves bytes from `input` to `buffer` until that has `length`, and says whether it does.
pub(super) fn top_up(buffer: &mut Vec<u8>, length: usize, input: &mut &[u8]) -> bool {
    let (taken, rest) = input.split_at(length.saturating_sub(buffer.len()).min(input.len()));
    buffer.extend_from_slice(taken);
    *input = rest;
    buffer.len() >= length
}

#[derive(Debug)]
pub(crate) struct Deframer {
    crc: bool,
    markers: Option<Markers>,
    /// As much as has arrived of an FPDU that was cut. The buffer is only borrowed, or
    /// connections that are used in turn would each keep one until they are idle.
    partial: Vec<u8>,
    /// The current FPDU, less its markers.
    unmarked: Vec<u8>,
}

/// An FPDU that has passed its checks.
pub(crate) struct Fpdu<'a> {
    pub(crate) ulpdu: &'a [u8],
    /// Its size on the wire, for [`Deframer::consume`].
    pub(crate) size: usize,
}

impl Deframer {
    pub(crate) fn new(agreement: &Agreement) -> Self {
        let markers = agreement.markers_in.then(Markers::default);
        Self { crc: agreement.crc, markers, partial: Vec::new(), unmarked: Vec::new() }
    }

    /// The next FPDU, again and again until it is consumed; or `None` once `input` is used up.
    /// One that is whole in `input` stays there.
    #[inline]
    pub(crate) fn peek<'a, 'input: 'a>(
        &'a mut self,
        input: &mut &'input [u8],
    ) -> Result<Option<Fpdu<'a>>, Cause> {
        let whole = self.partial.is_empty().then(|| self.measure(input)).flatten();
        let (length, wire) = match whole {
            Some((length, size)) if size <= input.len() => (length, &input[..size]),
            _ => match self.assemble(input) {
                Some(length) => (length, &self.partial[..]),
                None => return Ok(None),
            },
        };
        let intact = |(covered, sum): (_, &_)| Crc32c::EMPTY.update(covered).finish() == *sum;
        if self.crc && !wire.split_last_chunk().is_some_and(intact) {
            return Err(Cause::CRC);
        }
        let mut fpdu = wire;
        if let Some(markers) = self.markers {
            std::hint::cold_path();
            self.unmarked.clear();
            markers.strip(wire, &mut self.unmarked)?;
            fpdu = &self.unmarked;
        }
        let ulpdu = fpdu.get(LENGTH_FIELD..LENGTH_FIELD + length).ok_or(Cause::MARKER)?;
        Ok(Some(Fpdu { ulpdu, size: wire.len() }))
    }

    /// Moves past the FPDU that `peek` gave.
    #[inline]
    pub(crate) fn consume(&mut self, size: usize, input: &mut &[u8]) {
        if self.partial.is_empty() {
            *input = &input[size..];
        } else {
            self.clear_partial();
        }
        if let Some(markers) = &mut self.markers {
            markers.advance(size);
        }
    }

    #[inline(never)]
    fn clear_partial(&mut self) {
        self.partial.clear();
        self.partial = pool::give(std::mem::take(&mut self.partial)).unwrap_or_default();
    }

    pub(crate) fn trim(&mut self) {
        self.partial.shrink_to_fit();
        self.unmarked = Vec::new();
    }

    fn lead(&self) -> usize {
        self.markers.map_or(0, Markers::lead)
    }

    /// The ULPDU length and the size on the wire of the FPDU that starts with `bytes`.
    #[inline]
    fn measure(&self, bytes: &[u8]) -> Option<(usize, usize)> {
        let length = u16::from_be_bytes(*bytes.get(self.lead()..)?.first_chunk()?).into();
        let size = fpdu_size(length);
        Some((length, self.markers.map_or(size, |markers| markers.marked_size(size))))
    }

    /// Adds to the cut FPDU, and gives its ULPDU length once it is whole.
    #[inline(never)]
    fn assemble(&mut self, input: &mut &[u8]) -> Option<usize> {
        if self.partial.capacity() == 0 {
            if input.is_empty() {
                return None;
            }
            self.partial = pool::take().unwrap_or_else(|| Vec::with_capacity(CHUNK));
        }
        let prefix = self.lead() + LENGTH_FIELD;
        top_up(&mut self.partial, prefix, input);
        let (length, size) = self.measure(&self.partial)?;
        top_up(&mut self.partial, size, input).then_some(length)
    }
}
