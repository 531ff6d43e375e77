//! The request and reply frames on the wire (RFC 5044 §7.1, RFC 6581 §6 and §9).

use bitflags::bitflags;

use super::{Policy, Rtr};
use crate::Cause;

/// The most private data that always fits: MPA's 512 bytes, less the IRD and ORD.
pub const MAX_PRIVATE_DATA: usize = MAX_FIELD - ENHANCEMENT;

const MAX_FIELD: usize = 512;
const ENHANCEMENT: usize = 4;
const HEADER: usize = 20;

pub(super) type Key = &'static [u8; 16];
pub(super) const REQUEST: Key = b"MPA ID Req Frame";
pub(super) const REPLY: Key = b"MPA ID Rep Frame";

/// A revision of MPA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    /// RFC 5044.
    One = 1,
    /// RFC 6581, which adds IRD, ORD and peer-to-peer mode.
    Two = 2,
}

/// An end's limits on outstanding Reads and atomics, as it states them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Depths {
    /// How many it serves at once.
    pub ird: u16,
    /// How many it issues at once.
    pub ord: u16,
}

/// As an IRD or ORD, leaves the matter to the applications (RFC 6581 §9.1).
pub(super) const UNNEGOTIATED: u16 = 0x3fff;

/// Why a handshake cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HandshakeError {
    /// The key is wrong.
    #[error("the peer did not start with the expected MPA frame")]
    NotMpa,
    /// The revision is one that we do not speak, or did not offer.
    #[error("the peer uses MPA revision {0}")]
    Revision(u8),
    /// There is too much private data, ours or the peer's.
    #[error("{0} bytes of private data are more than the handshake carries")]
    PrivateDataTooLong(usize),
    /// The reply accepts on terms that we cannot meet.
    #[error("{cause}")]
    Unacceptable {
        /// Which terms.
        cause: Cause,
        /// The Terminate to send before closing (RFC 6581 §8).
        terminate: Vec<u8>,
    },
}

bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Flags: u8 {
        const MARKERS = 0x80;
        const CRC = 0x40;
        const REJECT = 0x20;
        const ENHANCED = 0x10;
        /// Reserved bits. siw has its own use for 0x08 and reflects whatever it is sent, so each
        /// direction adds a bit of its own.
        const UWARP_REQUEST = 0x08 | 0x02;
        const UWARP_REPLY = 0x08 | 0x04;
    }

    /// The bits around the IRD and ORD.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct Mode: u32 {
        const PEER_TO_PEER = 1 << 31;
        const SEND = 1 << 30;
        const WRITE = 1 << 15;
        const READ = 1 << 14;
    }
}

impl Flags {
    /// The flags that state `policy`, where `uwarp` is this direction's sign of large FPDUs.
    pub(super) fn stating(policy: Policy, uwarp: Self) -> Self {
        let mut flags = Self::empty();
        flags.set(Self::MARKERS, policy.markers);
        flags.set(Self::CRC, policy.crc);
        flags.set(uwarp, policy.large_fpdus);
        flags
    }

    /// Whether the reserved bits are exactly `sign`.
    pub(super) fn is_signed(self, sign: Self) -> bool {
        self.bits() & 0x0f == sign.bits()
    }
}

impl Mode {
    /// A Write costs the responder least, and a Send may cost it a receive.
    const PREFERENCE: [(Rtr, Self); 3] =
        [(Rtr::Write, Self::WRITE), (Rtr::Read, Self::READ), (Rtr::Send, Self::SEND)];

    /// By naming two RTR types, one uwarp offers another the extensions. No reserved flag is left
    /// for that, and an older uwarp just picks the Write.
    pub(super) const EXTENDED: Self = Self::PEER_TO_PEER.union(Self::WRITE).union(Self::SEND);

    /// The best of the RTR types that are set, and its bit.
    pub(super) fn best_rtr(self) -> Option<(Rtr, Self)> {
        Self::PREFERENCE.into_iter().find(|&(_, bit)| self.contains(bit))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Frame {
    pub(super) flags: Flags,
    pub(super) revision: Revision,
    pub(super) enhancement: Option<(Mode, Depths)>,
    pub(super) private_data: Vec<u8>,
}

impl Frame {
    pub(super) fn emit(&self, key: Key) -> Result<Vec<u8>, HandshakeError> {
        let length = self.private_data.len() + self.enhancement.map_or(0, |_| ENHANCEMENT);
        if length > MAX_FIELD {
            return Err(HandshakeError::PrivateDataTooLong(self.private_data.len()));
        }
        let mut flags = self.flags;
        flags.set(Flags::ENHANCED, self.enhancement.is_some());
        let mut bytes = Vec::with_capacity(HEADER + length);
        bytes.extend(key);
        bytes.extend([flags.bits(), self.revision as u8]);
        bytes.extend((length as u16).to_be_bytes());
        if let Some((mode, Depths { ird, ord })) = self.enhancement {
            bytes.extend((mode.bits() | u32::from(ird) << 16 | u32::from(ord)).to_be_bytes());
        }
        bytes.extend(&self.private_data);
        Ok(bytes)
    }

    pub(super) fn depths(&self) -> Option<Depths> {
        self.enhancement.map(|(_, depths)| depths)
    }

    /// The RTR types on offer, in peer-to-peer mode.
    pub(super) fn peer_to_peer(&self) -> Option<Mode> {
        self.enhancement.map(|(mode, _)| mode).filter(|mode| mode.contains(Mode::PEER_TO_PEER))
    }
}

/// Collects one frame from bytes that are cut anywhere.
#[derive(Debug, Default)]
pub(super) struct Collector(Vec<u8>);

impl Collector {
    /// Takes from `input` what belongs to the frame, and yields the frame once it is whole.
    pub(super) fn feed(
        &mut self,
        key: Key,
        input: &mut &[u8],
    ) -> Result<Option<Frame>, HandshakeError> {
        super::deframer::top_up(&mut self.0, HEADER, input);
        if self.0.iter().zip(key).any(|(got, expected)| got != expected) {
            return Err(HandshakeError::NotMpa);
        }
        let Some(&[.., flags, revision, high, low]) = self.0.first_chunk::<HEADER>() else {
            return Ok(None);
        };
        let revision = match revision {
            1 => Revision::One,
            2 => Revision::Two,
            other => return Err(HandshakeError::Revision(other)),
        };
        let mut length = usize::from(u16::from_be_bytes([high, low]));
        if length > MAX_FIELD {
            return Err(HandshakeError::PrivateDataTooLong(length));
        }
        let flags = Flags::from_bits_retain(flags);
        let enhanced = revision == Revision::Two && flags.contains(Flags::ENHANCED);
        // Only a rejection may lack the IRD and ORD. Any other frame that seems to is siw's, which
        // adds up the length in one byte.
        if enhanced && length < ENHANCEMENT && (key == REQUEST || !flags.contains(Flags::REJECT)) {
            length += 1 << u8::BITS;
        }
        if !super::deframer::top_up(&mut self.0, HEADER + length, input) {
            return Ok(None);
        }

        let mut data = &self.0[HEADER..];
        let mut enhancement = None;
        if enhanced && let Some((word, rest)) = data.split_first_chunk() {
            let word = u32::from_be_bytes(*word);
            let [ird, ord] = [word >> 16, word].map(|half| half as u16 & UNNEGOTIATED);
            enhancement = Some((Mode::from_bits_truncate(word), Depths { ird, ord }));
            data = rest;
        }
        Ok(Some(Frame { flags, revision, enhancement, private_data: data.to_vec() }))
    }
}
