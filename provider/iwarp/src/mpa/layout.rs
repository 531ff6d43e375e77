//! The sizes in an FPDU, and where its markers fall (RFC 5044 §4.1 to §4.3).

use crate::Cause;

pub(super) const LENGTH_FIELD: usize = 2;
pub(super) const CRC_FIELD: usize = 4;
pub(super) const MARKER: usize = 4;
pub(super) const MARKER_INTERVAL: usize = 512;
const BETWEEN_MARKERS: usize = MARKER_INTERVAL - MARKER;

/// The size of the FPDU for a ULPDU of `length` bytes, without markers.
#[inline]
pub(super) fn fpdu_size(length: usize) -> usize {
    (LENGTH_FIELD + length).next_multiple_of(4) + CRC_FIELD
}

/// The markers of one direction, seen from the start of its next FPDU.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Markers {
    /// How many bytes come before the next marker.
    next: usize,
}

impl Markers {
    /// Where the length field is: a marker between two FPDUs belongs to the second.
    pub(super) fn lead(self) -> usize {
        if self.next == 0 { MARKER } else { 0 }
    }

    /// The size of an FPDU of `size` bytes, once it has its markers.
    pub(super) fn marked_size(self, size: usize) -> usize {
        size + size.saturating_sub(self.next).div_ceil(BETWEEN_MARKERS) * MARKER
    }

    pub(super) fn advance(&mut self, marked_size: usize) {
        self.next = self.next.wrapping_sub(marked_size) % MARKER_INTERVAL;
    }

    /// The pointer in the FPDU's marker number `index`.
    fn pointer(self, index: usize) -> u16 {
        (self.next + index * MARKER_INTERVAL).saturating_sub(self.lead()) as u16
    }

    /// Appends `fpdu` to `out`, with markers.
    pub(super) fn insert(self, fpdu: &[u8], out: &mut Vec<u8>) {
        let (head, rest) = fpdu.split_at(self.next.min(fpdu.len()));
        out.extend_from_slice(head);
        for (index, stretch) in rest.chunks(BETWEEN_MARKERS).enumerate() {
            out.extend(u32::from(self.pointer(index)).to_be_bytes());
            out.extend_from_slice(stretch);
        }
    }

    /// Appends `fpdu` to `out`, without its markers, which it checks.
    pub(super) fn strip(self, fpdu: &[u8], out: &mut Vec<u8>) -> Result<(), Cause> {
        let (head, rest) = fpdu.split_at(self.next.min(fpdu.len()));
        out.extend_from_slice(head);
        for (index, interval) in rest.chunks(MARKER_INTERVAL).enumerate() {
            let [_, _, high, low, stretch @ ..] = interval else { return Err(Cause::MARKER) };
            if u16::from_be_bytes([*high, low & !3]) != self.pointer(index) {
                return Err(Cause::MARKER);
            }
            out.extend_from_slice(stretch);
        }
        Ok(())
    }
}
