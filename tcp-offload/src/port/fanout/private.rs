//! A table of descriptors that belongs to one thread and those that it starts.
//!
//! The program cannot close them, a `fork` does not copy them, and they take none of its numbers.
//! In such a thread a number from elsewhere means nothing, so it must not log.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

/// Gives the calling thread a table with only these descriptors.
///
/// # Safety
///
/// They must be distinct. The thread must never again use or drop a descriptor that it had before.
pub(super) unsafe fn keep_only<const N: usize>(kept: [RawFd; N]) -> io::Result<[OwnedFd; N]> {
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
    // SAFETY: the copies are new, so nothing else owns them.
    Ok(kept.map(|number| unsafe { OwnedFd::from_raw_fd(number) }))
}
