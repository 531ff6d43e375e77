//! What the preload library's hooks do when a program waits for completion events.
//!
//! The waiting thread reads the frames itself, and the events that they cause are *kept* in memory,
//! where the hooks find them with no system call. An event is *published*, by writing it to the
//! channel's descriptor, whenever somebody might be waiting who cannot see it there.
//!
//! Each entry point has the contract of the call that it is named after, or returns [`PASS`].

mod by_fd;
mod channel;
mod epoll;
mod habit;
mod marks;
mod poll;
mod registration;
mod select;
mod signals;
mod sleep;
mod table;
mod verb;

use std::ffi::{c_int, c_void};

use libc::{epoll_event, fd_set, sigset_t, timespec};
pub(crate) use sleep::{Ppoll, sleep_with};
pub(crate) use table::lock as table;

use crate::abi::queues::{ibv_comp_channel, ibv_cq};
use crate::boundary::guard;
use crate::process;

/// The call does not concern us, and goes on to libc.
const PASS: c_int = -2;

/// The entry points, as the preload library declares them. A null timeout means for ever.
#[repr(C)]
pub(crate) struct Hooks {
    epoll_ctl: unsafe extern "C" fn(c_int, c_int, c_int, *const epoll_event) -> c_int,
    epoll_wait: unsafe extern "C-unwind" fn(
        c_int,
        *mut epoll_event,
        c_int,
        *const timespec,
        *const sigset_t,
    ) -> c_int,
    poll: Ppoll,
    select: unsafe extern "C-unwind" fn(
        c_int,
        &[*mut fd_set; 3],
        *mut timespec,
        *const sigset_t,
    ) -> c_int,
    get_cq_event: unsafe extern "C-unwind" fn(
        *mut ibv_comp_channel,
        *mut *mut ibv_cq,
        *mut *mut c_void,
    ) -> c_int,
    forget: extern "C" fn(c_int),
}

pub(crate) static HOOKS: Hooks = Hooks {
    epoll_ctl: epoll::control,
    epoll_wait: epoll::wait,
    poll: poll::wait,
    select: select::wait,
    get_cq_event: verb::get_cq_event,
    forget,
};

/// The number is about to be closed, or has just been given to something new.
extern "C" fn forget(fd: c_int) {
    if marks::get(fd).is_some() && !process::is_vfork_child() {
        let _ = guard(|| {
            table().forget(fd);
            Ok(())
        });
    }
}
