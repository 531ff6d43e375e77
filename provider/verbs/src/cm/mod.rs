//! The connection manager's device file: librdmacm's commands in, engine calls out.

mod address;
mod commands;
mod event;
mod last_id;
mod registry;
mod roce;
mod thread;

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, IntoRawFd};

use commands::Request;
use registry::Channel;

use crate::boundary::{array, count, guard};
use crate::process;

/// Opens an event channel. The descriptor is readable while the channel has events.
pub(crate) extern "C" fn open() -> c_int {
    count(|| {
        registry::lock().check();
        registry::reap();
        Ok(registry::lock().open()?.into_raw_fd())
    })
}

/// The program has closed a descriptor of an event channel, which may have been the last.
pub(crate) extern "C" fn closed() {
    // The child of a `vfork` closes its own descriptors, but shares its parent's memory.
    if rustix::process::getpid() == process::id() {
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
    let written: i64 = count(|| unsafe {
        let channel = Channel::new(BorrowedFd::borrow_raw(fd), inode);
        let request = Request::parse(channel, array(bytes, len)?)?;
        if !request.concerns_only_its_id() {
            registry::reap();
        }
        request.run()?;
        Ok(len as i64)
    });
    written as isize
}
