//! Sends frames, on a link or through the host's own IP stack.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;

use neigh::IfIndex;
use rustix::net::{SendFlags, sendmsg_addr, sendto};
use smallvec::SmallVec;
use smoltcp::wire::{EthernetFrame, Ipv4Packet, Ipv6Packet};
use socket2::{Domain, Protocol, Socket, Type};
use volatile::Volatile;

use super::hook::Hook;
use super::priority::SocketPriority;
use super::socket::{LinkAddress, VNET_HEADER_LEN};
use crate::wire::{ETHERNET_LEN, Family, MAX_HEADER_LEN, Priority};
use crate::{Flags, Transmit};

/// Up to this size, copying a frame together is cheaper than having the kernel gather it.
const SMALL_PAYLOAD: usize = 512;
const SMALL_FRAME: usize = VNET_HEADER_LEN + MAX_HEADER_LEN + SMALL_PAYLOAD;

/// The way that a frame takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    /// As it is, on its interface. On the loopback interface only packet sockets see it.
    Link,
    /// Through the host's IP stack, so that a kernel socket on this host gets it, or the kernel
    /// answers that there is none. It costs a copy and a checksum.
    HostStack,
}

/// The sending end of the port.
#[derive(Debug)]
pub struct Sender {
    socket: Arc<Socket>,
    raw_v4: Socket,
    /// The host may have no IPv6.
    raw_v6: Option<Socket>,
    hook: Arc<Hook>,
    priority: SocketPriority,
}

impl Sender {
    pub(super) fn new(socket: Arc<Socket>, hook: Arc<Hook>) -> io::Result<Self> {
        let raw = |domain| {
            Socket::new(domain, Type::RAW.nonblocking(), Some(Protocol::from(libc::IPPROTO_RAW)))
                .map(descriptors::set_aside)
        };
        let raw_v6 = match raw(Domain::IPV6) {
            Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => None,
            other => Some(other?),
        };
        hook.edit_filter(socket.as_fd(), |_| ())?;
        Ok(Self {
            socket,
            raw_v4: raw(Domain::IPV4)?,
            raw_v6,
            hook,
            priority: SocketPriority::default(),
        })
    }

    pub(super) fn hook(&self) -> Arc<Hook> {
        Arc::clone(&self.hook)
    }

    /// Sends a frame whose payload is the given pieces, at most 1,022 of them. It never blocks.
    /// On [`WouldBlock`](io::ErrorKind::WouldBlock) the socket's buffer is full: have the
    /// connection [take the frame back](crate::Connection::take_back), and wait until the socket is
    /// writable. After any other error the frame is lost.
    pub fn send(&self, transmit: &Transmit, payload: &[IoSlice], via: Via) -> io::Result<()> {
        let views: SmallVec<[Volatile; 6]> = payload.iter().map(|piece| piece[..].into()).collect();
        self.send_views(transmit, &views, via)
    }

    /// Like [`send`](Self::send), for a payload that may change meanwhile.
    #[inline]
    pub fn send_views(
        &self,
        transmit: &Transmit,
        payload: &[Volatile],
        via: Via,
    ) -> io::Result<()> {
        let length = match payload {
            [only] => only.len(),
            _ => payload.iter().map(|piece| piece.len()).sum(),
        };
        if length != transmit.payload_len() {
            let reason = "the payload is not as long as the headers say";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        match via {
            Via::Link => self
                .priority
                .with(&self.socket, transmit.priority, || self.send_on_link(transmit, payload)),
            Via::HostStack => self.send_to_host(transmit, payload),
        }
    }

    /// How many frames have found no room in the receive ring, or in the queue behind it.
    pub fn ring_drops(&self) -> u64 {
        self.hook.counts(self.as_fd()).drops
    }

    /// Sends a whole frame that needs no offload, such as a [`Datagram`](crate::Datagram)'s.
    pub fn send_frame(&self, interface: IfIndex, frame: &[u8]) -> io::Result<()> {
        let link = EthernetFrame::new_checked(frame).map_err(|_| io::ErrorKind::InvalidInput)?;
        let address = LinkAddress::new(interface, u16::from(link.ethertype()).into());
        // No answer to it would be forwarded.
        self.hook.resume(self.as_fd())?;
        let bytes = [&[0; VNET_HEADER_LEN], frame].concat();
        self.priority.with(&self.socket, Priority::BestEffort, || {
            Ok(sendto(&self.socket, &bytes, SendFlags::empty(), &address).map(drop)?)
        })
    }

    #[inline]
    fn send_on_link(&self, transmit: &Transmit, payload: &[Volatile]) -> io::Result<()> {
        let protocol = match transmit.family {
            Family::V4 => libc::ETH_P_IP,
            Family::V6 => libc::ETH_P_IPV6,
        };
        let address = LinkAddress::new(transmit.interface, protocol);
        let offloads = vnet_header(transmit);
        if transmit.payload_len() <= SMALL_PAYLOAD {
            let mut frame = [MaybeUninit::uninit(); SMALL_FRAME];
            let mut length = VNET_HEADER_LEN + transmit.header().len();
            frame[..VNET_HEADER_LEN].write_copy_of_slice(&offloads);
            frame[VNET_HEADER_LEN..length].write_copy_of_slice(transmit.header());
            for piece in payload {
                let room = &mut frame[length..length + piece.len()];
                // SAFETY: the piece is mapped, and the room is as long and is ours alone.
                unsafe { volatile::copy(piece.as_ptr(), room.as_mut_ptr().cast(), room.len()) };
                length += piece.len();
            }
            // SAFETY: so many bytes have been written.
            let frame = unsafe { frame[..length].assume_init_ref() };
            sendto(&self.socket, frame, SendFlags::empty(), &address)?;
        } else {
            let headers = [offloads[..].into(), transmit.header().into()];
            let pieces: SmallVec<[Volatile; 8]> = headers.iter().chain(payload).copied().collect();
            // SAFETY: rustix passes the vector to the kernel as it is.
            let pieces = unsafe { Volatile::as_io_slices(&pieces) };
            let (control, flags) = (&mut Default::default(), SendFlags::empty());
            sendmsg_addr(&self.socket, &address, pieces, control, flags)?;
        }
        Ok(())
    }

    #[cold]
    fn send_to_host(&self, transmit: &Transmit, payload: &[Volatile]) -> io::Result<()> {
        let ip = &transmit.header()[ETHERNET_LEN..];
        let (socket, peer): (_, IpAddr) = match transmit.family {
            Family::V4 => (Some(&self.raw_v4), Ipv4Packet::new_unchecked(ip).dst_addr().into()),
            Family::V6 => (self.raw_v6.as_ref(), Ipv6Packet::new_unchecked(ip).dst_addr().into()),
        };
        let socket = socket.ok_or_else(|| io::Error::from_raw_os_error(libc::EAFNOSUPPORT))?;
        let mut bytes = Vec::with_capacity(transmit.payload_len());
        payload.iter().for_each(|piece| piece.append_to(&mut bytes));
        for frame in transmit.wire_frames(&bytes) {
            socket.send_to(&frame[ETHERNET_LEN..], &SocketAddr::new(peer, 0).into())?;
        }
        Ok(())
    }

    /// Lets through TCP to `ports` and ICMP errors, if addressed to this host's MAC, untagged, and
    /// not on an `ignored` interface. Ports near those given, or given lately, may pass too, which
    /// spares most calls the system call.
    pub fn set_filter(
        &self,
        ports: impl IntoIterator<Item = u16>,
        ignored: &[IfIndex],
    ) -> io::Result<()> {
        self.hook.set_ports(self.as_fd(), ports.into_iter().collect(), ignored)
    }

    /// Also lets through UDP to one port, from now on. The kernel still gets it too.
    pub fn admit_udp(&self, port: u16) -> io::Result<()> {
        self.hook.edit_filter(self.as_fd(), |filter| filter.udp = Some(port))
    }

    /// Also lets through UDP to those of the [ports](Self::set_filter) that are `first` or higher.
    pub fn admit_udp_from(&self, first: u16) -> io::Result<()> {
        self.hook.edit_filter(self.as_fd(), |filter| filter.udp_from = Some(first))
    }

    /// All descriptors of the port, the receiver's included, for a forked child to close.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        [&*self.socket, &self.raw_v4].into_iter().chain(&self.raw_v6).map(Socket::as_raw_fd)
    }
}

/// The packet socket, which is readable while the [`Receiver`](super::Receiver) has a frame.
impl AsFd for Sender {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Asks the kernel or the NIC to finish the checksum, and to segment a long payload.
#[inline]
fn vnet_header(transmit: &Transmit) -> [u8; VNET_HEADER_LEN] {
    const NEEDS_CHECKSUM: u8 = 1;
    const GSO_TCP_V4: u8 = 1;
    const GSO_TCP_V6: u8 = 4;
    const GSO_ECN: u8 = 0x80;
    const TCP_CHECKSUM_OFFSET: usize = 16;

    let ecn = if transmit.flags().contains(Flags::CWR) { GSO_ECN } else { 0 };
    let (kind, segment_size) = match transmit.family {
        _ if transmit.payload_len() <= transmit.segment_size => (0, 0),
        Family::V4 => (GSO_TCP_V4 | ecn, transmit.segment_size),
        Family::V6 => (GSO_TCP_V6 | ecn, transmit.segment_size),
    };
    let words =
        [transmit.header().len(), segment_size, transmit.family.tcp_start(), TCP_CHECKSUM_OFFSET];
    let [[a, b], [c, d], [e, f], [g, h]] = words.map(|word| (word as u16).to_ne_bytes());
    [NEEDS_CHECKSUM, kind, a, b, c, d, e, f, g, h]
}
