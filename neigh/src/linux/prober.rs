//! The raw sockets that send our probes and hear the answers.
//!
//! No data frame passes them: one is bound to ARP, and the other is an ICMPv6 socket. A packet
//! socket for IPv6 would run its filter on every frame of that version.

use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use descriptors::set_aside;
use socket2::{Domain, Protocol, SockAddr, SockAddrStorage, SockFilter, Socket, Type};

use super::packets::{self, Packet, Reader};
use crate::IfIndex;
use crate::kernel::Notice;

/// How many packets to read from each socket at a time.
const BATCH: usize = 64;
const NEIGHBOUR_ADVERTISEMENT: u32 = 136;
const DISCARD_PORT: u16 = 9;
/// More than any packet that we care for.
const ACCEPT: u32 = 512;

pub(super) struct Prober {
    /// Receives ARP, and sends everything.
    packet: Socket,
    /// There is none on a kernel without IPv6.
    icmpv6: Option<Socket>,
}

impl Prober {
    pub(super) fn open() -> io::Result<Self> {
        let arp = Protocol::from(i32::from((libc::ETH_P_ARP as u16).to_be()));
        let packet = Socket::new(Domain::PACKET, Type::DGRAM.nonblocking(), Some(arp))?;
        packet.attach_filter(&arp_filter())?;
        let raw = Type::RAW.nonblocking();
        let icmpv6 = match Socket::new(Domain::IPV6, raw, Some(Protocol::ICMPV6)) {
            Err(error) if error.raw_os_error() == Some(libc::EAFNOSUPPORT) => None,
            result => Some(result?),
        };
        if let Some(socket) = &icmpv6 {
            socket.attach_filter(&advertisement_filter())?;
            ask_for_interface(socket)?;
        }
        Ok(Self { packet: set_aside(packet), icmpv6: icmpv6.map(set_aside) })
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.icmpv6.iter().chain([&self.packet]).map(Socket::as_fd)
    }

    pub(super) fn send(&self, interface: IfIndex, packet: &Packet) -> io::Result<()> {
        let mut storage = SockAddrStorage::zeroed();
        // SAFETY: `sockaddr_ll` is a socket address type, for which all zeros are valid.
        let link = unsafe { storage.view_as::<libc::sockaddr_ll>() };
        link.sll_family = libc::AF_PACKET as u16;
        link.sll_protocol = u16::from(packet.protocol).to_be();
        link.sll_ifindex = interface.0.cast_signed();
        link.sll_halen = 6;
        link.sll_addr[..6].copy_from_slice(&packet.to.0);
        // SAFETY: the storage holds a `sockaddr_ll`, as its family and this length say.
        let to = unsafe { SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as u32) };
        self.packet.send_to(&packet.bytes, &to).map(drop)
    }

    pub(super) fn read(&self, buffer: &mut [u8], out: &mut Vec<Notice>) {
        let arp = (&self.packet, packets::read_arp as Reader);
        let icmpv6 = self.icmpv6.iter().map(|it| (it, packets::read_advertisement as Reader));
        for (socket, read) in icmpv6.chain([arp]) {
            for _ in 0..BATCH {
                let Some((interface, bytes)) = receive(socket, buffer) else { break };
                out.extend(read(interface, bytes));
            }
        }
    }
}

/// Makes the kernel resolve `target`, by giving it an empty datagram to send there.
pub(super) fn prompt_kernel(interface: IfIndex, target: IpAddr) -> io::Result<()> {
    let to = match target {
        IpAddr::V4(_) => SocketAddr::new(target, DISCARD_PORT),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, DISCARD_PORT, 0, interface.0).into(),
    };
    let socket = Socket::new(Domain::for_address(to), Type::DGRAM.nonblocking(), None)?;
    // Despite its name this is `SO_BINDTOIFINDEX`, which serves both versions.
    socket.bind_device_by_index_v4(NonZeroU32::new(interface.0))?;
    socket.send_to_with_flags(&[], &to.into(), libc::MSG_DONTROUTE).map(drop)
}

fn load(size: u32, offset: i32) -> SockFilter {
    SockFilter::new((libc::BPF_LD | size | libc::BPF_ABS) as u16, 0, 0, offset.cast_unsigned())
}

/// Skips `yes` instructions if the loaded value is `value`, and otherwise `no`.
fn equals(value: u32, yes: u8, no: u8) -> SockFilter {
    SockFilter::new((libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K) as u16, yes, no, value)
}

fn keep(bytes: u32) -> SockFilter {
    SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, bytes)
}

/// Passes replies and announcements, so that other hosts' questions do not wake us.
fn arp_filter() -> [SockFilter; 10] {
    let (operation, sender, target) = (6, 14, 24);
    [
        load(libc::BPF_W, libc::SKF_AD_OFF + libc::SKF_AD_PKTTYPE),
        equals(libc::PACKET_OTHERHOST.into(), 7, 0),
        load(libc::BPF_H, operation),
        equals(libc::ARPOP_REPLY.into(), 4, 0),
        load(libc::BPF_W, sender),
        SockFilter::new((libc::BPF_MISC | libc::BPF_TAX) as u16, 0, 0, 0),
        load(libc::BPF_W, target),
        SockFilter::new((libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_X) as u16, 0, 1, 0),
        keep(ACCEPT),
        keep(0),
    ]
}

/// Passes neighbour advertisements that come from the link itself.
fn advertisement_filter() -> [SockFilter; 6] {
    let (message_type, hop_limit) = (0, libc::SKF_NET_OFF + 7);
    [
        load(libc::BPF_B, message_type),
        equals(NEIGHBOUR_ADVERTISEMENT, 0, 3),
        load(libc::BPF_B, hop_limit),
        equals(packets::ON_LINK_HOP_LIMIT.into(), 0, 1),
        // Cutting the message short would spoil its checksum.
        keep(u32::MAX),
        keep(0),
    ]
}

fn ask_for_interface(socket: &Socket) -> io::Result<()> {
    let on: libc::c_int = 1;
    let (level, name, size) = (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO, size_of_val(&on) as u32);
    // SAFETY: the pointer and the size describe `on`, which outlives the call.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const on).cast(), size) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Reads a packet from either socket, with the interface that it came in on.
fn receive<'a>(socket: &Socket, buffer: &'a mut [u8]) -> Option<(IfIndex, &'a [u8])> {
    /// The only control message that we ask for.
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::in6_pktinfo);

    // SAFETY: these are C structs of integers and pointers, for which all zeros are valid.
    let (mut message, mut from, mut control): (libc::msghdr, libc::sockaddr_ll, Control) =
        unsafe { std::mem::zeroed() };
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    message.msg_name = (&raw mut from).cast();
    message.msg_namelen = size_of_val(&from) as _;
    message.msg_iov = &raw mut data;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of_val(&control) as _;
    // SAFETY: each pointer in `message` is to live, writable memory of the size given beside it.
    let length = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, 0) };
    let interface = match i32::from(from.sll_family) {
        libc::AF_PACKET => from.sll_ifindex.cast_unsigned(),
        _ => control.1.ipi6_ifindex,
    };
    Some((IfIndex(interface), buffer.get(..usize::try_from(length).ok()?)?))
}
