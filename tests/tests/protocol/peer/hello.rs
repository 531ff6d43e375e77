//! MPA's request and reply (RFC 5044 §7.1, RFC 6581 §6 and §9).

use std::io::Read;

use anyhow::{Context, Result, ensure};

use super::Peer;

pub(crate) const REQUEST: &[u8] = b"MPA ID Req Frame";
pub(crate) const REPLY: &[u8] = b"MPA ID Rep Frame";

pub(crate) const MARKERS: u8 = 0x80;
pub(crate) const CRC: u8 = 0x40;
pub(crate) const REJECT: u8 = 0x20;
const ENHANCED: u8 = 0x10;

pub(crate) const PEER_TO_PEER: u32 = 1 << 31;
pub(crate) const RTR_SEND: u32 = 1 << 30;
pub(crate) const RTR_WRITE: u32 = 1 << 15;
pub(crate) const RTR_READ: u32 = 1 << 14;

/// What revision 2 puts before the private data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) mode: u32,
    pub(crate) ird: u32,
    pub(crate) ord: u32,
}

impl Terms {
    /// With the depths that the test client asks for.
    pub(crate) const fn of(mode: u32) -> Self {
        Self { mode, ird: 16, ord: 16 }
    }
}

/// A request or a reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) flags: u8,
    pub(crate) revision: u8,
    pub(crate) terms: Option<Terms>,
    pub(crate) data: Vec<u8>,
}

impl Hello {
    pub(crate) fn revision_1() -> Self {
        Self { flags: CRC, revision: 1, terms: None, data: Vec::new() }
    }

    pub(crate) fn enhanced(terms: Terms) -> Self {
        Self { revision: 2, terms: Some(terms), ..Self::revision_1() }
    }

    /// Peer-to-peer mode with a Write as the RTR, and CRCs.
    pub(crate) fn usual() -> Self {
        Self::enhanced(Terms::of(PEER_TO_PEER | RTR_WRITE))
    }

    pub(crate) fn flags(self, flags: u8) -> Self {
        Self { flags, ..self }
    }

    pub(crate) fn carrying(self, data: &[u8]) -> Self {
        Self { data: data.to_vec(), ..self }
    }

    pub(crate) fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub(crate) fn bytes(&self, key: &[u8]) -> Vec<u8> {
        let word = self.terms.map(|Terms { mode, ird, ord }| mode | ird << 16 | ord);
        let data: Vec<u8> =
            word.into_iter().flat_map(u32::to_be_bytes).chain(self.data.clone()).collect();
        let flags = self.flags | word.map_or(0, |_| ENHANCED);
        [key, &[flags, self.revision], &(data.len() as u16).to_be_bytes(), &data].concat()
    }
}

impl Peer {
    pub(crate) fn hello(&mut self, key: &[u8]) -> Result<Hello> {
        let mut header = [0; 20];
        self.socket.read_exact(&mut header).context("no MPA frame came")?;
        ensure!(header.starts_with(key), "the frame starts with {header:02x?}");
        let [.., flags, revision, high, low] = header;
        let mut data = vec![0; u16::from_be_bytes([high, low]).into()];
        self.socket.read_exact(&mut data)?;
        let terms = (flags & ENHANCED != 0).then(|| {
            let word = data.drain(..4).fold(0, |word, byte| word << 8 | u32::from(byte));
            Terms { mode: word & 0xc000_c000, ird: word >> 16 & 0x3fff, ord: word & 0x3fff }
        });
        Ok(Hello { flags: flags & !ENHANCED, revision, terms, data })
    }
}
