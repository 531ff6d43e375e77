//! Keeps unwinding out of the program.

use std::ffi::c_int;
use std::io;
use std::panic::catch_unwind;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old: *mut c_int) -> c_int;
}

/// Runs `work` so that neither a panic nor a cancellation unwinds out of it.
pub(crate) fn shielded<T>(
    work: impl FnOnce() -> io::Result<T> + std::panic::UnwindSafe,
) -> io::Result<T> {
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut state = 0;
    // SAFETY: `state` has room for the old state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &raw mut state) };
    let outcome = catch_unwind(work).unwrap_or(Err(io::ErrorKind::Other.into()));
    // SAFETY: as above.
    unsafe { pthread_setcancelstate(state, &raw mut state) };
    outcome
}
