//! Calls from C: no panic or thread cancellation crosses them, and errors take C's forms.

use std::cell::Cell;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

use engine::Device;
use rustix::fs::{OFlags, fcntl_getfl};

/// Why a call failed, as a positive errno.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) c_int);

pub(crate) type Result<T> = std::result::Result<T, Errno>;

impl Errno {
    pub(crate) fn last() -> Self {
        // SAFETY: every thread has an errno.
        Self(unsafe { *libc::__errno_location() })
    }

    pub(crate) fn set(self) {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = self.0 };
    }

    /// Reads the result of a call that returns a count, or -1 and an errno.
    pub(crate) fn check(status: libc::c_long) -> Result<usize> {
        usize::try_from(status).map_err(|_| Self::last())
    }
}

impl From<engine::Error> for Errno {
    #[cold]
    fn from(error: engine::Error) -> Self {
        refusal(error.errno(), &error)
    }
}

impl From<std::io::Error> for Errno {
    fn from(error: std::io::Error) -> Self {
        engine::Error::from(error).into()
    }
}

impl From<rustix::io::Errno> for Errno {
    fn from(error: rustix::io::Errno) -> Self {
        refusal(error.raw_os_error(), error)
    }
}

/// Whether the program lets a read of its descriptor sleep.
pub(crate) fn is_blocking(fd: BorrowedFd) -> rustix::io::Result<bool> {
    Ok(!fcntl_getfl(fd)?.contains(OFlags::NONBLOCK))
}

thread_local! {
    /// The latest refusal, until its call returns.
    static REFUSAL: Cell<Option<(Errno, String)>> = const { Cell::new(None) };
}

/// Why this thread's call was refused with `errno`, if that is known.
pub(crate) fn take_reason(errno: Option<Errno>) -> Option<String> {
    let (refused, reason) = REFUSAL.try_with(Cell::take).ok()??;
    (Some(refused) == errno).then_some(reason)
}

/// C gets only the errno, so the reason is kept for the log.
#[cold]
pub(crate) fn refusal(errno: c_int, reason: impl std::fmt::Display) -> Errno {
    if log::log_enabled!(log::Level::Info) {
        let _ = REFUSAL.try_with(|latest| latest.set(Some((Errno(errno), reason.to_string()))));
    }
    Errno(errno)
}

/// A refusal whose reason only we know, and which the user can put right. It prints one line, the
/// first time.
macro_rules! explained {
    ($errno:expr, $($message:tt)*) => {{
        static SAID: std::sync::Once = std::sync::Once::new();
        let reason = format!($($message)*);
        SAID.call_once(|| engine::Device::say(&reason));
        $crate::boundary::refusal($errno, reason)
    }};
}
pub(crate) use explained;

/// Refuses with `EINVAL` unless the condition holds.
pub(crate) fn require(condition: bool, reason: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(refusal(libc::EINVAL, reason)) }
}

/// Refuses with `EOPNOTSUPP` unless the condition holds.
pub(crate) fn supported(condition: bool, reason: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(refusal(libc::EOPNOTSUPP, reason)) }
}

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}
const PTHREAD_CANCEL_DISABLE: c_int = 1;

/// Puts cancellation off during `work`, since it would unwind out of libc with our locks held.
#[inline]
fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    let mut state = 0;
    // SAFETY: `state` has room for the old state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut state) };
    let outcome = work();
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
    outcome
}

/// Turns a panic into an error. It sets `errno` if `body` fails, and otherwise leaves it alone.
#[inline]
fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: every thread has an errno.
    let (errno, earlier) = unsafe {
        let errno = libc::__errno_location();
        (errno, *errno)
    };
    let result = Device::unobserved(|| catch_unwind(AssertUnwindSafe(body)));
    let result = result.unwrap_or(Err(Errno(libc::EIO)));
    // SAFETY: as above.
    unsafe { *errno = result.as_ref().map_or_else(|failure| failure.0, |_| earlier) };
    result
}

/// Runs the body of a call from C, which neither a panic nor a cancellation leaves.
#[inline]
pub(crate) fn shield<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    uncancellable(|| contain(body))
}

/// Like [`shield`], for a call whose outcome may show the closes of another thread's exit.
#[inline]
pub(crate) fn guard<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    uncancellable(|| guard_data_path(body))
}

/// Like [`guard`], but two atomic operations cheaper, for a call that meets no cancellation point.
/// It must not call rdma-core or wait on a condition variable. Our system calls are
/// [direct](crate::direct).
#[inline]
pub(crate) fn guard_data_path<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    contain(|| {
        let result = body();
        Device::hold_if_exiting();
        result
    })
}

/// Views a C array, which may be null if it is empty.
///
/// # Safety
/// Unless null, `items` points to `len` values that outlive the slice.
pub(crate) unsafe fn array<'a, T>(items: *const T, len: impl TryInto<usize>) -> Result<&'a [T]> {
    match len.try_into() {
        Ok(0) => Ok(&[]),
        // SAFETY: by the contract above.
        Ok(len) if !items.is_null() => Ok(unsafe { std::slice::from_raw_parts(items, len) }),
        _ => Err(refusal(libc::EINVAL, "an array is null or has a negative length")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_succeeds_leaves_errno_alone() {
        _ = guard(|| Err::<(), _>(Errno(libc::EBUSY)));
        _ = guard(|| std::fs::File::open("").map_or(Ok(()), |_| Err(Errno(libc::EIO))));
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EBUSY));
    }

    #[test]
    fn a_panic_becomes_an_error() {
        assert_eq!(guard::<()>(|| panic!("a bug")), Err(Errno(libc::EIO)));
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EIO));
    }
}
