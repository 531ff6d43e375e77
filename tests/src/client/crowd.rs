//! Thousands of connections in one process, which share an event channel and a completion queue.

use std::collections::HashMap;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;

use super::*;
use crate::ffi;

/// What each connection carries in [`Crowd::exercise`]: enough to make its buffers grow.
const MESSAGE: usize = 64 << 10;

/// The active or the passive ends of many connections.
#[derive(Debug)]
pub struct Crowd {
    events: Channel,
    pd: Pd,
    cq: Cq,
    memory: Region,
    /// By the address of the id, which is all that an event gives.
    members: HashMap<usize, (Id, Qp)>,
    /// The server's memory, once a connection is up.
    remote: Option<Remote>,
}

impl Crowd {
    /// Also raises the limit on descriptors as far as it goes.
    pub fn new() -> Result<Self> {
        let mut limit: libc::rlimit = zeroed();
        check(ffi!(libc::getrlimit(libc::RLIMIT_NOFILE, &raw mut limit)))?;
        limit.rlim_cur = limit.rlim_max;
        check(ffi!(libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit)))?;
        let (events, pd, cq) = (Channel::new()?, Pd::new()?, Cq::new(16, None)?);
        let memory = pd.register(2 * MESSAGE, ALL_ACCESS)?;
        Ok(Self { events, pd, cq, memory, members: HashMap::new(), remote: None })
    }

    /// Accepts every request, and frees each connection when it ends. Returns only on an error.
    pub fn serve(mut self, address: SocketAddr) -> Result<()> {
        let offer = self.memory.remote(0).to_bytes();
        self.events.listen(address)?;
        loop {
            let Event { kind, id, .. } = self.events.get()?;
            match kind {
                RDMA_CM_EVENT_CONNECT_REQUEST => {
                    let key = id.0.raw().addr();
                    let (id, qp) = self.enrol(id)?;
                    // The client may have gone already.
                    if id.accept(qp, &offer).is_err() {
                        self.dismiss(key)?;
                    }
                }
                RDMA_CM_EVENT_ESTABLISHED => {}
                RDMA_CM_EVENT_DISCONNECTED => self.dismiss(id.0.raw().addr())?,
                _ => bail!("unexpected event {kind}"),
            }
        }
    }

    /// Adds `count` connections to a process in [`serve`](Self::serve). Every request is sent
    /// before the first answer is read.
    pub fn connect(&mut self, address: SocketAddr, count: usize) -> Result<()> {
        let mut keys = Vec::new();
        for _ in 0..count {
            let id = self.events.resolve(address)?;
            keys.push(id.0.raw().addr());
            self.enrol(id)?;
        }
        for (id, qp) in keys.iter().map(|key| &self.members[key]) {
            id.connect(qp, &[])?;
        }
        for _ in 0..count {
            let offer = self.events.expect(RDMA_CM_EVENT_ESTABLISHED)?.private_data;
            self.remote = Some(Remote::from_bytes(&offer)?);
        }
        Ok(())
    }

    /// Has each connection in turn write a pattern, read it back and check it.
    pub fn exercise(&self) -> Result<()> {
        let remote = self.remote.context("the crowd is not connected")?;
        self.memory.write(0, &pattern(1, MESSAGE));
        for (_, qp) in self.members.values() {
            self.memory.write(0, &qp.number().to_be_bytes());
            qp.post(Work::write(&[self.memory.sge(0..MESSAGE)], remote).unsignalled())?;
            qp.post(Work::read(&[self.memory.sge(MESSAGE..2 * MESSAGE)], remote))?;
            self.cq.success()?;
            ensure!(self.memory.read(0..MESSAGE) == self.memory.read(MESSAGE..2 * MESSAGE));
        }
        Ok(())
    }

    /// Closes and frees every connection.
    pub fn disconnect(&mut self) -> Result<()> {
        self.members.values().try_for_each(|(id, _)| id.disconnect())?;
        while !self.members.is_empty() {
            self.dismiss(self.events.expect(RDMA_CM_EVENT_DISCONNECTED)?.id.0.raw().addr())?;
        }
        Ok(())
    }

    /// Opens and closes `count` connections, a hundred at a time.
    pub fn cycle(&mut self, address: SocketAddr, count: usize) -> Result<()> {
        (0..count.div_ceil(100)).try_for_each(|_| {
            self.connect(address, 100)?;
            self.disconnect()
        })
    }

    fn enrol(&mut self, id: Id) -> Result<&(Id, Qp)> {
        let (max_send_wr, max_recv_wr, max_send_sge, max_recv_sge) = (2, 1, 1, 1);
        let mut init = ibv_qp_init_attr {
            send_cq: self.cq.0.raw(),
            recv_cq: self.cq.0.raw(),
            cap: ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, ..zeroed() },
            qp_type: ibv_qp_type::IBV_QPT_RC,
            ..zeroed()
        };
        check(ffi!(rdma_create_qp(id.0.raw(), self.pd.0.raw(), &raw mut init)))?;
        let qp = Qp(Handle::new(ffi!((*id.0.raw()).qp))?);
        Ok(self.members.entry(id.0.raw().addr()).or_insert((id, qp)))
    }

    fn dismiss(&mut self, key: usize) -> Result<()> {
        let (id, _) = self.members.remove(&key).context("an event for an unknown id")?;
        ffi!(rdma_destroy_qp(id.0.raw()));
        Ok(id.destroy()?)
    }
}
