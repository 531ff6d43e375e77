//! The libc hooks that stand in for the kernel's RDMA device files.
//!
//! libibverbs and librdmacm `stat`, `open`, `fstat` and `write` two files in `/dev/infiniband`.
//! This library hands those calls to the provider, and passes every other call on untouched. It
//! is loaded into every child of `uwarp run`, so it links nothing of rdma-core and starts nothing.
//! It also shows the provider the program's [`waits`] for completion events.
//!
//! Each hook has the contract of the function that it is named after.

mod devices;
mod next;
mod version;
mod waits;

use std::ffi::{c_char, c_int, c_void};

use devices::{Device, Opening};
use next::Next;

/// Sets `errno` and returns the -1 that goes with it.
fn fail<T: From<i8>>(errno: c_int) -> T {
    // SAFETY: every thread has an errno.
    unsafe { *libc::__errno_location() = errno };
    T::from(-1)
}

/// Our sysfs tree gives the device the number of `/dev/null`, which exists everywhere.
const STAND_IN: &std::ffi::CStr = c"/dev/null";

unsafe fn open_with<F: Copy>(
    next: &Next<F>,
    path: *const c_char,
    call: impl Fn(F) -> c_int,
) -> c_int {
    // SAFETY: `open` takes a C string.
    match unsafe { Device::at(path) } {
        Some(device) => device.open(),
        None => next.get().map_or_else(|| fail(libc::ENOSYS), call),
    }
}

unsafe fn stat_with(next: &Next<next::Stat>, path: *const c_char, out: *mut libc::stat) -> c_int {
    let stat = next.get().unwrap_or(next::bare_stat);
    // SAFETY: `stat` takes a C string and room for the answer.
    unsafe {
        match Device::at(path) {
            None => stat(path, out),
            Some(_) if devices::is_attached() || version::is_supported() => {
                stat(STAND_IN.as_ptr(), out)
            }
            Some(_) => fail(libc::ENOENT),
        }
    }
}

unsafe fn fstat_with(next: &Next<next::Fstat>, fd: c_int, out: *mut libc::stat) -> c_int {
    let fstat = next.get().unwrap_or(next::bare_fstat);
    // SAFETY: `fstat` takes room for the answer.
    unsafe {
        match Opening::at(fd) {
            None => fstat(fd, out),
            Some(_) => stat_with(&next::STAT, STAND_IN.as_ptr(), out),
        }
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

// `open` is variadic, but x86-64 and AArch64 Linux pass its mode as they would a fixed argument.
// Programs built with `_FORTIFY_SOURCE` call the `_2` forms. Those built against glibc before
// 2.33, as conda's are, call the `x` forms, whose version argument has one value on 64-bit Linux.
hooks! {
    fn open(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int =
        open_with(&next::OPEN, path, |open| open(path, flags, mode));
    fn open64(path: *const c_char, flags: c_int, mode: libc::mode_t) -> c_int =
        open_with(&next::OPEN64, path, |open| open(path, flags, mode));
    fn __open_2(path: *const c_char, flags: c_int) -> c_int =
        open_with(&next::OPEN_2, path, |open| open(path, flags));
    fn __open64_2(path: *const c_char, flags: c_int) -> c_int =
        open_with(&next::OPEN64_2, path, |open| open(path, flags));

    fn stat(path: *const c_char, out: *mut libc::stat) -> c_int = stat_with(&next::STAT, path, out);
    fn stat64(path: *const c_char, out: *mut libc::stat) -> c_int = stat_with(&next::STAT64, path, out);
    fn __xstat(_version: c_int, path: *const c_char, out: *mut libc::stat) -> c_int =
        stat_with(&next::STAT, path, out);
    fn __xstat64(_version: c_int, path: *const c_char, out: *mut libc::stat) -> c_int =
        stat_with(&next::STAT64, path, out);

    fn fstat(fd: c_int, out: *mut libc::stat) -> c_int = fstat_with(&next::FSTAT, fd, out);
    fn fstat64(fd: c_int, out: *mut libc::stat) -> c_int = fstat_with(&next::FSTAT64, fd, out);
    fn __fxstat(_version: c_int, fd: c_int, out: *mut libc::stat) -> c_int =
        fstat_with(&next::FSTAT, fd, out);
    fn __fxstat64(_version: c_int, fd: c_int, out: *mut libc::stat) -> c_int =
        fstat_with(&next::FSTAT64, fd, out);

    fn write(fd: c_int, bytes: *const c_void, len: usize) -> isize = match Opening::at(fd) {
        Some(opening) => opening.write(bytes, len),
        None => next::WRITE.get().map_or_else(|| fail(libc::ENOSYS), |write| write(fd, bytes, len)),
    };

    // libibverbs reads sysfs only if the kernel's RDMA netlink family is missing.
    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int = match next::SOCKET.get() {
        _ if domain == libc::AF_NETLINK && protocol == libc::NETLINK_RDMA => fail(libc::EPROTONOSUPPORT),
        Some(socket) => socket(domain, kind, protocol),
        None => fail(libc::ENOSYS),
    };
}
