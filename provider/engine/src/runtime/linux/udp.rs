//! The kernel's UDP socket behind a slot's datagrams.
//!
//! A datagram has no connection to hold a dst, so the kernel routes each one. Those that arrive are
//! read from the frame port, where a polling or waiting program already looks.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};

use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};
use socket2::{Domain, SockFilter, Socket, Type};

use crate::endpoint::DatagramSocket;

pub(super) struct UdpSocket(Socket);

impl UdpSocket {
    /// Takes the port on every address.
    pub(super) fn bind(port: u16) -> io::Result<Self> {
        const DROP_ALL: SockFilter = SockFilter::new(libc::BPF_RET as u16, 0, 0, 0);
        /// It holds what waits for a neighbour's answer or in a qdisc. The host may allow less.
        const SEND_BUFFER: usize = 4 << 20;
        let open = |domain| Socket::new(domain, Type::DGRAM.nonblocking(), None);
        let (socket, any): (_, IpAddr) = match open(Domain::IPV6) {
            Ok(socket) => {
                (socket.set_only_v6(false).map(|()| socket)?, Ipv6Addr::UNSPECIFIED.into())
            }
            Err(_) => (open(Domain::IPV4)?, Ipv4Addr::UNSPECIFIED.into()),
        };
        socket.attach_filter(&[DROP_ALL])?;
        socket.set_send_buffer_size(SEND_BUFFER)?;
        socket.bind(&SocketAddr::new(any, port).into())?;
        Ok(Self(descriptors::set_aside(socket)))
    }
}

impl DatagramSocket for UdpSocket {
    fn send(&self, from: IpAddr, to: SocketAddr, tos: u8, packet: &[u8]) -> io::Result<()> {
        let send = |control: [ControlMessage; 2]| {
            let (packet, to) = ([IoSlice::new(packet)], SockaddrStorage::from(to));
            sendmsg(self.descriptor(), &packet, &control, MsgFlags::empty(), Some(&to))
        };
        // Nobody here would answer a mark of congestion.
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

    fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
