//! The kernel's UDP socket behind a slot's datagrams.
//!
//! A datagram has no connection to hold a dst, so the kernel routes each one. Those that arrive are
//! read from the frame port, where a polling or waiting program already looks, unless they are
//! diverted to the socket.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use neigh::IfIndex;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use rustix::net::SocketType;
use socket2::Socket;
use tcp_offload::Tuple;

use super::diversion::Diversion;
use super::epoll::Epoll;
use super::reservation;
use crate::endpoint::{DatagramSocket, Received};
use crate::queues::Grh;

/// The buffers hold what waits for a neighbour's answer, in a qdisc, or for the program. The host
/// may allow less.
const BUFFER: usize = 4 << 20;

pub(super) struct UdpSocket {
    socket: Socket,
    port: u16,
    set: Arc<Epoll>,
}

impl UdpSocket {
    /// Takes the port on every address. It receives nothing yet.
    pub(super) fn bind(port: u16, set: Arc<Epoll>) -> io::Result<Self> {
        let open = |any: IpAddr| {
            let address = SocketAddr::new(any, port);
            reservation::open(address, SocketType::DGRAM, None).map(|socket| (socket, address))
        };
        let (socket, address) =
            open(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| open(Ipv4Addr::UNSPECIFIED.into()))?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
            setsockopt(&socket, sockopt::Ipv6RecvPacketInfo, &true)?;
            setsockopt(&socket, sockopt::Ipv6RecvTClass, &true)?;
            setsockopt(&socket, sockopt::Ipv6RecvHopLimit, &true)?;
        }
        setsockopt(&socket, sockopt::Ipv4PacketInfo, &true)?;
        setsockopt(&socket, sockopt::IpRecvTos, &true)?;
        setsockopt(&socket, sockopt::Ipv4RecvTtl, &true)?;
        socket.attach_filter(&Diversion::default().filter())?;
        socket.set_send_buffer_size(BUFFER)?;
        socket.set_recv_buffer_size(BUFFER)?;
        socket.bind(&address.into())?;
        Ok(Self { socket: descriptors::set_aside(socket), port, set })
    }

    /// Receives the packets that are diverted, and no others.
    pub(super) fn set_filter(&self, diversion: &Diversion) -> io::Result<()> {
        self.set.remove(&self.socket);
        self.socket.attach_filter(&diversion.filter())?;
        if diversion.is_empty() { Ok(()) } else { self.set.add_port(&self.socket, self.port) }
    }
}

impl Drop for UdpSocket {
    fn drop(&mut self) {
        self.set.remove(&self.socket);
    }
}

impl DatagramSocket for UdpSocket {
    fn send(&self, from: IpAddr, to: SocketAddr, tos: u8, packet: &[u8]) -> io::Result<()> {
        let send = |control: [ControlMessage; 2]| {
            let (packet, to) = ([IoSlice::new(packet)], SockaddrStorage::from(to));
            sendmsg(self.descriptor(), &packet, &control, MsgFlags::empty(), Some(&to))
        };
        // Clears the ECN bits, since nobody here would answer a mark of congestion.
        let tos = tos & !0b11;
        match from {
            IpAddr::V4(from) => {
                let address = libc::in_addr { s_addr: u32::from(from).to_be() };
                let source =
                    libc::in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: address, ipi_addr: address };
                send([ControlMessage::Ipv4PacketInfo(&source), ControlMessage::Ipv4Tos(&tos)])?
            }
            IpAddr::V6(from) => {
                let ipi6_addr = libc::in6_addr { s6_addr: from.octets() };
                let source = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: 0 };
                send([
                    ControlMessage::Ipv6PacketInfo(&source),
                    ControlMessage::Ipv6TClass(&tos.into()),
                ])?
            }
        };
        Ok(())
    }

    fn receive<'a>(&self, buffer: &'a mut [u8]) -> Option<Received<'a>> {
        let mut room = nix::cmsg_space!(libc::in6_pktinfo, libc::in_pktinfo, i32, i32);
        let mut pieces = [IoSliceMut::new(buffer)];
        let flags = MsgFlags::empty();
        let message =
            recvmsg::<SockaddrStorage>(self.descriptor(), &mut pieces, Some(&mut room), flags)
                .ok()?;
        let (mut arrival, mut tos, mut hops) = (None, 0, 0);
        for control in message.cmsgs().ok()? {
            match control {
                ControlMessageOwned::Ipv4PacketInfo(info) => {
                    let to = Ipv4Addr::from(u32::from_be(info.ipi_addr.s_addr));
                    arrival = Some((to.into(), info.ipi_ifindex.cast_unsigned()));
                }
                ControlMessageOwned::Ipv6PacketInfo(info) => {
                    arrival = Some((IpAddr::from(info.ipi6_addr.s6_addr), info.ipi6_ifindex));
                }
                ControlMessageOwned::Ipv4Tos(value) => tos = value,
                ControlMessageOwned::Ipv6TClass(value) => tos = value as u8,
                ControlMessageOwned::Ipv4Ttl(value) | ControlMessageOwned::Ipv6HopLimit(value) => {
                    hops = value as u8;
                }
                _ => {}
            }
        }
        let (from, length, (to, interface)) = (message.address?, message.bytes, arrival?);
        let v6 = from.as_sockaddr_in6().map(|&from| SocketAddr::from(from));
        let remote = v6.or(from.as_sockaddr_in().map(|&from| from.into()))?;
        let tuple = Tuple::new((to, self.port).into(), remote);
        let grh = Grh::of_udp([tuple.remote.ip(), tuple.local.ip()], (tos, hops), length)?;
        Some(Received { tuple, interface: IfIndex(interface), grh, payload: &buffer[..length] })
    }

    fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}
