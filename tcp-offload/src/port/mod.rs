//! The frame port: one packet socket for all interfaces, and the kernel's share of our ports.
//!
//! Every descriptor is close-on-exec, and a forked child does not inherit the ring.

mod diag;
mod filter;
mod guard;
mod host_key;
mod layout;
mod overflow;
mod priority;
mod ring;
mod sender;
mod settings;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

pub use diag::kernel_owns;
pub use guard::{Guard, GuardOptions};
pub use host_key::host_key;
use layout::Layout;
use libc::c_int;
use neigh::IfIndex;
pub use ring::{Frame, KeptFrame, Lookout, Receiver};
use rustix::net::addr::{SocketAddrArg, SocketAddrLen, SocketAddrOpaque};
pub use sender::{Sender, Via};
pub use settings::{EphemeralPorts, binds_v6_only};
use socket2::{Domain, Socket, Type};

/// The length of `struct virtio_net_hdr`, which precedes each frame and describes its offloads.
const VNET_HEADER_LEN: usize = 10;
/// The socket's buffers hold frames that wait in a qdisc, and those too large for a slot.
const SOCKET_BUFFER: c_int = 16 << 20;

/// Opens the port, with a ring of `slots` frames of 64 KiB each. It needs `CAP_NET_RAW`, and takes
/// some milliseconds. No TCP arrives before [`Sender::set_filter`].
pub fn open(slots: usize) -> io::Result<(Receiver, Sender)> {
    let layout = Layout::large(slots)?;
    open_with(|_| layout)
}

/// Like [`open`], with the ring that is fastest on this host.
pub fn open_for_host() -> io::Result<(Receiver, Sender)> {
    open_with(Layout::beside_queue)
}

/// `layout` is given the bytes that the socket may queue.
fn open_with(layout: impl FnOnce(usize) -> Layout) -> io::Result<(Receiver, Sender)> {
    // With no protocol the socket takes nothing until it is bound.
    let socket = Arc::new(descriptors::set_aside(Socket::new(
        Domain::PACKET,
        Type::RAW.nonblocking(),
        None,
    )?));
    set_option(&socket, libc::SOL_PACKET, libc::PACKET_VNET_HDR, &1)?;
    set_option(&socket, libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1)?;
    for (forced, capped) in
        [(libc::SO_SNDBUFFORCE, libc::SO_SNDBUF), (libc::SO_RCVBUFFORCE, libc::SO_RCVBUF)]
    {
        set_option(&socket, libc::SOL_SOCKET, forced, &SOCKET_BUFFER)
            .or_else(|_| set_option(&socket, libc::SOL_SOCKET, capped, &SOCKET_BUFFER))?;
    }
    let (layout, drops) = (layout(socket.recv_buffer_size()?), Arc::default());
    let receiver = Receiver::new(Arc::clone(&socket), layout, Arc::clone(&drops))?;
    let sender = Sender::new(Arc::clone(&socket), drops)?;
    rustix::net::bind(&*socket, &LinkAddress::new(IfIndex(0), libc::ETH_P_ALL))?;
    Ok((receiver, sender))
}

struct LinkAddress(libc::sockaddr_ll);

impl LinkAddress {
    fn new(interface: IfIndex, protocol: c_int) -> Self {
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
        call(std::ptr::from_ref(&self.0).cast(), size_of_val(&self.0) as SocketAddrLen)
    }
}

/// The frames that found the ring full since this was last asked.
fn take_drops(socket: &Socket) -> io::Result<u32> {
    let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
    let (fd, mut len) = (socket.as_raw_fd(), size_of_val(&counts) as libc::socklen_t);
    let (level, name) = (libc::SOL_PACKET, libc::PACKET_STATISTICS);
    // SAFETY: the kernel writes at most `len` bytes of plain data.
    match unsafe { libc::getsockopt(fd, level, name, (&raw mut counts).cast(), &raw mut len) } {
        0 => Ok(counts.tp_drops),
        _ => Err(io::Error::last_os_error()),
    }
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
