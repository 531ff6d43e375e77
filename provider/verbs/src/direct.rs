//! Sends this library's system calls straight to the kernel, so that none is a cancellation point.
//!
//! The process may have replaced libc's: under librspreload, `socket` makes an rsocket, which comes
//! back to us. A hidden definition here takes the place of libc's for all the code that is linked
//! into this library, the standard library included, and for nothing else.

use std::arch::global_asm;
use std::ffi::{c_int, c_long};
use std::ptr::null_mut;

use libc::syscall;

use crate::boundary::Errno;

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}"
    };
}
#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}"
    };
}

/// Both architectures pass integers and pointers alike in registers, even to a variadic function,
/// and the kernel ignores the high half of an `int`. Rust cannot name a hidden symbol itself.
/// The symbols are weak because the standard library declares some of them so.
macro_rules! direct {
    ($($name:ident($($arg:ident),*) = $body:expr;)*) => {$(
        unsafe extern "C" fn $name($($arg: c_long),*) -> c_long {
            // SAFETY: the caller keeps the contract of libc's function of this name.
            unsafe { $body }
        }
        global_asm!(
            ".pushsection .text",
            ".balign 4",
            concat!(".weak ", stringify!($name)),
            concat!(".hidden ", stringify!($name)),
            concat!(".type ", stringify!($name), ", %function"),
            concat!(stringify!($name), ":"),
            jump!(),
            ".popsection",
            sym $name,
        );
    )*};
}

direct! {
    socket(domain, kind, protocol) = syscall(libc::SYS_socket, domain, kind, protocol);
    bind(fd, address, len) = syscall(libc::SYS_bind, fd, address, len);
    listen(fd, backlog) = syscall(libc::SYS_listen, fd, backlog);
    accept(fd, address, len) = syscall(libc::SYS_accept, fd, address, len);
    accept4(fd, address, len, flags) = syscall(libc::SYS_accept4, fd, address, len, flags);
    connect(fd, address, len) = syscall(libc::SYS_connect, fd, address, len);
    shutdown(fd, how) = syscall(libc::SYS_shutdown, fd, how);
    getsockname(fd, address, len) = syscall(libc::SYS_getsockname, fd, address, len);
    getpeername(fd, address, len) = syscall(libc::SYS_getpeername, fd, address, len);
    getsockopt(fd, level, name, value, len) = syscall(libc::SYS_getsockopt, fd, level, name, value, len);
    setsockopt(fd, level, name, value, len) = syscall(libc::SYS_setsockopt, fd, level, name, value, len);

    send(fd, bytes, len, flags) = syscall(libc::SYS_sendto, fd, bytes, len, flags, 0usize, 0usize);
    sendto(fd, bytes, len, flags, to, to_len) = syscall(libc::SYS_sendto, fd, bytes, len, flags, to, to_len);
    sendmsg(fd, message, flags) = syscall(libc::SYS_sendmsg, fd, message, flags);
    recv(fd, bytes, len, flags) = syscall(libc::SYS_recvfrom, fd, bytes, len, flags, 0usize, 0usize);
    recvfrom(fd, bytes, len, flags, from, from_len) = syscall(libc::SYS_recvfrom, fd, bytes, len, flags, from, from_len);
    recvmsg(fd, message, flags) = syscall(libc::SYS_recvmsg, fd, message, flags);
    read(fd, bytes, len) = syscall(libc::SYS_read, fd, bytes, len);
    readv(fd, pieces, count) = syscall(libc::SYS_readv, fd, pieces, count);
    write(fd, bytes, len) = syscall(libc::SYS_write, fd, bytes, len);
    writev(fd, pieces, count) = syscall(libc::SYS_writev, fd, pieces, count);
    poll(fds, count, timeout) = poll_for(fds, count, timeout as c_int);

    open64(path, flags, mode) = syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags, mode);
    fcntl(fd, command, argument) = syscall(libc::SYS_fcntl, fd, command, argument);
    ioctl(fd, request, argument) = syscall(libc::SYS_ioctl, fd, request, argument);
    dup3(from, to, flags) = syscall(libc::SYS_dup3, from, to, flags);
    close(fd) = syscall(libc::SYS_close, fd);

    getrandom(bytes, len, flags) = syscall(libc::SYS_getrandom, bytes, len, flags);
    clock_nanosleep(clock, flags, time, left) = errno_of(syscall(libc::SYS_clock_nanosleep, clock, flags, time, left));
}

fn errno_of(status: c_long) -> c_long {
    Errno::check(status).map_or_else(|errno| errno.0.into(), |_| 0)
}

/// AArch64 has only `ppoll`.
unsafe fn poll_for(fds: c_long, count: c_long, milliseconds: c_int) -> c_long {
    let (tv_sec, tv_nsec) =
        ((milliseconds / 1000).into(), (milliseconds % 1000 * 1_000_000).into());
    let mut time = libc::timespec { tv_sec, tv_nsec };
    let time = if milliseconds < 0 { null_mut() } else { &raw mut time };
    // SAFETY: the caller keeps the contract of `poll`.
    unsafe { syscall(libc::SYS_ppoll, fds, count, time, 0usize, 0usize) }
}
