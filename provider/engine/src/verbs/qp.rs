//! Queue pairs, as their owner sees them.

use std::fmt;
use std::sync::Arc;

use control::Adapter;

use super::cq::Cq;
use super::memory::Pd;
use super::srq::Srq;
use crate::address::{AddressVector, Destination};
use crate::endpoint::Service;
use crate::error::{Error, Result, require};
use crate::ids::{QpNumber, Serial};
use crate::limits;
use crate::queues::{
    Capacity, Observer, Posted, QpState, Queues, ReceiveQueue, Receives, Reliability, SendQueue,
    SendRequest, Sge, WorkId,
};
use crate::runtime::{Answer, Hold, Item, Listing, Network, QueuePair, require_same_namespace};
use crate::sync::{Mutex, Use};

/// What a queue pair is made from.
pub struct QpInit {
    pub send_cq: Cq,
    pub receive_cq: Cq,
    pub srq: Option<Srq>,
    /// The least that it must hold. [`Qp::capacity`] tells what it got.
    pub capacity: Capacity,
    /// Every request gives a completion, whatever its flags.
    pub signal_all: bool,
    pub observer: Arc<dyn Observer>,
}

/// A queue pair. It [names its peer](Self::connect_to), or the connection manager joins it to one.
#[derive(Clone)]
pub struct Qp {
    runtime: Hold,
    pair: Arc<QueuePair>,
    claims: Arc<Mutex<Vec<Use>>>,
    _listing: Arc<Listing>,
}

impl Qp {
    /// Makes a reliable queue pair in the init state, which stands for iWARP's Idle, or on a RoCE
    /// adapter in the reset state.
    pub fn new(pd: &Pd, init: QpInit) -> Result<Self> {
        Self::of(Service::Connected, pd, init)
    }

    /// Makes a datagram queue pair, in the same state as a reliable one.
    pub fn new_datagram(pd: &Pd, init: QpInit) -> Result<Self> {
        require_same_namespace(pd.runtime())?;
        Self::of(Service::Datagram, pd, init)
    }

    fn of(service: Service, pd: &Pd, init: QpInit) -> Result<Self> {
        let runtime = pd.runtime().clone();
        let network = runtime.network()?;
        let QpInit { send_cq, receive_cq, srq, capacity: wanted, signal_all, observer } = init;
        require(
            wanted.sends <= limits::QUEUE_DEPTH,
            "max_send_wr is above the device's max_qp_wr",
        )?;
        require(wanted.send_sges <= limits::SGES, "max_send_sge is above the device's max_sge")?;
        require(wanted.inline <= limits::INLINE, "max_inline_data is too large: ask for less")?;

        let ((send_cq, send_claim), (cq, receive_claim)) = (send_cq.attach(), receive_cq.attach());
        let mut claims = vec![pd.claim(), send_claim, receive_claim];
        let mut capacity =
            Capacity { send_sges: wanted.send_sges.max(1), inline: limits::INLINE, ..wanted };
        let queue = if let Some(srq) = &srq {
            let (queue, claim) = srq.attach();
            claims.push(claim);
            (capacity.receives, capacity.receive_sges) = (0, 0);
            queue
        } else {
            let (depth, sges) = (wanted.receives, wanted.receive_sges);
            let queue = ReceiveQueue::new((pd.id(), None), depth, sges, Arc::clone(&observer))?;
            capacity.receive_sges = queue.attributes().sges;
            Arc::new(queue)
        };
        let receives = Receives { queue, shared: srq.is_some(), cq };
        let pair = network.queue_pairs.add(&network.connections, service, |number| {
            let sends = (send_cq, capacity, signal_all);
            let queues = Queues::new((number, pd.id()), sends, receives, observer);
            if runtime.settings.strict { queues.strict(runtime.settings.adapter) } else { queues }
        })?;
        if runtime.settings.adapter == Adapter::Iwarp {
            pair.queues.advance(QpState::Init)?;
        }
        let _listing = Listing::new(&runtime, Serial::next(), Item::QueuePair(Arc::clone(&pair)));
        Ok(Self { runtime, pair, claims: Arc::new(Mutex::new(claims)), _listing })
    }

    #[inline]
    fn network(&self) -> Result<&Network> {
        self.runtime.started_network().ok_or(Error::Forked)
    }

    pub fn number(&self) -> QpNumber {
        self.pair.queues.number
    }

    pub fn capacity(&self) -> Capacity {
        self.pair.queues.capacity()
    }

    /// It is the error state by the time that the program can have seen an error completion.
    pub fn state(&self) -> QpState {
        self.runtime.started_network().inspect(|it| self.pair.await_steps(&it.connections));
        self.pair.queues.state()
    }

    /// The connection's inbound and outbound Read depths. They are zeros without one, and in a
    /// forked child.
    pub fn read_depths(&self) -> (u8, u8) {
        let network = self.runtime.started_network();
        network.and_then(|network| self.pair.read_depths(&network.connections)).unwrap_or_default()
    }

    /// Changes the state. Closing, error and reset also end the connection.
    pub fn set_state(&self, to: QpState) -> Result<()> {
        self.pair.set_state(&self.network()?.connections, to)
    }

    /// Whether the connection manager has given it a connection.
    pub fn is_managed(&self) -> bool {
        self.network().is_ok() && self.pair.is_managed()
    }

    /// Goes from init to ready-to-receive, with the queue pair `peer` at `address` as its peer.
    pub fn connect_to(&self, address: AddressVector, peer: QpNumber) -> Result<()> {
        require(peer.0 < 1 << 24, "a queue pair's number has 24 bits")?;
        require_same_namespace(&self.runtime)?;
        self.network()?.link(&self.pair, address, peer)
    }

    pub fn set_reliability(&self, settings: Reliability) -> Result<()> {
        self.network().map(|network| self.pair.set_reliability(&network.connections, settings))
    }

    /// Has `fill` queue requests, and then starts sending them, whatever it returns. It must not
    /// call the engine otherwise.
    #[inline]
    pub fn post_send<T>(&self, fill: impl FnOnce(&mut SendQueue<'_>) -> T) -> Result<T> {
        let (network, queues) = (self.network()?, &self.pair.queues);
        let (outcome, answer) = self.pair.post_send(&network.connections, |queue| {
            let is_answer = queues.heard.take_only_writes() && queue.outstanding() == 0;
            let (qp, before) = (queues.number, queue.posted());
            (fill(queue), is_answer.then(|| Answer { qp, before, after: queue.posted() }))
        });
        self.sum_new_buffers();
        if let Some(answer) = answer {
            network.caller_answered(queues, answer);
        }
        Ok(outcome)
    }

    /// Sets the key that a datagram must have to be received.
    pub fn set_qkey(&self, qkey: u32) -> Result<()> {
        self.runtime.require_own()?;
        self.pair.datagrams().into_iter().for_each(|mut datagrams| datagrams.qkey = qkey);
        Ok(())
    }

    /// Refuses requests of which [`post_datagram`](Self::post_datagram) would refuse one.
    pub fn check_datagrams<'a>(
        &self,
        mut requests: impl ExactSizeIterator<Item = SendRequest<'a>>,
    ) -> Result<()> {
        self.runtime.require_own()?;
        self.pair.datagrams()?.reserve(&self.pair.queues, requests.len())?;
        requests.try_for_each(|request| self.pair.queues.check_datagram(&request))
    }

    /// Queues a datagram, which mostly leaves and completes at once.
    pub fn post_datagram(&self, request: &SendRequest<'_>, to: &Destination) -> Result<()> {
        self.pair.post_datagram(&self.network()?.connections, request, to)?;
        self.sum_new_buffers();
        Ok(())
    }

    #[inline]
    fn sum_new_buffers(&self) {
        if let Some(buffers) = &self.pair.queues.sends.buffers {
            buffers.sum_new(&self.runtime.regions.read());
        }
    }

    /// Queues a receive, and resumes the connection if it waits for one.
    pub fn post_receive(&self, id: WorkId, sges: &[Sge]) -> Result<()> {
        self.runtime.require_own()?;
        let queues = &self.pair.queues;
        if queues.post_receive(id, sges)? == Posted::Awaited {
            self.runtime.resume_waiters(&queues.receives.queue);
        }
        Ok(())
    }

    /// Ends the queue pair and its connection, and drops its completions.
    pub fn destroy(&self) -> Result<()> {
        self.set_state(QpState::Reset)?;
        let network = self.network()?;
        network.queue_pairs.remove(&network.connections, &self.pair);
        self.claims.lock().clear();
        Ok(())
    }
}

impl fmt::Display for Qp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "qp {}", self.number())
    }
}
