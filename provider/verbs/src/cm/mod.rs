//! The connection manager's device file: librdmacm's commands in, engine calls out.

mod address;
mod commands;
mod describe;
mod event;
mod last_id;
mod registry;
mod roce;
mod thread;

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, IntoRawFd};

use commands::Request;
use registry::Channel;

use crate::boundary::{Errno, array, guard};
use crate::call::{Call, call, returns};
use crate::process;

/// Opens an event channel. The descriptor is readable while the channel has events.
pub(crate) extern "C" fn open() -> c_int {
    call!(CreateEventChannel).count(|| {
        registry::lock().check_descriptors();
        registry::reap();
        let fd = registry::lock().open()?.into_raw_fd();
        returns(format_args!("fd {fd}"));
        Ok(fd)
    })
}

/// The program has closed a descriptor of an event channel, which may have been the last.
pub(crate) extern "C" fn closed() {
    if !process::is_vfork_child() {
        let _ = guard(|| {
            registry::reap();
            Ok(())
        });
    }
}

pub(crate) fn is_channel(inode: libc::ino_t) -> bool {
    registry::lock().has_channel(inode)
}

/// Runs one command. `-ERESTART` has the preload library wait for an event and try again.
pub(crate) unsafe extern "C" fn write(
    fd: c_int,
    inode: libc::ino_t,
    bytes: *const u8,
    len: usize,
) -> isize {
    // SAFETY: the contract of `write`, and of the kernel's ABI for the pointers in a command.
    let request = guard(|| unsafe {
        Request::parse(Channel::new(BorrowedFd::borrow_raw(fd), inode), array(bytes, len)?)
    });
    let outcome = request.and_then(|request| {
        let run = || {
            if !request.concerns_only_its_id() {
                registry::reap();
            }
            request.run()
        };
        match describe::verb(&request) {
            Some(verb) => Call::new(verb, |out| describe::arguments(&request, fd, out)).run(run),
            None => guard(|| run().inspect_err(|&errno| describe::log_unknown(&request, errno))),
        }
    });
    outcome.map_or_else(|Errno(errno)| -errno as isize, |()| len as isize)
}
