//! A packet socket in a fanout group.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libc::BPF_JEQ;
use neigh::IfIndex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, recvfrom};
use socket2::{SockFilter, SockRef};

use super::steering;
use crate::Checksum;
use crate::port::bpf::{ACCEPT, DROP, jump, metadata};
use crate::port::inbox::Forwarded;
use crate::port::ranges::PortRanges;
use crate::port::socket::{self, LinkAddress, UNUSED_ETHERTYPE, VNET_HEADER_LEN};
use crate::wire::ETHERNET_LEN;

/// Each member holds a descriptor for every earlier one, and leaves when one of those does.
pub(super) const GROUP_SIZE: u8 = 32;
const LOOPBACK: IfIndex = IfIndex(1);
const PROBE_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// The kernel's number for a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupId(pub(super) u16);

/// How many members are ahead of one in the kernel's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(pub(super) u8);

#[derive(Debug)]
pub(super) struct Member(OwnedFd);

impl Member {
    /// Becomes the last member of a group, or the first of a new one. It takes no frame but probes.
    pub(super) fn join(group: Option<GroupId>) -> io::Result<Self> {
        let (family, flags) = (AddressFamily::PACKET, SocketFlags::NONBLOCK);
        let member = Self(rustix::net::socket_with(family, SocketType::RAW, flags, None)?);
        socket::configure(&member)?;
        let is_probe = jump(BPF_JEQ, UNUSED_ETHERTYPE as u32, 0, 1);
        member.take(&[metadata(libc::SKF_AD_PROTOCOL), is_probe, ACCEPT, DROP])?;
        socket::bind(&member, libc::ETH_P_ALL)?;
        let kind = libc::PACKET_FANOUT_CBPF | libc::PACKET_FANOUT_FLAG_IGNORE_OUTGOING;
        let (id, kind) = match group {
            Some(GroupId(id)) => (id, kind),
            None => (0, kind | libc::PACKET_FANOUT_FLAG_UNIQUEID),
        };
        // The kernel refuses a group of another kind or size, as another program's would be.
        let arguments =
            libc::fanout_args { id, type_flags: kind as u16, max_num_members: GROUP_SIZE.into() };
        socket::set_option(&member, libc::SOL_PACKET, libc::PACKET_FANOUT, &arguments)?;
        Ok(member)
    }

    pub(super) fn group(&self) -> io::Result<GroupId> {
        socket::packet_option(self, libc::PACKET_FANOUT, 0u32).map(|word| GroupId(word as u16))
    }

    /// Finds out whether it has this place, by sending a frame there.
    pub(super) fn has_place(&self, Place(place): Place) -> io::Result<bool> {
        let mut probe = vec![0; VNET_HEADER_LEN + ETHERNET_LEN - 2];
        probe.extend((UNUSED_ETHERTYPE as u16).to_be_bytes().into_iter().chain([place]));
        let address = LinkAddress::new(LOOPBACK, UNUSED_ETHERTYPE);
        rustix::net::sendto(self, &probe, SendFlags::empty(), &address)?;
        let _ = poll(&mut [PollFd::new(self, PollFlags::IN)], Some(&PROBE_TIMEOUT));
        let mut received = vec![0; probe.len()];
        let has_come = rustix::io::read(self, &mut received).is_ok();
        Ok(has_come && received.last() == Some(&place))
    }

    /// Replaces the whole group's program. It takes some milliseconds.
    pub(super) fn steer<'a>(&self, ports: impl Iterator<Item = &'a PortRanges>) -> io::Result<()> {
        socket::set_fanout_program(self, &steering::program(ports))
    }

    /// Of the frames that are steered to it, takes those that pass `filter`.
    pub(super) fn take(&self, filter: &[SockFilter]) -> io::Result<()> {
        SockRef::from(self).attach_filter(filter)
    }

    /// The next frame, if there is one.
    pub(super) fn receive(&self) -> Option<Forwarded> {
        /// In `virtio_net_hdr`: the checksum is yet to be made, or has been verified.
        const VOUCHED: u8 = 1 | 2;
        let length = match recv(self, &mut [0; VNET_HEADER_LEN], RecvFlags::PEEK | RecvFlags::TRUNC)
        {
            Err(Errno::AGAIN) => return None,
            // A frame that the header cannot describe must still be taken off the queue.
            peeked => peeked.map_or(0, |(_, length)| length),
        };
        let mut bytes = vec![0; length];
        let (_, _, from) = recvfrom(self, &mut bytes, RecvFlags::empty()).ok()?;
        // SAFETY: the storage is large enough for any address, and a packet socket gives this kind.
        let interface = unsafe { (*from?.as_ptr().cast::<libc::sockaddr_ll>()).sll_ifindex };
        let flags = *bytes.first()?;
        bytes.drain(..VNET_HEADER_LEN);
        Some(Forwarded {
            bytes: Arc::new(bytes),
            checksum: if flags & VOUCHED != 0 { Checksum::Trusted } else { Checksum::Verify },
            interface: IfIndex(interface as u32),
        })
    }
}

impl AsFd for Member {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
