//! Reserves a port in the kernel, and keeps the kernel silent on it.
//!
//! The guard is a listening socket that demands a TCP MD5 signature with a key that nobody knows.
//! The kernel drops every segment for it without a word, where it would otherwise send RST.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::rand::{GetRandomFlags, getrandom};
use socket2::{Domain, SockAddr, SockAddrStorage, SockFilter, Socket, Type};

use super::bpf::DROP;
use super::socket::set_option;

/// The socket options that decide which other sockets may share the port.
#[derive(Clone, Copy, Debug, Default)]
pub struct GuardOptions {
    /// `SO_REUSEADDR`: kernel connections that linger on the port are no obstacle.
    pub reuse_address: bool,
    /// `IPV6_V6ONLY`: a guard on `::` leaves the IPv4 port alone.
    pub v6_only: bool,
}

/// A reserved TCP port. It is free again when this is dropped, or the process dies.
#[derive(Debug)]
pub struct Guard {
    socket: Socket,
    address: SocketAddr,
    has_keys: bool,
}

/// `struct tcp_md5sig`.
#[repr(C)]
struct Md5Key {
    peer: SockAddrStorage,
    flags: u8,
    prefix_len: u8,
    key_len: u16,
    interface: libc::c_int,
    key: [u8; 80],
}

impl Guard {
    /// Reserves the address, with the errors of `bind`. Port 0 lets the kernel choose. A link-local
    /// address needs its scope.
    pub fn reserve(address: SocketAddr, options: GuardOptions) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(options.reuse_address)?;
        if address.is_ipv6() {
            socket.set_only_v6(options.v6_only)?;
        }
        socket.bind(&address.into())?;
        let keyed = demand_signatures(&socket, address);
        if let Err(error) = &keyed {
            log::debug!("no TCP MD5 on {address} ({error}), so a filter guards it");
            socket.attach_filter(&[DROP])?;
        }
        socket.listen(1)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok(Self { socket: descriptors::set_aside(socket), address, has_keys: keyed.is_ok() })
    }

    /// Has the kernel accept the connections whose segments `filter` passes, on the guard's own
    /// descriptor, and stay silent to the rest. The sockets that it accepts inherit the filter.
    pub fn open_to(&mut self, filter: &[SockFilter]) -> io::Result<()> {
        self.socket.attach_filter(filter)?;
        if std::mem::take(&mut self.has_keys) {
            set_keys(&self.socket, self.address, &[])?;
        }
        Ok(())
    }

    /// The reserved address, with the port that the kernel chose.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }
}

impl AsFd for Guard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn demand_signatures(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    let mut key = [0; 16];
    getrandom(&mut key, GetRandomFlags::empty())?;
    set_keys(socket, address, &key)
}

/// Sets the key for all peers. An empty one removes it.
fn set_keys(socket: &Socket, address: SocketAddr, secret: &[u8]) -> io::Result<()> {
    const FLAG_PREFIX: u8 = 1;
    // An IPv6 socket looks up its IPv4 peers under a key of their own.
    let everyone: &[IpAddr] = match address {
        SocketAddr::V4(_) => &[Ipv4Addr::UNSPECIFIED.into()],
        SocketAddr::V6(_) => {
            &[Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().into()]
        }
    };
    let mut key = [0; 80];
    key[..secret.len()].copy_from_slice(secret);
    everyone.iter().try_for_each(|&peers| {
        let option = Md5Key {
            peer: SockAddr::from(SocketAddr::new(peers, 0)).as_storage(),
            flags: FLAG_PREFIX,
            prefix_len: 0,
            key_len: secret.len() as u16,
            interface: 0,
            key,
        };
        set_option(socket, libc::IPPROTO_TCP, libc::TCP_MD5SIG_EXT, &option)
    })
}
