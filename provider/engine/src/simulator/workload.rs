//! The requests that one end makes, drawn in advance so that their effects can be foretold.

use std::sync::LazyLock;

use fastrand::Rng;

pub(super) const LONGEST_MESSAGE: usize = 256 << 10;

/// Every message is a stretch of this, from a place of its own.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; LONGEST_MESSAGE + (1 << 16)];
    Rng::with_seed(0).fill(&mut bytes);
    bytes
});

fn noise(from: u16, length: usize) -> &'static [u8] {
    &NOISE[from.into()..][..length]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Send { invalidates: bool },
    Write { immediate: Option<[u8; 4]> },
    Read,
    FetchAdd(u64),
    CompareSwap { compare: u64, swap: u64 },
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) verb: Verb,
    pub(super) length: usize,
    /// Where its bytes start in the noise.
    pub(super) content: u16,
    /// Where its buffers are split in two.
    pub(super) split: usize,
    pub(super) inline: bool,
    pub(super) signalled: bool,
    pub(super) solicited: bool,
    pub(super) fence: bool,
    /// The source of this Read changes all the time.
    pub(super) volatile: bool,
    /// The peer refuses its key.
    pub(super) refused: bool,
}

impl Request {
    pub(super) fn write(index: usize, length: usize) -> Self {
        Self {
            verb: Verb::Write { immediate: None },
            length,
            content: index as u16,
            split: 0,
            inline: false,
            signalled: true,
            solicited: false,
            fence: false,
            volatile: false,
            refused: false,
        }
    }

    pub(super) fn draw(longest: usize, rng: &mut Rng) -> Self {
        let verb = match rng.u8(..12) {
            0..3 => Verb::Send { invalidates: false },
            3 => Verb::Send { invalidates: true },
            4..6 => Verb::Write { immediate: None },
            6 => Verb::Write { immediate: Some(rng.u32(..).to_be_bytes()) },
            7..10 => Verb::Read,
            10 => Verb::FetchAdd(rng.u64(..3)),
            _ => Verb::CompareSwap { compare: rng.u64(..4), swap: rng.u64(..4) },
        };
        let length = match (verb, rng.u8(..8)) {
            (Verb::FetchAdd(_) | Verb::CompareSwap { .. }, _) => 8,
            (_, 0) => rng.usize(..5),
            (_, 1..4) => rng.usize(..=longest.min(1600)),
            _ => rng.usize(..=longest),
        };
        let answered = !matches!(verb, Verb::Send { .. } | Verb::Write { .. });
        Self {
            verb,
            length,
            content: rng.u16(..),
            split: rng.usize(..=length),
            inline: !answered && length <= 512 && rng.bool(),
            signalled: rng.bool(),
            solicited: rng.bool(),
            fence: rng.u8(..6) == 0,
            volatile: verb == Verb::Read && length > 0 && rng.bool(),
            refused: false,
        }
    }

    pub(super) fn is_answered(&self) -> bool {
        !matches!(self.verb, Verb::Send { .. } | Verb::Write { .. })
    }

    pub(super) fn takes_a_receive(&self) -> bool {
        matches!(self.verb, Verb::Send { .. } | Verb::Write { immediate: Some(_) })
    }

    /// How many RDMAP messages carry its bytes to the peer.
    pub(super) fn messages(&self) -> usize {
        match self.verb {
            Verb::Write { immediate: Some(_) } => 2,
            _ => usize::from(!self.is_answered()),
        }
    }

    pub(super) fn bytes(&self) -> &'static [u8] {
        noise(self.content, self.length)
    }
}
