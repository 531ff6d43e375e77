//! Wraps DDP segments as FPDUs in the outbox.

use std::convert::Infallible;

use volatile::Volatile;

use super::layout::{CRC_FIELD, LENGTH_FIELD, MARKER, MARKER_INTERVAL, Markers, fpdu_size};
use crate::crc::Crc32c;
use crate::ddp::Header;
use crate::outbox::Loan;
use crate::{Agreement, Outbox};

/// Holds any message that may not be split, and a marker.
const SMALLEST_FPDU: usize = 80;
/// Within reach of a 16-bit length and of a marker's pointer.
const LARGEST_FPDU: usize = 1 << 16;
/// Shorter pieces are summed after the copy, together with their neighbours.
const WORTH_FUSING: usize = 256;

#[derive(Debug)]
pub(crate) struct Framer {
    crc: bool,
    markers: Option<Markers>,
    /// An FPDU that awaits its markers.
    unmarked: Vec<u8>,
}

impl Framer {
    pub(crate) fn new(agreement: &Agreement) -> Self {
        let markers = agreement.markers_out.then(Markers::default);
        Self { crc: agreement.crc, markers, unmarked: Vec::new() }
    }

    /// The most bytes that can lie between a ULPDU and the end of an FPDU with a CRC.
    pub(crate) fn checked_trailer(&self) -> usize {
        if self.crc { 3 + self.markers.map_or(0, |_| MARKER) + CRC_FIELD } else { 0 }
    }

    /// The longest ULPDU that fits in an FPDU of `size` bytes (RFC 5044 §4.5).
    #[inline]
    pub(crate) fn max_ulpdu(&self, size: usize) -> usize {
        let size = size.clamp(SMALLEST_FPDU, LARGEST_FPDU) & !3;
        let markers = self.markers.map_or(0, |_| size.div_ceil(MARKER_INTERVAL) * MARKER);
        size - markers - LENGTH_FIELD - CRC_FIELD
    }

    /// Frames a segment whose payload is at hand.
    pub(crate) fn put(&mut self, outbox: &mut Outbox, header: Header, payload: &[u8]) {
        self.put_view(outbox, header, payload.into());
    }

    #[inline(always)]
    pub(crate) fn put_view(&mut self, outbox: &mut Outbox, header: Header, payload: Volatile) {
        let Ok(()) = self.gather::<Infallible>(outbox, header, payload.len(), |body| {
            body.put(payload);
            Ok(())
        });
    }

    /// Frames a segment whose `length` bytes of payload come from `fill`, or nothing if it fails.
    #[inline(always)]
    pub(crate) fn gather<E>(
        &mut self,
        outbox: &mut Outbox,
        header: Header,
        length: usize,
        fill: impl FnOnce(&mut Body) -> Result<(), E>,
    ) -> Result<(), E> {
        let ulpdu = header.length() + length;
        let size = fpdu_size(ulpdu);
        let marked_size = self.markers.map_or(size, |markers| markers.marked_size(size));
        outbox.push_fpdu(marked_size, |out| {
            let start = out.len();
            let crc = self.crc.then_some(Crc32c::EMPTY);
            let mut body = Body { out, crc: crc.filter(|_| self.markers.is_none()), summed: start };
            header.emit(ulpdu as u16, body.out);
            fill(&mut body)?;
            (LENGTH_FIELD + ulpdu + CRC_FIELD..size).for_each(|_| body.out.push(0));
            body.out.extend_from_slice(&[0; CRC_FIELD]);
            if let Some(markers) = &mut self.markers {
                std::hint::cold_path();
                self.unmarked.clear();
                self.unmarked.extend(body.out.drain(start..));
                markers.insert(&self.unmarked, body.out);
                markers.advance(marked_size);
                body.crc = crc;
            }
            body.seal();
            Ok(())
        })
    }

    /// Whether a payload goes on the wire as it is, with no sum that a change would spoil.
    #[inline]
    pub(crate) fn can_borrow(&self) -> bool {
        !self.crc && self.markers.is_none()
    }

    /// Frames a segment whose payload stays where it is, if we [can](Self::can_borrow).
    pub(crate) fn borrow(&self, outbox: &mut Outbox, header: Header, loan: Loan) {
        let ulpdu = header.length() + loan.source.length as usize;
        outbox.push_lent_fpdu(fpdu_size(ulpdu), |out| header.emit(ulpdu as u16, out), loan);
    }

    pub(crate) fn trim(&mut self) {
        self.unmarked = Vec::new();
    }
}

/// An FPDU being written. Its CRC is always taken of the copy, as the source may be changing.
pub(crate) struct Body<'a> {
    out: &'a mut Vec<u8>,
    crc: Option<Crc32c>,
    /// How far into `out` the CRC has got.
    summed: usize,
}

impl Body<'_> {
    #[inline(always)]
    pub(crate) fn put<'a>(&mut self, bytes: impl Into<Volatile<'a>>) {
        let bytes = bytes.into();
        match &mut self.crc {
            Some(crc) if bytes.len() >= WORTH_FUSING => {
                *crc = crc.update(&self.out[self.summed..]).copy_view(bytes, self.out);
                self.summed = self.out.len();
            }
            _ => bytes.append_to(self.out),
        }
    }

    /// Fills in the CRC field, which is the last four bytes.
    #[inline(always)]
    fn seal(self) {
        if let Some(crc) = self.crc
            && let Some((covered, field)) = self.out[self.summed..].split_last_chunk_mut()
        {
            *field = crc.update(covered).finish();
        }
    }
}
