//! One end of a connection with all that it needs, and ways to connect two of them.

use std::net::{Ipv4Addr, SocketAddr};
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;

use super::*;
use crate::{Pair, Roles, Uwarp, ffi, uwarp};

/// The port that tests listen on.
pub const PORT: u16 = 7471;

/// Plays `program` as the test's only role, on a host with the addresses of [`Pair::CLIENT`].
pub fn alone(program: impl Fn() -> Result<()>) -> Result<()> {
    alone_under(&uwarp(), program)
}

/// The same under these settings.
pub fn alone_under(uwarp: &Uwarp, program: impl Fn() -> Result<()>) -> Result<()> {
    let roles = Roles::new(&[("alone", &program)]);
    let net = Pair::new()?;
    roles.spawn(uwarp, &net.client, "alone")?.succeed().map(drop)
}

/// How to make an [`End`].
#[derive(Clone, Copy, Debug)]
pub struct Setup<'a> {
    /// Of both work queues.
    pub depth: u32,
    /// Of both completion queues.
    pub cq_depth: i32,
    pub memory: usize,
    pub signal_all: bool,
    /// A shared receive queue, and its domain.
    pub srq: Option<(&'a Pd, &'a Srq)>,
    /// The operations of the `ibv_wr_*` interface, if that is wanted.
    pub send_ops: Option<u64>,
    /// The type of a queue pair that will [name its peers](Qp::connect), and so stays in RESET.
    pub addressed: Option<ibv_qp_type::Type>,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self {
            depth: 64,
            cq_depth: 256,
            memory: 1 << 20,
            signal_all: false,
            srq: None,
            send_ops: None,
            addressed: None,
        }
    }
}

/// A queue pair that the program manages itself, with its queues and some memory.
#[derive(Debug)]
pub struct End {
    pub pd: Pd,
    /// Serves both completion queues.
    pub completions: CompletionChannel,
    pub sent: Cq,
    pub received: Cq,
    pub qp: Qp,
    /// Registered with [`ALL_ACCESS`].
    pub memory: Region,
    pub events: Channel,
    id: Option<Id>,
}

impl End {
    /// Makes an end whose queue pair is in INIT, unless it is to be addressed.
    pub fn new(setup: Setup) -> io::Result<Self> {
        let pd = setup.srq.map_or_else(Pd::new, |(pd, _)| Handle::new(pd.0.raw()).map(Pd))?;
        let completions = CompletionChannel::new()?;
        let sent = Cq::new(setup.cq_depth, Some(&completions))?;
        let received = Cq::new(setup.cq_depth, Some(&completions))?;
        let (max_send_wr, max_recv_wr) = (setup.depth, setup.depth);
        let mut device: ibv_device_attr = zeroed();
        check(ffi!(ibv_query_device(context(), &raw mut device)))?;
        // siw, in the guest, has far less room in a request than uwarp.
        let (sges, max_inline_data) = if device.max_sge < 16 { (1, 0) } else { (16, 512) };
        let mut init = ibv_qp_init_attr_ex {
            send_cq: sent.0.raw(),
            recv_cq: received.0.raw(),
            srq: setup.srq.map_or(null_mut(), |(_, srq)| srq.0.raw()),
            cap: ibv_qp_cap {
                max_send_wr,
                max_recv_wr,
                max_send_sge: sges,
                max_recv_sge: sges,
                max_inline_data,
            },
            qp_type: setup.addressed.unwrap_or(ibv_qp_type::IBV_QPT_RC),
            sq_sig_all: setup.signal_all.into(),
            comp_mask: ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD.0,
            pd: pd.0.raw(),
            ..zeroed()
        };
        let qp = if let Some(operations) = setup.send_ops {
            init.comp_mask |= ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_SEND_OPS_FLAGS.0;
            init.send_ops_flags = operations;
            let create = extended_operations().create_qp_ex.expect("the verb exists");
            ffi!(create(context(), &raw mut init))
        } else {
            // The extended attributes begin with the plain ones.
            ffi!(ibv_create_qp(pd.0.raw(), (&raw mut init).cast()))
        };
        let qp = Qp(Handle::new(qp)?);
        if setup.addressed.is_none() {
            qp.move_to(ibv_qp_state::IBV_QPS_INIT)?;
        }
        let memory = pd.register(setup.memory, ALL_ACCESS)?;
        Ok(Self { pd, completions, sent, received, qp, memory, events: Channel::new()?, id: None })
    }

    /// The id of its latest connection.
    pub fn id(&self) -> &Id {
        self.id.as_ref().expect("the end has begun to connect")
    }

    /// Sends a connection request.
    pub fn dial(&mut self, address: SocketAddr, private_data: &[u8]) -> Result<()> {
        let id = self.id.insert(self.events.resolve(address)?);
        Ok(id.connect(&self.qp, private_data)?)
    }

    /// Accepts the next request on `listening`, and returns it once the connection is up.
    pub fn answer(&mut self, listening: &Channel, private_data: &[u8]) -> Result<Event> {
        let request = listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?;
        let id = self.id.insert(Id(Handle::new(request.id.0.raw())?));
        id.migrate(&self.events)?;
        id.accept(&self.qp, private_data)?;
        self.events.expect(RDMA_CM_EVENT_ESTABLISHED).map(|_| request)
    }

    /// Connects to `server` in this process, whose listener on `listening` is at `address`.
    pub fn join_at(
        &mut self,
        address: SocketAddr,
        listening: &Channel,
        server: &mut Self,
    ) -> Result<()> {
        self.dial(address, &[])?;
        server.answer(listening, &[])?;
        self.events.expect(RDMA_CM_EVENT_ESTABLISHED).map(drop)
    }

    /// Connects to `server` in this process, over loopback.
    pub fn join(&mut self, server: &mut Self) -> Result<()> {
        let listening = Channel::new()?;
        let listener = listening.listen((Ipv4Addr::LOCALHOST, 0).into())?;
        self.join_at(listener.local().context("the listener has no address")?, &listening, server)?;
        listener.destroy()?;
        listening.close();
        Ok(())
    }

    /// Posts a signalled request, and waits for its success.
    pub fn perform(&self, work: Work) -> Result<ibv_wc> {
        self.qp.post(work)?;
        self.sent.success()
    }

    /// Sends a message to `peer` in this process, and checks its bytes.
    pub fn greet(&self, peer: &Self) -> Result<()> {
        let message = pattern(self.qp.number().into(), 3000);
        self.memory.write(0, &message);
        peer.memory.write(0, &[0; 3000]);
        peer.qp.receive(0, &[peer.memory.sge(0..3000)])?;
        self.perform(Work::send(&[self.memory.sge(0..3000)]))?;
        ensure!(peer.received.success()?.byte_len == 3000 && peer.memory.read(0..3000) == message);
        Ok(())
    }

    /// Destroys all of it. The domain of a shared receive queue is left to its owner.
    pub fn destroy(self) -> Result<()> {
        let owns_pd = self.qp.query()?.1.srq.is_null();
        self.qp.destroy()?;
        self.id.as_ref().map(Id::destroy).transpose()?;
        self.sent.destroy()?;
        self.received.destroy()?;
        self.completions.destroy()?;
        self.memory.deregister()?;
        self.memory.poison();
        self.events.close();
        Ok(if owns_pd { self.pd.destroy() } else { Ok(()) }?)
    }
}

/// An active and a passive end in this process.
pub fn connected() -> Result<(End, End)> {
    connected_with(Setup::default(), Setup::default())
}

pub fn connected_with(active: Setup, passive: Setup) -> Result<(End, End)> {
    let (mut active, mut passive) = (End::new(active)?, End::new(passive)?);
    active.join(&mut passive)?;
    Ok((active, passive))
}
