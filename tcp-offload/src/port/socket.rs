//! The calls on a packet socket that rustix lacks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::ptr;

use libc::c_int;
use neigh::IfIndex;
use rustix::net::addr::{SocketAddrArg, SocketAddrLen, SocketAddrOpaque};
use socket2::SockFilter;

/// The length of `struct virtio_net_hdr`, which precedes each frame and describes its offloads.
pub(super) const VNET_HEADER_LEN: usize = 10;
/// IEEE 802 keeps it for local experiments.
pub(super) const UNUSED_ETHERTYPE: c_int = 0x88b5;
/// The socket's buffers hold frames that wait in a qdisc, and those too large for a slot.
const BUFFER: c_int = 16 << 20;

pub(super) struct LinkAddress(libc::sockaddr_ll);

impl LinkAddress {
    pub(super) fn new(interface: IfIndex, protocol: c_int) -> Self {
        Self(libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (protocol as u16).to_be(),
            sll_ifindex: interface.0 as c_int,
            sll_hatype: 0,
            sll_pkttype: 0,
            sll_halen: 0,
            sll_addr: [0; 8],
        })
    }
}

// SAFETY: the pointer and the length are those of a whole address, which outlives the call.
unsafe impl SocketAddrArg for LinkAddress {
    unsafe fn with_sockaddr<R>(
        &self,
        call: impl FnOnce(*const SocketAddrOpaque, SocketAddrLen) -> R,
    ) -> R {
        call(ptr::from_ref(&self.0).cast(), size_of_val(&self.0) as SocketAddrLen)
    }
}

/// Prepares a socket for arriving frames of up to 64 KiB, each behind a `virtio_net_hdr`.
pub(super) fn configure(socket: impl AsFd) -> io::Result<()> {
    set_option(&socket, libc::SOL_PACKET, libc::PACKET_VNET_HDR, &1)?;
    set_option(&socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1)?;
    for (forced, capped) in
        [(libc::SO_SNDBUFFORCE, libc::SO_SNDBUF), (libc::SO_RCVBUFFORCE, libc::SO_RCVBUF)]
    {
        set_option(&socket, libc::SOL_SOCKET, forced, &BUFFER)
            .or_else(|_| set_option(&socket, libc::SOL_SOCKET, capped, &BUFFER))?;
    }
    Ok(())
}

/// Binds to one protocol on all interfaces. Binding again waits for an RCU grace period.
pub(super) fn bind(socket: impl AsFd, protocol: c_int) -> io::Result<()> {
    Ok(rustix::net::bind(socket, &LinkAddress::new(IfIndex(0), protocol))?)
}

/// Replaces the program that picks a member of the socket's fanout group.
pub(super) fn set_fanout_program(socket: impl AsFd, program: &[SockFilter]) -> io::Result<()> {
    let len = program.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    let filter = program.as_ptr().cast_mut().cast();
    set_option(
        socket,
        libc::SOL_PACKET,
        libc::PACKET_FANOUT_DATA,
        &libc::sock_fprog { len, filter },
    )
}

/// Sets an option whose value the kernel only reads.
pub(super) fn set_option<T>(
    socket: impl AsFd,
    level: c_int,
    name: c_int,
    value: &T,
) -> io::Result<()> {
    let (fd, at) = (socket.as_fd().as_raw_fd(), ptr::from_ref(value));
    // SAFETY: the kernel only reads, and no more than the size of `value`.
    match unsafe { libc::setsockopt(fd, level, name, at.cast(), size_of::<T>() as libc::socklen_t) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Reads an option into `value`, which must consist of integers.
pub(super) fn packet_option<T: Copy>(
    socket: impl AsFd,
    name: c_int,
    mut value: T,
) -> io::Result<T> {
    let (fd, at) = (socket.as_fd().as_raw_fd(), &raw mut value);
    let mut len = size_of::<T>() as libc::socklen_t;
    // SAFETY: the kernel writes at most `len` bytes of plain data.
    match unsafe { libc::getsockopt(fd, libc::SOL_PACKET, name, at.cast(), &raw mut len) } {
        0 => Ok(value),
        _ => Err(io::Error::last_os_error()),
    }
}
