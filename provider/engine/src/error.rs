//! Why a call was refused.

use std::io;

/// The result of an engine call.
pub type Result<T> = std::result::Result<T, Error>;

/// A refusal, with the errno that the verbs manual gives it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An argument or the object's state does not allow the call.
    #[error("{0}")]
    Invalid(&'static str),
    /// Another object still depends on this one.
    #[error("{0}")]
    Busy(&'static str),
    /// A queue or table has no room.
    #[error("{0}")]
    Full(&'static str),
    /// The range is unmapped, or lacks the rights asked for.
    #[error("the range is not mapped with the rights asked for")]
    Unmapped,
    /// More completions arrived than the queue holds.
    #[error("the completion queue overran")]
    Overrun,
    /// The object was made before `fork`, and this is the child; or before the program closed the
    /// device's descriptors.
    #[error("the object is from before a fork, or before its descriptors were closed")]
    Forked,
    /// The kernel or the network said no.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// The positive errno for C callers.
    pub fn errno(&self) -> i32 {
        match self {
            Self::Invalid(_) => libc::EINVAL,
            Self::Busy(_) => libc::EBUSY,
            Self::Full(_) => libc::ENOMEM,
            Self::Unmapped => libc::EFAULT,
            Self::Overrun => libc::EOVERFLOW,
            Self::Forked => libc::EBADF,
            Self::Io(error) => error.raw_os_error().unwrap_or(libc::EIO),
        }
    }

    pub(crate) fn os(errno: i32) -> Self {
        io::Error::from_raw_os_error(errno).into()
    }
}

/// Refuses with `reason` unless the condition holds.
pub(crate) fn require(condition: bool, reason: &'static str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Invalid(reason)) }
}
