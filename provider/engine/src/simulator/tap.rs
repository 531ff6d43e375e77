//! Reads along with what one end sends, to learn where in the stream each message ends.

const MPA_HEADER: usize = 20;
/// RFC 5044 §4.3: a marker of 4 bytes starts every 512.
const BETWEEN_MARKERS: usize = 508;

#[derive(Default)]
pub(super) struct Tap {
    /// The sequence number of the connection's SYN.
    pub(super) origin: u32,
    /// How much of the stream the other end has said that it has.
    pub(super) acknowledged: u64,
    stream: Vec<u8>,
    /// What was sent beyond bytes that never left, since the link was down. Each has its offset.
    ahead: Vec<(usize, Vec<u8>)>,
    /// How far the FPDUs have been read, not counting markers.
    parsed: usize,
    /// The end of each Send, Write and immediate message that a request stands behind.
    message_ends: Vec<u64>,
}

impl Tap {
    pub(super) fn new(origin: u32) -> Self {
        Self { origin, ..Self::default() }
    }

    pub(super) fn record(&mut self, start: usize, payload: &[u8]) {
        let Some(known) = self.stream.get(start..) else {
            return self.ahead.push((start, payload.to_vec()));
        };
        let (again, new) = payload.split_at(known.len().min(payload.len()));
        assert!(known.starts_with(again), "the bytes from {start} changed when they were resent");
        self.stream.extend_from_slice(new);
        if let Some(index) = self.ahead.iter().position(|(start, _)| *start <= self.stream.len()) {
            let (start, payload) = self.ahead.swap_remove(index);
            self.record(start, &payload);
        }
    }

    /// The length of the MPA request or reply, once that is known.
    pub(super) fn handshake_length(&self) -> Option<usize> {
        let &[.., high, low] = self.stream.first_chunk::<MPA_HEADER>()?;
        Some(MPA_HEADER + usize::from(u16::from_be_bytes([high, low])))
    }

    /// Where the first `count` messages end, if they have all been sent.
    pub(super) fn end_of(&mut self, count: usize, markers: bool) -> Option<u64> {
        let base = self.handshake_length()?;
        let position = |at| base + at + if markers { 4 * (at / BETWEEN_MARKERS + 1) } else { 0 };
        while self.message_ends.len() < count {
            let byte = |at| self.stream.get(position(self.parsed + at)).copied();
            let length = usize::from(u16::from_be_bytes([byte(0)?, byte(1)?]));
            let (last, opcode) = (byte(2)? & 0x40 != 0, byte(3)? & 0x0f);
            let counts = match opcode {
                // The stream's own empty Writes name STag 1, which is never a key.
                0 => [byte(4)?, byte(5)?, byte(6)?, byte(7)?] != [0, 0, 0, 1],
                opcode => matches!(opcode, 3..=6 | 8 | 9),
            };
            self.parsed += (2 + length).next_multiple_of(4) + 4;
            if last && counts {
                self.message_ends.push(position(self.parsed - 1) as u64 + 1);
            }
        }
        self.message_ends.get(count.checked_sub(1)?).copied()
    }
}
