//! An MPA peer that does only what a test tells it. It shares no code with the product.

mod drivers;
mod hello;
mod messages;

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
pub(crate) use drivers::*;
pub(crate) use hello::*;
pub(crate) use messages::*;
use uwarp_tests::client::{A_WHILE, PATIENCE};

const MARKER_INTERVAL: usize = 512;
/// Stands where the CRC would, since a receiver must then ignore the field.
const NO_CRC: [u8; 4] = [0xde, 0xad, 0xbe, 0xef];

/// One direction of the stream of FPDUs.
#[derive(Default)]
struct Lane {
    markers: bool,
    offset: usize,
}

impl Lane {
    /// The marker that belongs `at` bytes into an FPDU, if any (RFC 5044 §4.3).
    fn marker(&self, at: usize) -> Option<[u8; 4]> {
        let due = |at: usize| self.markers && (self.offset + at).is_multiple_of(MARKER_INTERVAL);
        let length_field = if due(0) { 4 } else { 0 };
        due(at).then(|| (at.saturating_sub(length_field) as u32).to_be_bytes())
    }
}

pub(crate) struct Peer {
    pub(crate) socket: TcpStream,
    crc: bool,
    outward: Lane,
    inward: Lane,
}

impl Peer {
    pub(crate) fn new(socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self { socket, crc: false, outward: Lane::default(), inward: Lane::default() })
    }

    /// Frames from now on as the two handshake frames imply.
    pub(crate) fn agree(&mut self, ours: &Hello, theirs: &Hello) {
        self.crc = ours.has(CRC) || theirs.has(CRC);
        (self.inward.markers, self.outward.markers) = (ours.has(MARKERS), theirs.has(MARKERS));
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.socket.write_all(bytes)?)
    }

    /// The next FPDU, for the caller to send.
    pub(crate) fn frame(&mut self, ulpdu: &[u8]) -> Vec<u8> {
        let length = u16::try_from(ulpdu.len()).expect("a ULPDU fits its length field");
        let mut plain = [&length.to_be_bytes(), ulpdu].concat();
        plain.resize(plain.len().next_multiple_of(4) + 4, 0);
        let mut fpdu = Vec::new();
        for word in plain.chunks(4) {
            fpdu.extend(self.outward.marker(fpdu.len()).into_iter().flatten());
            fpdu.extend(word);
        }
        self.outward.offset += fpdu.len();
        self.seal(&mut fpdu);
        fpdu
    }

    /// Fills in the CRC.
    pub(crate) fn seal(&self, fpdu: &mut [u8]) {
        let (covered, crc) = fpdu.split_last_chunk_mut().expect("an FPDU has a CRC field");
        *crc = if self.crc { crc32c::crc32c(covered).to_le_bytes() } else { NO_CRC };
    }

    pub(crate) fn send(&mut self, ulpdu: &[u8]) -> Result<()> {
        let fpdu = self.frame(ulpdu);
        self.put(&fpdu)
    }

    /// The next ULPDU, once its markers, pad and CRC have been checked.
    pub(crate) fn receive_any(&mut self) -> Result<Vec<u8>> {
        let mut fpdu = Vec::new();
        let mut plain = self.word(&mut fpdu)?.to_vec();
        let end = 2 + usize::from(u16::from_be_bytes([plain[0], plain[1]]));
        while plain.len() < end {
            plain.extend(self.word(&mut fpdu)?);
        }
        ensure!(plain[end..].iter().all(|&byte| byte == 0), "the pad is not zero");
        let crc = u32::from_le_bytes(self.word(&mut fpdu)?);
        ensure!(!self.crc || crc == crc32c::crc32c(&fpdu[..fpdu.len() - 4]), "a bad CRC");
        self.inward.offset += fpdu.len();
        Ok(plain[2..end].to_vec())
    }

    /// Reads four bytes, and any marker before them, onto the end of `fpdu`.
    fn word(&mut self, fpdu: &mut Vec<u8>) -> Result<[u8; 4]> {
        let mut word = [0; 4];
        if let Some(marker) = self.inward.marker(fpdu.len()) {
            self.socket.read_exact(&mut word)?;
            ensure!(word == marker, "the marker is {word:?}, not {marker:?}");
            fpdu.extend(word);
        }
        self.socket.read_exact(&mut word).context("no FPDU came")?;
        fpdu.extend(word);
        Ok(word)
    }

    /// The next ULPDU that is not an empty Write, which an initiator may send at any time.
    pub(crate) fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            let ulpdu = self.receive_any()?;
            if !is_empty_write(&ulpdu) {
                return Ok(ulpdu);
            }
        }
    }

    pub(crate) fn expect(&mut self, ulpdu: &[u8]) -> Result<()> {
        let got = self.receive()?;
        ensure!(got == ulpdu, "wanted {ulpdu:02x?}\n   got {got:02x?}");
        Ok(())
    }

    /// The payload of the next message. `header` gives a segment's header from its offset.
    pub(crate) fn collect(&mut self, header: impl Fn(usize) -> Vec<u8>) -> Result<Vec<u8>> {
        let mut payload = Vec::new();
        loop {
            let (segment, last) = (self.receive()?, header(payload.len()));
            let (got, part) = segment.split_at_checked(last.len()).context("a short segment")?;
            ensure!(got == last || got == unfinished(last.clone()), "{got:02x?} for {last:02x?}");
            payload.extend(part);
            if got == last {
                return Ok(payload);
            }
        }
    }

    /// Whether no byte comes for `time`.
    pub(crate) fn hears_nothing_for(&self, time: Duration) -> Result<bool> {
        self.socket.set_read_timeout(Some(time))?;
        let outcome = self.socket.peek(&mut [0]);
        self.socket.set_read_timeout(Some(PATIENCE))?;
        Ok(outcome.is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
    }

    pub(crate) fn hears_nothing(&self) -> Result<bool> {
        self.hears_nothing_for(A_WHILE)
    }

    /// Waits for a FIN or RST, with no byte before it.
    pub(crate) fn expect_close(&mut self) -> Result<()> {
        match self.socket.read(&mut [0]) {
            Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
            outcome => ensure!(outcome.context("the connection stayed open")? == 0, "more came"),
        }
        Ok(())
    }
}
