//! Requests over verbs, in the manner of Valkey's RDMA transport.
//!
//! Each end offers the other a buffer, with a Send. The other fills it from front to back with
//! Writes, whose immediate data is their length. Once it is full and read, it is offered again.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;
use uwarp_tests::client::*;
use uwarp_tests::ffi;

use super::{Stream, Transport};

const BUFFER: usize = 1 << 20;
const DEPTH: u32 = 1024;
/// The length of a [`Remote`] on the wire.
const OFFER: usize = 12;

pub(super) struct Listener(Channel);

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        ffi!(BorrowedFd::borrow_raw(self.0.fd()))
    }
}

pub(super) struct Connection {
    channel: CompletionChannel,
    cq: Cq,
    qp: Qp,
    /// Our offer, and then room for the peer's.
    offers: Region,
    inbound: Region,
    arrived: usize,
    taken: usize,
    outbound: Region,
    /// The unfilled part of the peer's buffer, and its length.
    room: (Remote, usize),
    writes: u32,
    /// A client's own channel, which it watches while it waits for room.
    events: Option<Channel>,
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        ffi!(BorrowedFd::borrow_raw(self.channel.fd()))
    }
}

impl Connection {
    fn new(id: &Id) -> Result<Self> {
        let (pd, channel) = (Pd::new()?, CompletionChannel::new()?);
        let cq = Cq::new(2 * DEPTH as i32, Some(&channel))?;
        cq.arm(false)?;
        let mut init: ibv_qp_init_attr = zeroed();
        (init.send_cq, init.recv_cq) = (cq.0.raw(), cq.0.raw());
        (init.cap.max_send_wr, init.cap.max_recv_wr) = (DEPTH, DEPTH);
        (init.cap.max_send_sge, init.cap.max_recv_sge) = (1, 1);
        init.qp_type = ibv_qp_type::IBV_QPT_RC;
        check(ffi!(rdma_create_qp(id.0.raw(), pd.0.raw(), &raw mut init)))?;
        let connection = Self {
            qp: Qp(Handle::new(ffi!((*id.0.raw()).qp))?),
            offers: pd.register(2 * OFFER, ALL_ACCESS)?,
            inbound: pd.register(BUFFER, ALL_ACCESS)?,
            outbound: pd.register(BUFFER, ALL_ACCESS)?,
            room: (Remote { address: 0, key: 0 }, 0),
            arrived: 0,
            taken: 0,
            writes: 0,
            channel,
            cq,
            events: None,
        };
        rustix::io::ioctl_fionbio(&connection, true)?;
        (0..DEPTH).try_for_each(|_| connection.post_receive())?;
        Ok(connection)
    }

    fn post_receive(&self) -> io::Result<()> {
        self.qp.receive(0, &[self.offers.sge(OFFER..2 * OFFER)])
    }

    fn offer(&mut self) -> io::Result<()> {
        (self.arrived, self.taken) = (0, 0);
        self.offers.write(0, &self.inbound.remote(0).to_bytes());
        self.qp.post(Work::send(&[self.offers.sge(0..OFFER)]))
    }

    /// Takes the channel's event, if it has one, and then all completions.
    fn handle_event(&mut self) -> Result<()> {
        let (mut cq, mut context) = (null_mut(), null_mut());
        match check(ffi!(ibv_get_cq_event(self.channel.0.raw(), &raw mut cq, &raw mut context))) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
            outcome => outcome?,
        }
        ffi!(ibv_ack_cq_events(cq, 1));
        self.cq.arm(false)?;
        while let Some(entry) = self.cq.poll()? {
            ensure!(entry.status == 0, "a request ended with status {}", entry.status);
            match entry.opcode {
                ibv_wc_opcode::IBV_WC_RECV => {
                    self.room = (Remote::from_bytes(&self.offers.read(OFFER..2 * OFFER))?, BUFFER);
                }
                ibv_wc_opcode::IBV_WC_RECV_RDMA_WITH_IMM => {
                    self.arrived += ffi!(entry.imm_data_invalidated_rkey_union.imm_data) as usize;
                }
                _ => continue,
            }
            self.post_receive()?;
        }
        Ok(())
    }

    fn await_event(&self) -> Result<()> {
        let fds = [self.events.as_ref().map_or(-1, Channel::fd), self.channel.fd()];
        let mut watched = fds.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        let ready = ffi!(libc::poll(watched.as_mut_ptr(), 2, PATIENCE.as_millis() as i32));
        ensure!(ready == 1 && watched[0].revents == 0, "the server is silent or gone");
        Ok(())
    }
}

impl Stream for Connection {
    type Listener = Listener;
    const REPORTS_ROOM: bool = false;

    fn listen() -> Result<Listener> {
        let events = Channel::new()?;
        events.listen(Transport::Verbs.address())?;
        Ok(Listener(events))
    }

    fn accept(Listener(events): &Listener) -> Result<Option<Self>> {
        let request = events.get()?;
        if request.kind != RDMA_CM_EVENT_CONNECT_REQUEST {
            return Ok(None);
        }
        let mut connection = Self::new(&request.id)?;
        request.id.accept(&connection.qp, &[])?;
        // The load generator makes one connection at a time.
        events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
        connection.offer()?;
        Ok(Some(connection))
    }

    fn connect() -> Result<Self> {
        let events = Channel::new()?;
        let id = events.resolve(Transport::Verbs.address())?;
        let mut connection = Self::new(&id)?;
        id.connect(&connection.qp, &[])?;
        events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
        connection.events = Some(events);
        connection.offer()?;
        Ok(connection)
    }

    fn receive(&mut self, input: &mut Vec<u8>) -> Result<()> {
        self.handle_event()?;
        ensure!(self.arrived <= BUFFER, "the peer wrote too much");
        let unread = self.inbound.sge(self.taken..self.arrived);
        input.extend(ffi!(std::slice::from_raw_parts(unread.addr as _, unread.length as usize)));
        self.taken = self.arrived;
        Ok(if self.taken == BUFFER { self.offer() } else { Ok(()) }?)
    }

    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        let (to, room) = &mut self.room;
        let (offset, len) = (BUFFER - *room, bytes.len().min(*room));
        if len == 0 {
            return Ok(0);
        }
        self.outbound.write(offset, &bytes[..len]);
        let mut source = self.outbound.sge(offset..offset + len);
        self.writes += 1;
        // Only a signalled request frees the queue's entries.
        let is_signalled = self.writes.is_multiple_of(DEPTH / 2);
        // `Work` allocates, which would show in the figures.
        let mut write = ibv_send_wr {
            opcode: ibv_wr_opcode::IBV_WR_RDMA_WRITE_WITH_IMM,
            sg_list: &raw mut source,
            num_sge: 1,
            send_flags: if is_signalled { ibv_send_flags::IBV_SEND_SIGNALED.0 } else { 0 },
            ..zeroed()
        };
        write.imm_data_invalidated_rkey_union.imm_data = len as u32;
        write.wr.rdma = rdma_t { remote_addr: to.address, rkey: to.key };
        check(ffi!(ibv_post_send(self.qp.0.raw(), &raw mut write, &mut null_mut())))?;
        (to.address, *room) = (to.address + len as u64, *room - len);
        Ok(len)
    }

    /// Valkey's client library waits in `poll` for the server's next offer.
    fn send_request(&mut self, bytes: &[u8]) -> Result<usize> {
        let mut sent = 0;
        loop {
            self.handle_event()?;
            sent += self.send(&bytes[sent..])?;
            if sent == bytes.len() {
                return Ok(sent);
            }
            self.await_event()?;
        }
    }
}
