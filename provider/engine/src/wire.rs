//! What queue pairs that are addressed by number put on the wire, beside iWARP.

use crate::ids::QpNumber;

const VERSION: u8 = 1;

/// The MPA private data that joins two queue pairs. The reply has the numbers the other way round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Greeting {
    pub(crate) to: QpNumber,
    pub(crate) from: QpNumber,
}

impl Greeting {
    const MAGIC: [u8; 3] = *b"uwC";

    /// Later bytes are for additions that need no new version.
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut words = words_after(Self::MAGIC, bytes)?;
        Some(Self { to: number(words.next()?)?, from: number(words.next()?)? })
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [opening(Self::MAGIC), self.to.0.to_be_bytes(), self.from.0.to_be_bytes()].concat()
    }

    pub(crate) fn reply(self) -> Self {
        Self { to: self.from, from: self.to }
    }
}

fn opening([a, b, c]: [u8; 3]) -> [u8; 4] {
    [a, b, c, VERSION]
}

fn words_after(magic: [u8; 3], bytes: &[u8]) -> Option<impl Iterator<Item = [u8; 4]>> {
    Some(bytes.strip_prefix(&opening(magic))?.as_chunks().0.iter().copied())
}

fn number(word: [u8; 4]) -> Option<QpNumber> {
    (word[0] == 0).then_some(QpNumber(u32::from_be_bytes(word)))
}
