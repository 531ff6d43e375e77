//! Keeps rdma-core from the kernel's list of RDMA devices, which lacks ours. It then reads sysfs.

use std::cell::Cell;
use std::ffi::c_int;

use crate::{fail, hooks, next, paths};

thread_local! {
    static IS_ALLOWED: Cell<bool> = const { Cell::new(false) };
}

/// Lets `call` put its question to the kernel.
pub(crate) fn allowed<T>(call: impl FnOnce() -> T) -> T {
    let before = IS_ALLOWED.replace(true);
    let answer = call();
    IS_ALLOWED.set(before);
    answer
}

/// A tool such as `rdma` has no libibverbs, and wants the kernel's own answers.
fn is_refused(domain: c_int, protocol: c_int) -> bool {
    (domain, protocol) == (libc::AF_NETLINK, libc::NETLINK_RDMA)
        && !IS_ALLOWED.get()
        && !next::libibverbs().is_null()
}

hooks! {
    fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int = match next::SOCKET.get() {
        _ if is_refused(domain, protocol) => {
            paths::explain_if_unreadable();
            fail(libc::EPROTONOSUPPORT)
        }
        Some(socket) => socket(domain, kind, protocol),
        None => fail(libc::ENOSYS),
    };
}
