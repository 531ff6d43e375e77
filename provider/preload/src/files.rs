//! The hooks of the calls that take a path.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use libc::{FILE, mode_t, stat as Status};

use crate::devices::{self, Device};
use crate::paths::{attribute, redirect};
use crate::{fail, hooks, next, version};

type Path = *const c_char;

/// Our sysfs tree gives the device the number of `/dev/null`, which exists everywhere.
pub(crate) const STAND_IN: &std::ffi::CStr = c"/dev/null";

/// What a call returns when it fails.
trait Failure {
    fn with(errno: c_int) -> Self;
}

impl Failure for c_int {
    fn with(errno: c_int) -> Self {
        fail(errno)
    }
}

impl Failure for isize {
    fn with(errno: c_int) -> Self {
        fail(errno)
    }
}

impl<T> Failure for *mut T {
    fn with(errno: c_int) -> Self {
        fail::<c_int>(errno);
        null_mut()
    }
}

/// For a call that returns a descriptor.
///
/// # Safety
/// `path` is null or a C string.
unsafe fn opening(path: Path, call: impl FnOnce(Path) -> c_int) -> c_int {
    // SAFETY: by the contract above.
    unsafe {
        match Device::at(path) {
            Some(device) => device.open(),
            None => {
                redirect(path, |path| attribute(path).map_or_else(|| call(path), |it| it.open()))
            }
        }
    }
}

/// For a call that returns a stream.
///
/// # Safety
/// `path` is null or a C string.
unsafe fn streaming(path: Path, call: impl FnOnce(Path) -> *mut FILE) -> *mut FILE {
    // SAFETY: by the contract above.
    unsafe {
        redirect(path, |path| match attribute(path).map(|it| it.open()) {
            None => call(path),
            Some(..0) => null_mut(),
            Some(fd) => libc::fdopen(fd, c"r".as_ptr()),
        })
    }
}

/// For a call that only asks about a file.
///
/// # Safety
/// `path` is null or a C string.
unsafe fn inspecting<T: Failure>(path: Path, call: impl FnOnce(Path) -> T) -> T {
    // SAFETY: by the contract above.
    unsafe {
        match Device::at(path) {
            None => redirect(path, call),
            Some(_) if devices::is_attached() || version::is_supported() => call(STAND_IN.as_ptr()),
            Some(_) => T::with(libc::ENOENT),
        }
    }
}

/// Exports functions that put `$path` through `$route`, and then call the function that they hide.
/// Where libc lacks that, they evaluate the expression after `or`, or else fail.
macro_rules! routed {
    ($($route:ident($path:ident): fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty $(, or $bare:expr)?;)*) => {
        next::hidden! { $(fn $name($($type),*) -> $result;)* }

        /// The hooks under private names. A call of an exported name could reach the program's own.
        mod own {
            use super::*;
            $(#[inline]
            pub(super) unsafe fn $name($($arg: $type),*) -> $result {
                // SAFETY: the caller keeps the contract of the function of this name.
                unsafe {
                    $route($path, |$path| match hidden::$name.get() {
                        Some(next) => next($($arg),*),
                        None => routed!(@absent $($bare)?),
                    })
                }
            })*
        }

        hooks! {
            $(fn $name($($arg: $type),*) -> $result = own::$name($($arg),*);)*
        }
    };
    (@absent) => { Failure::with(libc::ENOSYS) };
    (@absent $bare:expr) => { $bare };
}

// `open` is variadic, but x86-64 and AArch64 Linux pass its mode as they would a fixed argument.
// Programs built with `_FORTIFY_SOURCE` call the `_2` and `_chk` forms.
routed! {
    opening(path): fn open(path: Path, flags: c_int, mode: mode_t) -> c_int;
    opening(path): fn open64(path: Path, flags: c_int, mode: mode_t) -> c_int;
    opening(path): fn __open_2(path: Path, flags: c_int) -> c_int;
    opening(path): fn __open64_2(path: Path, flags: c_int) -> c_int;
    opening(path): fn openat(dir: c_int, path: Path, flags: c_int, mode: mode_t) -> c_int;
    opening(path): fn openat64(dir: c_int, path: Path, flags: c_int, mode: mode_t) -> c_int;
    opening(path): fn __openat_2(dir: c_int, path: Path, flags: c_int) -> c_int;
    opening(path): fn __openat64_2(dir: c_int, path: Path, flags: c_int) -> c_int;
    streaming(path): fn fopen(path: Path, mode: Path) -> *mut FILE;
    streaming(path): fn fopen64(path: Path, mode: Path) -> *mut FILE;

    inspecting(path): fn stat(path: Path, out: *mut Status) -> c_int, or next::bare_stat(path, out);
    inspecting(path): fn stat64(path: Path, out: *mut Status) -> c_int, or next::bare_stat(path, out);
    inspecting(path): fn lstat(path: Path, out: *mut Status) -> c_int,
        or next::bare_fstatat(libc::AT_FDCWD, path, out, libc::AT_SYMLINK_NOFOLLOW);
    inspecting(path): fn lstat64(path: Path, out: *mut Status) -> c_int,
        or next::bare_fstatat(libc::AT_FDCWD, path, out, libc::AT_SYMLINK_NOFOLLOW);
    inspecting(path): fn fstatat(dir: c_int, path: Path, out: *mut Status, flags: c_int) -> c_int,
        or next::bare_fstatat(dir, path, out, flags);
    inspecting(path): fn fstatat64(dir: c_int, path: Path, out: *mut Status, flags: c_int) -> c_int,
        or next::bare_fstatat(dir, path, out, flags);
    inspecting(path): fn statx(dir: c_int, path: Path, flags: c_int, mask: c_uint, out: *mut c_void) -> c_int;
    inspecting(path): fn access(path: Path, mode: c_int) -> c_int;
    inspecting(path): fn eaccess(path: Path, mode: c_int) -> c_int;
    inspecting(path): fn euidaccess(path: Path, mode: c_int) -> c_int;
    inspecting(path): fn faccessat(dir: c_int, path: Path, mode: c_int, flags: c_int) -> c_int;
    inspecting(path): fn getxattr(path: Path, name: Path, out: *mut c_void, room: usize) -> isize;
    inspecting(path): fn lgetxattr(path: Path, name: Path, out: *mut c_void, room: usize) -> isize;

    redirect(path): fn opendir(path: Path) -> *mut c_void;
    redirect(path): fn scandir(path: Path, out: *mut c_void, keep: *const c_void, order: *const c_void) -> c_int;
    redirect(path): fn scandir64(path: Path, out: *mut c_void, keep: *const c_void, order: *const c_void) -> c_int;
    redirect(path): fn canonicalize_file_name(path: Path) -> *mut c_char;
    redirect(path): fn __realpath_chk(path: Path, out: *mut c_char, room: usize) -> *mut c_char;
}

// Programs built against glibc before 2.33, as conda's are, call the `x` forms, whose version
// argument has one value on 64-bit Linux.
hooks! {
    fn __xstat(_version: c_int, path: Path, out: *mut Status) -> c_int = own::stat(path, out);
    fn __xstat64(_version: c_int, path: Path, out: *mut Status) -> c_int = own::stat64(path, out);
    fn __lxstat(_version: c_int, path: Path, out: *mut Status) -> c_int = own::lstat(path, out);
    fn __lxstat64(_version: c_int, path: Path, out: *mut Status) -> c_int = own::lstat64(path, out);
    fn __fxstatat(_version: c_int, dir: c_int, path: Path, out: *mut Status, flags: c_int) -> c_int =
        own::fstatat(dir, path, out, flags);
    fn __fxstatat64(_version: c_int, dir: c_int, path: Path, out: *mut Status, flags: c_int) -> c_int =
        own::fstatat64(dir, path, out, flags);

    // `dlsym` may find the first version of `realpath`, which refuses a null buffer.
    fn realpath(path: Path, out: *mut c_char) -> *mut c_char =
        own::__realpath_chk(path, out, libc::PATH_MAX as usize);
}
