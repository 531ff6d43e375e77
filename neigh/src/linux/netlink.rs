//! Puts questions to the kernel, on a socket that receives no notices.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use netlink_packet_core::{
    NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR, NetlinkMessage,
    NetlinkPayload, NetlinkSerializable, Parseable,
};
use netlink_packet_route::link::{LinkAttribute, LinkExtentMask, LinkMessage};
use netlink_packet_route::neighbour::{NeighbourAttribute, NeighbourMessage};
use netlink_packet_route::route::{RouteAttribute, RouteFlags, RouteMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Request};
use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;

use super::decode::{self, Rules};
use super::fib::{self, FibEntry, Nexthop, NexthopId, Table};
use crate::kernel::{Address, Entry, Hop};
use crate::{Flow, IfIndex, Interface, Metrics, Reason, Route};

/// Room for any datagram: the kernel fills those of a dump to 32 KiB at most.
pub(super) const DATAGRAM: usize = 64 * 1024;

pub(super) struct Netlink {
    socket: Socket,
    sequence: u32,
    buffer: Vec<u8>,
}

impl Netlink {
    pub(super) fn open() -> io::Result<Self> {
        Self::open_for(NETLINK_ROUTE)
    }

    pub(super) fn open_for(protocol: isize) -> io::Result<Self> {
        let mut socket = socket(protocol)?;
        socket.bind_auto()?;
        // The kernel answers within our own system calls, so there is never a reason to wait.
        socket.set_non_blocking(true)?;
        Ok(Self { socket, sequence: 0, buffer: vec![0; DATAGRAM] })
    }

    pub(super) fn interfaces(&mut self) -> io::Result<Vec<Interface>> {
        let request = Request::GetLink(Default::default());
        self.dump(&request, |body| decode::interface(body).map(|(interface, _)| interface))
    }

    pub(super) fn addresses(&mut self) -> io::Result<Vec<Address>> {
        self.dump(&Request::GetAddress(Default::default()), |body| {
            decode::address(body).and_then(|(address, usable)| usable.then_some(address))
        })
    }

    pub(super) fn rules(&mut self) -> io::Result<Rules> {
        let request = Request::GetRule(Default::default());
        let rules = self.dump(&request, |body| Some(decode::rule(body)))?;
        Ok(Rules {
            see_ports: rules.iter().any(|it| it.see_ports),
            see_interfaces: rules.iter().any(|it| it.see_interfaces),
        })
    }

    pub(super) fn route(&mut self, flow: &Flow) -> Result<(Route, Metrics), Reason> {
        let answer = self.look_up(flow, RouteFlags::empty())?;
        Ok((decode::route(&answer, flow)?, decode::route_metrics(&answer)))
    }

    /// An interface's limits on segmentation offload, for `ip`'s version.
    pub(super) fn gso_limits(&mut self, interface: IfIndex, ip: IpAddr) -> Metrics {
        let [gso_max_size, gso_max_segments] =
            self.link(interface, |body| decode::gso_limits(body, ip));
        Metrics { gso_max_size, gso_max_segments, ..Metrics::default() }
    }

    pub(super) fn vrf(&mut self, interface: IfIndex) -> Option<IfIndex> {
        self.link(interface, decode::vrf)
    }

    fn link<T: Default>(&mut self, interface: IfIndex, read: impl Fn(&[u8]) -> T) -> T {
        let mut request = LinkMessage::default();
        request.header.index = interface.0;
        request.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
        let mut answer = T::default();
        // It fails if the interface has just gone, and a notice will say so.
        _ = self.exchange(Request::GetLink(request), 0, |body| answer = read(body));
        answer
    }

    /// Whether the route that `flow` matches has, or may have, several next hops.
    pub(super) fn is_multipath(&mut self, flow: &Flow) -> bool {
        match self.look_up(flow, RouteFlags::FibMatch) {
            // Only a route with one next hop names an interface outside `RTA_MULTIPATH`.
            Ok(route) => !route.attributes.iter().any(|it| matches!(it, RouteAttribute::Oif(_))),
            Err(reason) => matches!(reason, Reason::Lookup(_)),
        }
    }

    /// The entry of a routing table that `flow` matches.
    pub(super) fn matching_entry(&mut self, flow: &Flow) -> Option<FibEntry> {
        // Without the second flag, IPv4 names the main table whichever it used.
        let table =
            if flow.remote.is_ipv4() { RouteFlags::LookupTable } else { RouteFlags::empty() };
        self.look_up_with(flow, RouteFlags::FibMatch | table, fib::entry).ok()
    }

    /// Passes each entry of a routing table to `each`, those of one prefix in a row.
    pub(super) fn walk_table(
        &mut self,
        table: Table,
        mut each: impl FnMut(FibEntry),
    ) -> io::Result<()> {
        let mut request = RouteMessage::default();
        request.header.address_family =
            if table.ipv6 { AddressFamily::Inet6 } else { AddressFamily::Inet };
        request.attributes.push(RouteAttribute::Table(table.id));
        // Only a strict dump heeds the table. Before Linux 4.20 all are listed, and sifted here.
        _ = self.socket.set_netlink_get_strict_chk(true);
        let result = self.exchange(Request::GetRoute(request), NLM_F_DUMP, |body| {
            fib::entry(body).filter(|entry| entry.table == table).map(&mut each);
        });
        _ = self.socket.set_netlink_get_strict_chk(false);
        result
    }

    pub(super) fn nexthop(&mut self, id: NexthopId) -> Option<Nexthop> {
        let mut answer = None;
        self.exchange(id, 0, |body| answer = fib::nexthop(body)).ok()?;
        answer
    }

    fn look_up(&mut self, flow: &Flow, flags: RouteFlags) -> Result<RouteMessage, Reason> {
        self.look_up_with(flow, flags, |body| RouteMessage::parse(body).ok())
    }

    fn look_up_with<T>(
        &mut self,
        flow: &Flow,
        flags: RouteFlags,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T, Reason> {
        let remote = flow.remote.ip();
        let bits = if remote.is_ipv4() { 32 } else { 128 };
        let mut request = RouteMessage::default();
        request.header.address_family = family(remote);
        request.header.destination_prefix_length = bits;
        request.header.source_prefix_length = if flow.local.is_some() { bits } else { 0 };
        request.header.tos = flow.tos;
        request.header.flags = flags;
        request.attributes = vec![
            RouteAttribute::Destination(remote.into()),
            // Left unsaid, this would be UDP.
            RouteAttribute::IpProto(libc::IPPROTO_TCP as u8),
            RouteAttribute::Sport(flow.local_port),
            RouteAttribute::Dport(flow.remote.port()),
        ];
        request.attributes.extend(flow.local.map(|ip| RouteAttribute::Source(ip.into())));
        request.attributes.extend(flow.scope().map(|scope| RouteAttribute::Oif(scope.0)));
        let mut answer = None;
        let request = Request::GetRoute(request);
        match self.exchange(request, 0, |body| answer = read(body)) {
            Ok(()) => answer.ok_or(Reason::Lookup(libc::EBADMSG)),
            Err(error) => Err(match error.raw_os_error().unwrap_or(libc::EIO) {
                libc::ENETUNREACH | libc::ENODEV => Reason::NoRoute,
                libc::EHOSTUNREACH => Reason::Unreachable,
                libc::EACCES => Reason::Prohibited,
                libc::EINVAL => Reason::Blackhole,
                errno => Reason::Lookup(errno),
            }),
        }
    }

    pub(super) fn neighbour(&mut self, hop: Hop) -> Option<Entry> {
        let mut request = NeighbourMessage::default();
        request.header.family = family(hop.address);
        request.header.ifindex = hop.interface.0;
        request.attributes.push(NeighbourAttribute::Destination(hop.address.into()));
        let mut answer = None;
        self.exchange(Request::GetNeighbour(request), 0, |body| answer = decode::neighbour(body))
            .ok()?;
        answer?.1
    }

    /// Lists a table, again if it changed on the way.
    pub(super) fn dump<T>(
        &mut self,
        request: &(impl NetlinkSerializable + Clone),
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        const ATTEMPTS: usize = 16;
        for _ in 0..ATTEMPTS {
            let mut items = Vec::new();
            match self.exchange(request.clone(), NLM_F_DUMP, |body| items.extend(read(body))) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(|()| items),
            }
        }
        Err(io::Error::new(io::ErrorKind::Interrupted, "the table keeps changing"))
    }

    /// Sends a request, and passes the body of each answer to `each`.
    fn exchange(
        &mut self,
        request: impl NetlinkSerializable,
        flags: u16,
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        self.sequence = self.sequence.wrapping_add(1);
        let mut request =
            NetlinkMessage::new(Default::default(), NetlinkPayload::InnerMessage(request));
        request.header.flags = NLM_F_REQUEST | flags;
        request.header.sequence_number = self.sequence;
        request.finalize();
        // The encoder leaves padding as it finds it, and the kernel wants zeros there.
        let mut bytes = vec![0; request.buffer_len()];
        request.serialize(&mut bytes);
        self.socket.send(&bytes, 0)?;
        let mut interrupted = false;
        loop {
            let datagram = receive(&self.socket, &mut self.buffer)?;
            for message in decode::messages(datagram) {
                if message.sequence_number() != self.sequence {
                    continue;
                }
                interrupted |= message.flags() & NLM_F_DUMP_INTR != 0;
                if let NLMSG_DONE | NLMSG_ERROR = message.message_type() {
                    let code =
                        message.payload().first_chunk().map_or(0, |it| i32::from_ne_bytes(*it));
                    return match code {
                        ..0 => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                        _ if interrupted => Err(io::ErrorKind::Interrupted.into()),
                        _ => Ok(()),
                    };
                }
                each(message.payload());
                if flags & NLM_F_DUMP == 0 {
                    return Ok(());
                }
            }
        }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Reads one datagram. One that is cut short counts as lost, which netlink calls `ENOBUFS`.
pub(super) fn receive<'a>(socket: &Socket, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
    let (_, length) = rustix::net::recv(socket, &mut *buffer, rustix::net::RecvFlags::TRUNC)?;
    buffer.get(..length).ok_or(io::Error::from_raw_os_error(libc::ENOBUFS))
}

fn family(ip: IpAddr) -> AddressFamily {
    if ip.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

/// Opens a socket, out of the way of the program's descriptors.
pub(super) fn socket(protocol: isize) -> io::Result<Socket> {
    use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
    // SAFETY: each conversion takes the descriptor from its only owner.
    unsafe {
        let socket = OwnedFd::from_raw_fd(Socket::new(protocol)?.into_raw_fd());
        Ok(Socket::from_raw_fd(descriptors::set_aside(socket).into_raw_fd()))
    }
}
