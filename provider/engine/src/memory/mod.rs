//! Registered memory: keys, the checks on them, and the accesses themselves.

mod memlock;
mod references;
mod refusal;
#[allow(unsafe_code)]
mod span;
mod table;

use std::fmt;

use iwarp::{Reader, Writer};
pub(crate) use refusal::Attempt;
pub(crate) use span::Span;
pub(crate) use table::{Accessor, Regions};

use crate::ids::Serial;

/// A local or remote key: a random 24-bit index, then a byte that a window's owner may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Key(pub u32);

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#x}", self.0)
    }
}

bitflags::bitflags! {
    /// Rights to a region or window, with the bit values of `ibv_access_flags`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u32 {
        const LOCAL_WRITE = 1;
        const REMOTE_WRITE = 2;
        const REMOTE_READ = 4;
        const REMOTE_ATOMIC = 8;
        const BIND = 16;
        /// Addresses count from the start of the region or window.
        const ZERO_BASED = 32;
        /// The region need not be mapped, now or later. An access to a hole in it is refused.
        const ON_DEMAND = 64;
    }
}

impl Access {
    pub(crate) const REMOTE_CHANGE: Self = Self::REMOTE_WRITE.union(Self::REMOTE_ATOMIC);
    const REMOTE: Self = Self::REMOTE_READ.union(Self::REMOTE_CHANGE);

    #[inline]
    pub(crate) fn needed_to_read(reader: Reader) -> Self {
        if reader == Reader::Remote { Self::REMOTE_READ } else { Self::empty() }
    }

    #[inline]
    pub(crate) fn needed_to_write(writer: Writer) -> Self {
        if writer == Writer::Remote { Self::REMOTE_WRITE } else { Self::LOCAL_WRITE }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() { out.write_str("0") } else { bitflags::parser::to_writer(self, out) }
    }
}

/// Names a protection domain, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PdId(pub(crate) Serial);

impl PdId {
    pub(crate) fn unique() -> Self {
        Self(Serial::next())
    }

    pub(crate) fn number(self) -> u64 {
        self.0.0
    }
}

impl fmt::Display for PdId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "pd {}", self.0)
    }
}

/// What a memory window is to give access to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Binding {
    /// The window's key from now on. Only its low byte may differ from the window's first key.
    pub window: Key,
    /// The region under the window.
    pub region: Key,
    /// Where the window starts.
    pub address: u64,
    /// Its size in bytes.
    pub length: u64,
    /// The peer's rights, and whether its addresses start from zero.
    pub access: Access,
}

impl Binding {
    /// The rights that the region must have.
    pub(crate) fn needs(&self) -> Access {
        let is_writable = self.access.intersects(Access::REMOTE_CHANGE);
        if is_writable { Access::BIND | Access::LOCAL_WRITE } else { Access::BIND }
    }
}
