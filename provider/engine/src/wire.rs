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

/// How many datagrams a queue pair has sent to one slot. It goes round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark(pub(crate) u32);

/// What comes before a datagram's payload in its UDP packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DatagramHeader {
    pub(crate) to: QpNumber,
    pub(crate) from: QpNumber,
    pub(crate) qkey: u32,
    pub(crate) solicited: bool,
    pub(crate) immediate: Option<[u8; 4]>,
    /// The sender wants this back in a [`Receipt`].
    pub(crate) mark: Option<Mark>,
}

impl DatagramHeader {
    pub(crate) const LENGTH: usize = 28;
    const MAGIC: [u8; 3] = *b"uwD";
    const SOLICITED: u32 = 1;
    const IMMEDIATE: u32 = 2;
    const MARKED: u32 = 4;

    /// Splits a packet into its header and payload.
    pub(crate) fn parse(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let (header, payload) = bytes.split_at_checked(Self::LENGTH)?;
        let mut words = words_after(Self::MAGIC, header)?;
        let (to, from) = (number(words.next()?)?, number(words.next()?)?);
        let [qkey, flags] = [words.next()?, words.next()?].map(u32::from_be_bytes);
        let immediate = words.next().filter(|_| flags & Self::IMMEDIATE != 0);
        let mark =
            words.next().filter(|_| flags & Self::MARKED != 0).map(u32::from_be_bytes).map(Mark);
        let solicited = flags & Self::SOLICITED != 0;
        Some((Self { to, from, qkey, solicited, immediate, mark }, payload))
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::LENGTH] {
        let flags = if self.solicited { Self::SOLICITED } else { 0 }
            | self.immediate.map_or(0, |_| Self::IMMEDIATE)
            | self.mark.map_or(0, |_| Self::MARKED);
        let [to, from, qkey, flags, mark] =
            [self.to.0, self.from.0, self.qkey, flags, self.mark.unwrap_or_default().0]
                .map(u32::to_be_bytes);
        let words =
            [opening(Self::MAGIC), to, from, qkey, flags, self.immediate.unwrap_or_default(), mark];
        std::array::from_fn(|index| words.as_flattened()[index])
    }

    /// The answer that it asks for.
    pub(crate) fn receipt(self) -> Option<Receipt> {
        self.mark.map(|mark| Receipt { to: self.from, mark })
    }
}

/// Tells a sender that a marked datagram has been read, whether or not a receive took it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Receipt {
    pub(crate) to: QpNumber,
    pub(crate) mark: Mark,
}

impl Receipt {
    const MAGIC: [u8; 3] = *b"uwR";

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let mut words = words_after(Self::MAGIC, bytes)?;
        Some(Self { to: number(words.next()?)?, mark: Mark(u32::from_be_bytes(words.next()?)) })
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        [opening(Self::MAGIC), self.to.0.to_be_bytes(), self.mark.0.to_be_bytes()].concat()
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
