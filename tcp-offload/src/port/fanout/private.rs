//! A table of descriptors that belongs to one thread and those that it starts.
//!
//! The program cannot close them, a `fork` does not copy them, and they take none of its numbers.
//! In such a thread a number from elsewhere means nothing, so it must not log.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};

/// A descriptor in that table. It is closed behind libc's back, where another library's hook would
/// take its number for that of one of the program's.
#[derive(Debug)]
pub(super) struct Private(RawFd);

/// Gives the calling thread a table with only these descriptors.
///
/// # Safety
///
/// The thread must never again use or drop a descriptor that it had before.
pub(super) unsafe fn keep_only<const N: usize>(kept: [RawFd; N]) -> io::Result<[Private; N]> {
    let close = |first: u32, last: u32| {
        // SAFETY: it closes only this thread's copies, which the caller does not use.
        match unsafe {
            libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    let mut numbers = kept.map(RawFd::cast_unsigned);
    numbers.sort_unstable();
    let mut first = 0;
    for number in numbers {
        if number > first {
            close(first, number - 1)?;
        }
        first = number + 1;
    }
    close(first, u32::MAX)?;
    Ok(kept.map(Private))
}

impl From<OwnedFd> for Private {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into_raw_fd())
    }
}

impl AsFd for Private {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until `drop`.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        // SAFETY: it is ours, and is not used again.
        unsafe { rustix::io::close(self.0) };
    }
}
