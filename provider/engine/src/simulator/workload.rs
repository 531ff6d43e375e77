//! The requests that one end makes, drawn in advance so that their effects can be foretold.

use std::sync::LazyLock;

use fastrand::Rng;
use iwarp::{Atomic, Operation, Payload, Remote, Sge, Sges, Stag, WorkRequest};

pub(super) const LONGEST_MESSAGE: usize = 256 << 10;

/// Every message is a stretch of this, from a place of its own.
static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut bytes = vec![0; LONGEST_MESSAGE + (1 << 16)];
    Rng::with_seed(0).fill(&mut bytes);
    bytes
});

pub(super) fn noise(from: u16, length: usize) -> &'static [u8] {
    &NOISE[from.into()..][..length]
}

/// Each request has regions of its own, so a key says which request an access is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    /// At the requester.
    Local(usize),
    /// At its peer.
    Remote(usize),
}

impl Key {
    const LOCAL: u32 = 1 << 24;
    const REMOTE: u32 = 2 << 24;

    pub(super) fn stag(self) -> Stag {
        Stag(match self {
            Self::Local(index) => Self::LOCAL | index as u32,
            Self::Remote(index) => Self::REMOTE | index as u32,
        })
    }

    pub(super) fn of(stag: Stag) -> Self {
        let index = stag.0 as usize & 0xff_ffff;
        match stag.0 & !0xff_ffff {
            Self::LOCAL => Self::Local(index),
            Self::REMOTE => Self::Remote(index),
            _ => panic!("{stag:?} was never given out"),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) operation: Operation,
    pub(super) length: usize,
    /// Where its bytes start in the noise.
    pub(super) content: u16,
    /// Where its buffers are split in two.
    pub(super) split: usize,
    pub(super) inline: bool,
    pub(super) signalled: bool,
    pub(super) fence: bool,
    /// The source of this Read changes all the time.
    pub(super) volatile: bool,
    /// The peer refuses its key.
    pub(super) refused: bool,
}

impl Request {
    pub(super) fn write(index: usize, length: usize) -> Self {
        Self {
            operation: Operation::Write(remote(index)),
            length,
            content: index as u16,
            split: 0,
            inline: false,
            signalled: true,
            fence: false,
            volatile: false,
            refused: false,
        }
    }

    pub(super) fn draw(index: usize, longest: usize, rng: &mut Rng) -> Self {
        let (remote, solicited) = (remote(index), rng.bool());
        let operation = match rng.u8(..12) {
            0..3 => Operation::Send { solicited, invalidate: None },
            3 => Operation::Send { solicited, invalidate: Some(remote.stag) },
            4..6 => Operation::Write(remote),
            6 => Operation::WriteImmediate { remote, immediate: rng.u32(..), solicited },
            7..10 => Operation::Read(remote),
            10 => Operation::Atomic(remote, Atomic::FetchAdd { add: rng.u64(..3), mask: 0 }),
            _ => {
                let (compare, swap) = (rng.u64(..4), rng.u64(..4));
                let atomic = Atomic::CompareSwap { compare, compare_mask: !0, swap, swap_mask: !0 };
                Operation::Atomic(remote, atomic)
            }
        };
        let length = match (operation, rng.u8(..8)) {
            (Operation::Atomic(..), _) => 8,
            (_, 0) => rng.usize(..5),
            (_, 1..4) => rng.usize(..=longest.min(1600)),
            _ => rng.usize(..=longest),
        };
        let answered = matches!(operation, Operation::Read(_) | Operation::Atomic(..));
        Self {
            operation,
            length,
            content: rng.u16(..),
            split: rng.usize(..=length),
            inline: !answered && length <= 512 && rng.bool(),
            signalled: rng.bool(),
            fence: rng.u8(..6) == 0,
            volatile: rng.bool(),
            refused: false,
        }
    }

    pub(super) fn is_answered(&self) -> bool {
        matches!(self.operation, Operation::Read(_) | Operation::Atomic(..))
    }

    pub(super) fn takes_a_receive(&self) -> bool {
        matches!(self.operation, Operation::Send { .. } | Operation::WriteImmediate { .. })
    }

    /// How many RDMAP messages carry its bytes to the peer.
    pub(super) fn messages(&self) -> usize {
        match self.operation {
            Operation::WriteImmediate { .. } => 2,
            _ => usize::from(!self.is_answered()),
        }
    }

    pub(super) fn bytes(&self) -> &'static [u8] {
        noise(self.content, self.length)
    }

    /// A buffer in which an address is an offset into the message.
    pub(super) fn buffer(&self, key: Key) -> Sges {
        let piece = |start: usize, end: usize| Sge {
            stag: key.stag(),
            address: start as u64,
            length: (end - start) as u32,
        };
        [piece(0, self.split), piece(self.split, self.length)].into()
    }

    pub(super) fn work(&self, index: usize) -> WorkRequest {
        let payload = if self.inline {
            Payload::inline(self.bytes())
        } else {
            Payload::Sges(self.buffer(Key::Local(index)))
        };
        let Self { operation, signalled, fence, .. } = *self;
        WorkRequest { id: index as u64, operation, payload, signalled, fence }
    }
}

fn remote(index: usize) -> Remote {
    Remote { stag: Key::Remote(index).stag(), address: 0 }
}
