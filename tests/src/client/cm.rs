//! Event channels and connection manager ids.

use std::io;
use std::net::SocketAddr;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;
use socket2::SockAddr;

use super::{Handle, PATIENCE, Qp, check, is_readable, zeroed};
use crate::ffi;

/// An event, copied and acknowledged.
#[derive(Debug)]
pub struct Event {
    pub kind: rdma_cm_event_type::Type,
    pub status: i32,
    /// For a request, the new connection.
    pub id: Id,
    pub private_data: Vec<u8>,
    pub responder_resources: u8,
    pub initiator_depth: u8,
}

#[derive(Debug)]
pub struct Channel(pub Handle<rdma_event_channel>);

impl Channel {
    pub fn new() -> io::Result<Self> {
        Handle::new(ffi!(rdma_create_event_channel())).map(Self)
    }

    pub fn fd(&self) -> i32 {
        ffi!((*self.0.raw()).fd)
    }

    pub fn id(&self) -> io::Result<Id> {
        Id::new(self.0.raw())
    }

    pub fn listen(&self, address: SocketAddr) -> io::Result<Id> {
        let id = self.id()?;
        id.bind(address).and_then(|()| id.listen(0)).map(|()| id)
    }

    /// Makes an id that is ready to connect to `address`.
    pub fn resolve(&self, address: SocketAddr) -> Result<Id> {
        let id = self.id()?;
        id.resolve_address(None, address)?;
        self.expect(RDMA_CM_EVENT_ADDR_RESOLVED)?;
        id.resolve_route()?;
        self.expect(RDMA_CM_EVENT_ROUTE_RESOLVED)?;
        Ok(id)
    }

    /// Calls `rdma_get_cm_event`, which blocks for as long as it likes.
    pub fn get(&self) -> io::Result<Event> {
        let mut raw = null_mut();
        check(ffi!(rdma_get_cm_event(self.0.raw(), &raw mut raw)))?;
        let (c, conn) = ffi!((&*raw, (*raw).param.conn));
        let byte = |index| ffi!(*conn.private_data.cast::<u8>().add(index));
        let event = Event {
            kind: c.event,
            status: c.status,
            id: Id(Handle::new(c.id)?),
            private_data: (0..conn.private_data_len.into()).map(byte).collect(),
            responder_resources: conn.responder_resources,
            initiator_depth: conn.initiator_depth,
        };
        check(ffi!(rdma_ack_cm_event(raw))).map(|()| event)
    }

    /// Waits for the next event, which must be of this kind.
    pub fn expect(&self, kind: rdma_cm_event_type::Type) -> Result<Event> {
        ensure!(is_readable(self.fd(), PATIENCE), "event {kind} did not come");
        let event = self.get()?;
        ensure!(event.kind == kind, "wanted event {kind}, got {event:?}");
        Ok(event)
    }

    pub fn close(self) {
        ffi!(rdma_destroy_event_channel(self.0.raw()));
    }
}

#[derive(Debug)]
pub struct Id(pub Handle<rdma_cm_id>);

fn parameters(qp: &Qp, private_data: &[u8]) -> rdma_conn_param {
    rdma_conn_param {
        qp_num: qp.number(),
        private_data: private_data.as_ptr().cast(),
        private_data_len: private_data.len() as u8,
        responder_resources: 16,
        initiator_depth: 16,
        ..zeroed()
    }
}

fn address(c: &libc::sockaddr) -> Option<SocketAddr> {
    let (size, from) = (size_of::<libc::sockaddr_storage>(), std::ptr::from_ref(c).cast::<u8>());
    let ((), address) = ffi!(SockAddr::try_init(|to, _| {
        to.cast::<u8>().copy_from(from, size);
        Ok(())
    }))
    .ok()?;
    address.as_socket()
}

impl Id {
    fn new(channel: *mut rdma_event_channel) -> io::Result<Self> {
        let mut id = null_mut();
        check(ffi!(rdma_create_id(
            channel,
            &raw mut id,
            null_mut(),
            rdma_port_space::RDMA_PS_TCP
        )))?;
        Handle::new(id).map(Self)
    }

    /// An id whose calls wait for their own events.
    pub fn synchronous() -> io::Result<Self> {
        Self::new(null_mut())
    }

    pub fn set_option<T>(&self, name: u32, mut value: T) -> io::Result<()> {
        check(ffi!(rdma_set_option(
            self.0.raw(),
            0,
            name as i32,
            (&raw mut value).cast(),
            size_of::<T>()
        )))
    }

    pub fn bind(&self, address: SocketAddr) -> io::Result<()> {
        check(ffi!(rdma_bind_addr(self.0.raw(), SockAddr::from(address).as_ptr() as _)))
    }

    pub fn listen(&self, backlog: i32) -> io::Result<()> {
        check(ffi!(rdma_listen(self.0.raw(), backlog)))
    }

    pub fn resolve_address(&self, from: Option<SocketAddr>, to: SocketAddr) -> io::Result<()> {
        let (from, to) = (from.map(SockAddr::from), SockAddr::from(to));
        let from = from.as_ref().map_or(null_mut(), |from| from.as_ptr() as _);
        check(ffi!(rdma_resolve_addr(self.0.raw(), from, to.as_ptr() as _, 10_000)))
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        check(ffi!(rdma_resolve_route(self.0.raw(), 10_000)))
    }

    pub fn connect(&self, qp: &Qp, private_data: &[u8]) -> io::Result<()> {
        check(ffi!(rdma_connect(self.0.raw(), &mut parameters(qp, private_data))))
    }

    pub fn accept(&self, qp: &Qp, private_data: &[u8]) -> io::Result<()> {
        check(ffi!(rdma_accept(self.0.raw(), &mut parameters(qp, private_data))))
    }

    pub fn reject(&self, private_data: &[u8]) -> io::Result<()> {
        check(ffi!(rdma_reject(
            self.0.raw(),
            private_data.as_ptr().cast(),
            private_data.len() as u8
        )))
    }

    pub fn disconnect(&self) -> io::Result<()> {
        check(ffi!(rdma_disconnect(self.0.raw())))
    }

    pub fn migrate(&self, to: &Channel) -> io::Result<()> {
        check(ffi!(rdma_migrate_id(self.0.raw(), to.0.raw())))
    }

    pub fn local(&self) -> Option<SocketAddr> {
        address(ffi!(&(*self.0.raw()).route.addr.src_addr_union.src_addr))
    }

    pub fn peer(&self) -> Option<SocketAddr> {
        address(ffi!(&(*self.0.raw()).route.addr.dst_addr_union.dst_addr))
    }

    pub fn destroy(&self) -> io::Result<()> {
        self.0.end(rdma_destroy_id)
    }
}
