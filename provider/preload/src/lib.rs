//! The libc hooks that stand in for the kernel's RDMA device files.
//!
//! libibverbs and librdmacm `stat`, `open`, `fstat` and `write` two files in `/dev/infiniband`.
//! This library hands those calls to the provider, and passes every other call on untouched. It
//! is loaded into every child of `uwarp run`, so it links nothing of rdma-core and starts nothing.
//! It also shows the provider the program's [`waits`] for completion events, leads the kernel's
//! [`paths`] for RDMA to our tree, and makes up some [`attributes`] there.
//!
//! Each hook has the contract of the function that it is named after.

mod attributes;
mod devices;
mod files;
mod forks;
mod gids;
mod netlink;
mod next;
mod paths;
mod privilege;
mod sanitizers;
mod shield;
mod version;
mod waits;

use std::ffi::{c_int, c_void};

use devices::Opening;
use next::Next;

fn errno() -> c_int {
    // SAFETY: every thread has an errno.
    unsafe { *libc::__errno_location() }
}

/// Sets `errno` and returns the -1 that goes with it.
fn fail<T: From<i8>>(errno: c_int) -> T {
    // SAFETY: every thread has an errno.
    unsafe { *libc::__errno_location() = errno };
    T::from(-1)
}

unsafe fn fstat_with(next: &Next<next::Fstat>, fd: c_int, out: *mut libc::stat) -> c_int {
    let fstat = next.get().unwrap_or(next::bare_fstat);
    // SAFETY: `fstat` takes room for the answer.
    unsafe {
        match Opening::at(fd) {
            None => fstat(fd, out),
            Some(_) => next::bare_stat(files::STAND_IN.as_ptr(), out),
        }
    }
}

unsafe fn write_any(fd: c_int, bytes: *const c_void, len: usize) -> isize {
    // SAFETY: the caller keeps the contract of `write`.
    unsafe {
        if let Some(opening) = Opening::at(fd) {
            return opening.write(bytes, len);
        }
        let (Some(write), earlier) = (next::WRITE.get(), errno()) else {
            return fail(libc::ENOSYS);
        };
        let written = write(fd, bytes, len);
        if written >= 0 || errno() != libc::EPIPE {
            return written;
        }
        let Some(opening) = Opening::duplicate_at(fd) else { return fail(libc::EPIPE) };
        *libc::__errno_location() = earlier;
        opening.write(bytes, len)
    }
}

/// Exports each function under its C name, with the given call as its body.
macro_rules! hooks {
    ($(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($arg: $type),*) -> $result {
            // SAFETY: the caller keeps the contract of the function of this name.
            unsafe { $body }
        }
    )*};
}
use hooks;

// The `x` forms are those of glibc before 2.33.
hooks! {
    fn fstat(fd: c_int, out: *mut libc::stat) -> c_int = fstat_with(&next::FSTAT, fd, out);
    fn fstat64(fd: c_int, out: *mut libc::stat) -> c_int = fstat_with(&next::FSTAT64, fd, out);
    fn __fxstat(_version: c_int, fd: c_int, out: *mut libc::stat) -> c_int =
        fstat_with(&next::FSTAT, fd, out);
    fn __fxstat64(_version: c_int, fd: c_int, out: *mut libc::stat) -> c_int =
        fstat_with(&next::FSTAT64, fd, out);

    fn write(fd: c_int, bytes: *const c_void, len: usize) -> isize = write_any(fd, bytes, len);
}
