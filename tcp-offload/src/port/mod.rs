//! The frame port: one packet socket for all interfaces, and the kernel's share of our ports.
//!
//! Every descriptor is close-on-exec, and a forked child does not inherit the ring.

mod diag;
mod filter;
mod guard;
mod ring;
mod sender;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

pub use diag::kernel_owns;
pub use guard::{Guard, GuardOptions};
use libc::c_int;
use neigh::IfIndex;
pub use ring::{Frame, Receiver};
pub use sender::{Sender, Via};
use socket2::{Domain, SockAddr, SockAddrStorage, Socket, Type};

/// The length of `struct virtio_net_hdr`, which precedes each frame and describes its offloads.
const VNET_HEADER_LEN: usize = 10;
/// The socket's buffers hold frames that wait in a qdisc, and those too large for a slot.
const SOCKET_BUFFER: c_int = 16 << 20;

/// Opens the port, with a ring of `slots` frames of 64 KiB each. It needs `CAP_NET_RAW`, and takes
/// some milliseconds. No TCP arrives before [`Sender::set_filter`].
pub fn open(slots: usize) -> io::Result<(Receiver, Sender)> {
    // With no protocol the socket takes nothing until it is bound.
    let socket = Arc::new(Socket::new(Domain::PACKET, Type::RAW.nonblocking(), None)?);
    set_option(&socket, libc::SOL_PACKET, libc::PACKET_VNET_HDR, &1)?;
    set_option(&socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1)?;
    for (forced, capped) in
        [(libc::SO_SNDBUFFORCE, libc::SO_SNDBUF), (libc::SO_RCVBUFFORCE, libc::SO_RCVBUF)]
    {
        set_option(&socket, libc::SOL_SOCKET, forced, &SOCKET_BUFFER)
            .or_else(|_| set_option(&socket, libc::SOL_SOCKET, capped, &SOCKET_BUFFER))?;
    }
    let receiver = Receiver::new(Arc::clone(&socket), slots)?;
    let sender = Sender::new(Arc::clone(&socket))?;
    socket.bind(&link_address(IfIndex(0), libc::ETH_P_ALL))?;
    Ok((receiver, sender))
}

fn link_address(interface: IfIndex, protocol: c_int) -> SockAddr {
    let mut storage = SockAddrStorage::zeroed();
    // SAFETY: `sockaddr_ll` is one of the platform's socket address types.
    let address = unsafe { storage.view_as::<libc::sockaddr_ll>() };
    address.sll_family = libc::AF_PACKET as u16;
    address.sll_protocol = (protocol as u16).to_be();
    address.sll_ifindex = interface.0 as c_int;
    // SAFETY: the storage holds an address of that family and length.
    unsafe { SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as libc::socklen_t) }
}

/// Sets an option whose value holds no pointer.
fn set_option<T>(socket: &Socket, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (fd, len): (RawFd, _) = (socket.as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads `len` bytes of `value`.
    match unsafe { libc::setsockopt(fd, level, name, std::ptr::from_ref(value).cast(), len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
