//! The verbs device file. libibverbs needs it only to create completion channels, for which a
//! provider has no operation.

use std::ffi::c_int;
use std::os::fd::IntoRawFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use zerocopy::FromBytes;

use crate::abi::consts::IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL;
use crate::boundary::{Errno, array, guard, refusal, require};
use crate::call::{call, returns};
use crate::events::{self, Format};

/// `ib_uverbs_cmd_hdr`, then `ib_uverbs_create_comp_channel`.
#[repr(C)]
#[derive(FromBytes)]
struct Command {
    command: u32,
    _in_words: u16,
    out_words: u16,
    response: u64,
}

/// The socket carries nothing. It only gives the preload library an inode to know it by.
pub(crate) extern "C" fn open() -> c_int {
    let open = || socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    guard(|| Ok(open()?.into_raw_fd())).unwrap_or_else(|Errno(errno)| -errno)
}

pub(crate) unsafe extern "C" fn write(
    _fd: c_int,
    _: libc::ino_t,
    bytes: *const u8,
    len: usize,
) -> isize {
    let written: i64 = call!(CreateCompChannel).count(|| {
        // SAFETY: the contract of `write`.
        let command = Command::read_from_prefix(unsafe { array(bytes, len) }?).ok();
        let (command, _) = command
            .filter(|(command, _)| command.command == IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL)
            .ok_or_else(|| refusal(libc::EOPNOTSUPP, "a command for a kernel driver"))?;
        require(command.out_words > 0 && command.response != 0, "no room for the response")?;
        let fd = events::descriptor(Format::Completion)?.into_raw_fd();
        returns(format_args!("fd {fd}"));
        // SAFETY: the command points to room for the descriptor.
        unsafe { (command.response as *mut c_int).write_unaligned(fd) };
        Ok(len as i64)
    });
    written as isize
}
