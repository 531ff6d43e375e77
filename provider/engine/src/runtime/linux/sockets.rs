//! The process's share of the host's port space, and the kernel's TCP and UDP on it.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::{Arc, Weak};
use std::time::Duration;

use control::Fallback;
use neigh::{Flow, IfIndex, Medium, Reason, Selector, Tracker};
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{SocketFlags, SocketType};
use socket2::Socket;
use tcp_offload::Tuple;
use tcp_offload::port::{Guard, GuardOptions};

use super::diversion::Diversion;
use super::epoll::Epoll;
use super::reservation::{self, Reservation};
use super::stream::TcpSocket;
use super::udp::UdpSocket;
use crate::connection::StreamSocket;
use crate::endpoint::{Accepted, PortId, Sockets};

/// Peers that are remembered for a way back that our own TCP cannot take.
const MOST_PEERS: usize = 16;

/// Which connections go to kernel sockets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Share {
    None,
    AsNeeded,
    All(Fallback),
}

/// The two sets that the sockets are waited for in.
#[derive(Clone)]
pub(super) struct Sets {
    pub(super) data: Arc<Epoll>,
    /// Only the background thread waits for these, which spares polling programs a system call.
    pub(super) listeners: Arc<Epoll>,
}

struct Port {
    reservation: Reservation,
    /// The type of service of its latest listener, if it has had one.
    tos: Option<u8>,
    is_accepting: bool,
}

pub(super) struct HostSockets {
    pub(super) tracker: Tracker,
    pub(super) share: Share,
    sets: Sets,
    timeout: Duration,
    ports: HashMap<PortId, Port>,
    datagram_sockets: Vec<Weak<UdpSocket>>,
    diversion: Diversion,
    peers: VecDeque<Selector>,
}

impl HostSockets {
    pub(super) fn new(tracker: Tracker, share: Share, sets: Sets, timeout: Duration) -> Self {
        let (ports, datagram_sockets, diversion, peers) = Default::default();
        let mut sockets =
            Self { tracker, share, sets, timeout, ports, datagram_sockets, diversion, peers };
        sockets.review();
        sockets
    }

    pub(super) fn reserve(
        &mut self,
        id: PortId,
        address: SocketAddr,
        options: GuardOptions,
    ) -> io::Result<()> {
        let is_foreign = self.has_foreign_interfaces() && self.is_foreign(address);
        let reservation = if is_foreign || self.serve_all().is_some() {
            Reservation::plain(address, options, self.vrf_of(address))?
        } else {
            Reservation::Guarded(Guard::reserve(address, options)?)
        };
        let mut port = Port { reservation, tos: None, is_accepting: false };
        port.review(id, &self.diversion, &self.sets.listeners)?;
        self.ports.insert(id, port);
        Ok(())
    }

    pub(super) fn release(&mut self, id: PortId) {
        if let Some(port) = self.ports.remove(&id).filter(|port| port.is_accepting) {
            self.sets.listeners.remove(&port.reservation);
        }
    }

    pub(super) fn open_datagram_socket(&mut self, port: u16) -> io::Result<Arc<UdpSocket>> {
        let socket = Arc::new(UdpSocket::bind(port, Arc::clone(&self.sets.data))?);
        socket.set_filter(&self.diversion)?;
        self.datagram_sockets.retain(|it| it.strong_count() > 0);
        self.datagram_sockets.push(Arc::downgrade(&socket));
        Ok(socket)
    }

    /// Whether the address is only on interfaces that our own TCP cannot use.
    pub(super) fn is_foreign(&mut self, address: SocketAddr) -> bool {
        self.tracker.serves(address).err() == Some(Reason::NotEthernet)
    }

    /// Whether the host has an interface that our own TCP cannot use. It costs no system call.
    pub(super) fn has_foreign_interfaces(&self) -> bool {
        self.tracker.interfaces().any(|it| it.medium == Medium::Other)
    }

    /// The VRF that a socket must be put in, to have this address.
    fn vrf_of(&mut self, address: SocketAddr) -> Option<IfIndex> {
        let tracker = &self.tracker;
        let home = (tracker.interfaces().filter(|it| it.medium == Medium::Other))
            .find(|it| tracker.addresses_on(it.index).any(|ip| ip == address.ip()))?
            .index;
        self.tracker.vrf(home).filter(|_| self.is_foreign(address) && !Fallback::runs_in_vrf())
    }

    /// Brings the sockets' filters in line with the host's interfaces and policies.
    pub(super) fn review(&mut self) {
        let diversion = match self.share {
            Share::None => return,
            Share::AsNeeded => Diversion::of_host(&mut self.tracker, self.peers.iter().copied()),
            Share::All(reason) => Diversion::of_everything(reason),
        };
        if diversion == self.diversion {
            return;
        }
        self.diversion = diversion;
        let Self { ports, datagram_sockets, diversion, sets, .. } = self;
        let tcp = ports.iter_mut().map(|(&id, port)| port.review(id, diversion, &sets.listeners));
        let udp =
            datagram_sockets.iter().filter_map(Weak::upgrade).map(|it| it.set_filter(diversion));
        for error in tcp.chain(udp).filter_map(Result::err) {
            log::error!("cannot set a socket's filter: {error}");
        }
    }

    fn adopt(&mut self, socket: Socket, ends: [SocketAddr; 2], tos: u8) -> io::Result<TcpSocket> {
        let is_here = matches!(self.tracker.serves(ends[1]), Ok(_) | Err(Reason::NotEthernet));
        TcpSocket::new(socket, ends, (tos, self.timeout), is_here, Arc::clone(&self.sets.data))
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.ports.values().map(|port| port.reservation.as_fd().as_raw_fd())
    }
}

impl Port {
    /// Has the kernel accept what is diverted to it. A guard is left as it is until something is,
    /// and until it has a listener.
    fn review(&mut self, id: PortId, diversion: &Diversion, set: &Epoll) -> io::Result<()> {
        let is_guarded = matches!(self.reservation, Reservation::Guarded(_));
        if is_guarded && !self.is_accepting && (diversion.is_empty() || self.tos.is_none()) {
            return Ok(());
        }
        self.reservation.open_to(&diversion.filter())?;
        if !self.is_accepting {
            set.add(&self.reservation, id.into(), EventFlags::IN)?;
            self.is_accepting = true;
        }
        Ok(())
    }
}

impl Sockets for HostSockets {
    fn serve_all(&self) -> Option<Fallback> {
        if let Share::All(reason) = self.share { Some(reason) } else { None }
    }

    fn are_in_use(&mut self) -> bool {
        self.review();
        !self.diversion.is_empty()
    }

    fn source_for(&mut self, flow: &Flow) -> io::Result<SocketAddr> {
        let given = flow.local.map(|ip| match (SocketAddr::new(ip, 0), flow.remote) {
            (SocketAddr::V6(mut local), SocketAddr::V6(remote)) => {
                local.set_scope_id(remote.scope_id());
                local.into()
            }
            (local, _) => local,
        });
        // Connecting a UDP socket sends nothing, but has the kernel choose a route and a source.
        let vrf = given.and_then(|local| self.vrf_of(local));
        let socket = reservation::open(flow.remote, SocketType::DGRAM, vrf)?;
        given.map_or(Ok(()), |local| rustix::net::bind(&socket, &local))?;
        rustix::net::connect(&socket, &flow.remote)?;
        let mut source = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?;
        source.set_port(flow.local_port);
        Ok(source)
    }

    fn dial(
        &mut self,
        port: PortId,
        ends: [SocketAddr; 2],
        tos: u8,
    ) -> io::Result<Arc<dyn StreamSocket>> {
        let socket = self.ports.get(&port).ok_or(Errno::INVAL)?.reservation.share(ends[0])?;
        let socket = self.adopt(socket, ends, tos)?;
        socket.connect()?;
        Ok(Arc::new(socket))
    }

    fn listen(&mut self, id: PortId, tos: u8) -> io::Result<()> {
        self.review();
        let port = self.ports.get_mut(&id).ok_or(Errno::INVAL)?;
        port.tos = Some(tos);
        port.review(id, &self.diversion, &self.sets.listeners)
    }

    fn accept(&mut self) -> io::Result<Option<Accepted>> {
        let mut ready = None;
        self.sets.listeners.ready::<1>(|tag, _| ready = Some(PortId::from(tag)));
        let Some(port) = ready.and_then(|id| self.ports.get(&id)) else { return Ok(None) };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (socket, remote) = match rustix::net::acceptfrom_with(&port.reservation, flags) {
            Ok((socket, Some(remote))) => (Socket::from(socket), SocketAddr::try_from(remote)?),
            Ok(_) | Err(Errno::AGAIN | Errno::CONNABORTED) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        if let Reservation::Guarded(_) = port.reservation {
            // Its packets must pass wherever its path moves to.
            socket.detach_filter()?;
        }
        let local = SocketAddr::try_from(rustix::net::getsockname(&socket)?)?;
        let ends @ [local, remote] = [local, remote].map(|mut end| {
            end.set_ip(end.ip().to_canonical());
            end
        });
        let reason =
            self.diversion.reason(Tuple::new(local, remote), None).unwrap_or(Fallback::Path);
        let socket = Arc::new(self.adopt(socket, ends, port.tos.unwrap_or(0))?);
        Ok(Some(Accepted { socket, local, remote, reason }))
    }

    fn diverts(&mut self, tuple: Tuple, interface: IfIndex) -> bool {
        self.diversion.reason(tuple, Some(interface)).is_some()
    }

    fn divert(&mut self, Tuple { local, remote }: Tuple) {
        if self.peers.len() == MOST_PEERS {
            self.peers.pop_front();
        }
        self.peers.push_back(Selector { local: local.ip().into(), remote: remote.ip().into() });
        self.review();
    }
}
