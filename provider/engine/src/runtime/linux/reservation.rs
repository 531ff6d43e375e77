//! A port that this process holds in the kernel, and the kernel sockets that share it.

use std::io;
use std::net::SocketAddr;
use std::num::NonZero;
use std::os::fd::{AsFd, BorrowedFd};

use neigh::IfIndex;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use socket2::{SockFilter, SockRef, Socket};
use tcp_offload::port::{Guard, GuardOptions};

/// The kernel cuts it to its own limit. Requests wait in the listener's queue, not in this one.
const BACKLOG: i32 = i32::MAX;

pub(super) enum Reservation {
    /// Our own TCP may use the port, so the kernel stays silent on it, but for what is diverted.
    Guarded(Guard),
    /// An ordinary listening socket.
    Plain { socket: Socket, vrf: Option<IfIndex> },
}

/// A socket that does not block, and is close-on-exec.
pub(super) fn open(
    address: SocketAddr,
    kind: SocketType,
    vrf: Option<IfIndex>,
) -> io::Result<Socket> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = Socket::from(rustix::net::socket_with(family, kind, flags, None)?);
    if let Some(IfIndex(index)) = vrf {
        socket.bind_device_by_index_v4(NonZero::new(index))?;
    }
    Ok(socket)
}

impl Reservation {
    pub(super) fn plain(
        address: SocketAddr,
        options: GuardOptions,
        vrf: Option<IfIndex>,
    ) -> io::Result<Self> {
        let socket = open(address, SocketType::STREAM, vrf)?;
        if address.is_ipv6() {
            socket.set_only_v6(options.v6_only)?;
        }
        socket.set_reuse_address(options.reuse_address)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(Self::Plain { socket: descriptors::set_aside(socket), vrf })
    }

    /// Has the kernel accept connections: on a guarded port, only those that `filter` passes.
    pub(super) fn open_to(&mut self, filter: &[SockFilter]) -> io::Result<()> {
        if let Self::Guarded(guard) = self {
            guard.open_to(filter)?;
        }
        let socket = SockRef::from(&*self);
        socket.set_nonblocking(true)?;
        // The sockets that it accepts inherit this, and then do not keep a successor from the port.
        socket.set_reuse_address(true)?;
        socket.listen(BACKLOG)
    }

    /// A new socket on the port, from which to connect.
    pub(super) fn share(&self, local: SocketAddr) -> io::Result<Socket> {
        let vrf = if let Self::Plain { vrf, .. } = self { *vrf } else { None };
        let (holder, socket) = (SockRef::from(self), open(local, SocketType::STREAM, vrf)?);
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(true)?;
        // Only for this moment, so that no other program gets the port.
        holder.set_reuse_port(true)?;
        let bound = socket.bind(&local.into());
        holder.set_reuse_port(false)?;
        bound.map(|()| socket)
    }
}

impl AsFd for Reservation {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Guarded(guard) => guard.as_fd(),
            Self::Plain { socket, .. } => socket.as_fd(),
        }
    }
}
