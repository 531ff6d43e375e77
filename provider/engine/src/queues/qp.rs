//! Reliable connected queue pairs, as their owner sees them.

use std::sync::Arc;

use crossbeam::atomic::AtomicCell;

use super::receive::{Posted, ReceiveQueue};
use super::{Cq, Observer, Posting, QpNumber, QpState, Queues, SendQueue, Sge, Srq, WorkId};
use crate::error::require;
use crate::net::Link;
use crate::sync::{Mutex, Use};
use crate::{Device, Error, Pd, Result, limits};

/// How much a queue pair holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    pub sends: usize,
    pub receives: usize,
    pub send_sges: usize,
    pub receive_sges: usize,
    pub inline: usize,
}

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

/// A queue pair. The connection manager finds it by number and joins it to a connection.
#[derive(Clone)]
pub struct Qp(Arc<Inner>);

struct Inner {
    device: &'static Device,
    capacity: Capacity,
    signal_all: bool,
    queues: Arc<Queues>,
    link: Mutex<Option<Arc<Link>>>,
    claims: Mutex<Vec<Use>>,
}

impl Qp {
    /// Makes a queue pair in the init state, which stands for iWARP's Idle.
    pub fn new(pd: &Pd, init: QpInit) -> Result<Self> {
        let device = pd.device();
        device.require_own()?;
        let QpInit { send_cq, receive_cq, srq, capacity: wanted, signal_all, observer } = init;
        require(wanted.sends <= limits::QUEUE_DEPTH, "the send queue is too deep")?;
        require(wanted.send_sges <= limits::SGES, "more gather entries than the device allows")?;
        require(wanted.inline <= limits::INLINE, "more inline data than the device allows")?;

        let mut claims = vec![pd.claim(), send_cq.claim(), receive_cq.claim()];
        let mut capacity =
            Capacity { send_sges: wanted.send_sges.max(1), inline: limits::INLINE, ..wanted };
        let receives = if let Some(srq) = &srq {
            let (queue, claim) = srq.attach();
            claims.push(claim);
            (capacity.receives, capacity.receive_sges) = (0, 0);
            queue
        } else {
            let (depth, sges) = (wanted.receives, wanted.receive_sges);
            let queue = ReceiveQueue::new(pd.id(), depth, sges, Arc::clone(&observer))?;
            capacity.receive_sges = queue.attributes().sges;
            Arc::new(queue)
        };
        device.add_qp(|number| {
            let queues = Arc::new(Queues {
                number,
                state: AtomicCell::new(QpState::Init),
                pd: pd.id(),
                send_cq,
                receive_cq,
                receives,
                shares_receives: srq.is_some(),
                observer,
            });
            let (link, claims) = (Mutex::new(None), Mutex::new(claims));
            Self(Arc::new(Inner { device, capacity, signal_all, queues, link, claims }))
        })
    }

    pub fn number(&self) -> QpNumber {
        self.0.queues.number
    }

    pub fn capacity(&self) -> Capacity {
        self.0.capacity
    }

    pub fn state(&self) -> QpState {
        self.0.queues.state.load()
    }

    /// The connection's inbound and outbound Read depths, or zeros without one.
    pub fn read_depths(&self) -> (u8, u8) {
        self.0.link.lock().as_ref().map_or((0, 0), |link| link.read_depths())
    }

    /// Changes the state. Closing, error and reset also end the connection.
    pub fn set_state(&self, to: QpState) -> Result<()> {
        self.0.device.require_own()?;
        let queues = &self.0.queues;
        let mut link = self.0.link.lock();
        if matches!(to, QpState::Closing | QpState::Error | QpState::Reset) {
            if let Some(link) = link.take() {
                link.disconnect();
            }
            if to == QpState::Reset {
                self.clear();
            } else {
                queues.fail(None);
            }
            return Ok(());
        }
        let from = self.state();
        let allowed = match to {
            // A program that moves its own queue pair may do so after the connection has.
            _ if from == QpState::ReadyToSend && link.is_some() => return Ok(()),
            QpState::Init => matches!(from, QpState::Reset | QpState::Init),
            QpState::ReadyToReceive => matches!(from, QpState::Init | QpState::ReadyToReceive),
            _ => matches!(from, QpState::ReadyToReceive | QpState::ReadyToSend),
        };
        let moved = allowed && queues.state.compare_exchange(from, to).is_ok();
        require(moved, "the queue pair cannot go to that state from its present one")
    }

    /// Has `fill` queue requests, and then starts sending them, whatever it returns. It must not
    /// call the engine otherwise.
    #[inline]
    pub fn post_send<T>(&self, fill: impl FnOnce(&mut SendQueue<'_>) -> T) -> Result<T> {
        let Inner { device, queues, capacity, signal_all, link, .. } = &*self.0;
        device.require_own()?;
        let fill = |connection: Option<Posting<'_>>| {
            fill(&mut SendQueue { queues, capacity, signal_all: *signal_all, connection })
        };
        Ok(match &*link.lock() {
            Some(link) => link.post(fill),
            None => fill(None),
        })
    }

    /// Queues a receive, and resumes the connection if it waits for one.
    pub fn post_receive(&self, id: WorkId, sges: &[Sge]) -> Result<()> {
        self.0.device.require_own()?;
        let queues = &self.0.queues;
        require(!queues.shares_receives, "the queue pair uses a shared receive queue")?;
        require(self.state() != QpState::Reset, "the queue pair is in the reset state")?;
        if queues.receives.post(id, sges)? == Posted::ToBeFlushed {
            queues.flush_receive(id);
        }
        Ok(())
    }

    /// Ends the queue pair and its connection, and drops its completions.
    pub fn destroy(&self) -> Result<()> {
        self.set_state(QpState::Reset)?;
        self.0.device.remove_qp(self.number());
        self.0.claims.lock().clear();
        Ok(())
    }

    /// Joins the queue pair to the connection that `start` sets going.
    pub(crate) fn connect(
        &self,
        start: impl FnOnce(Arc<Queues>) -> Result<Arc<Link>>,
    ) -> Result<Arc<Link>> {
        let mut link = self.0.link.lock();
        if link.as_ref().is_some_and(|link| link.has_queue_pair()) {
            return Err(Error::Invalid("the queue pair already has a connection"));
        }
        require(self.state() != QpState::Error, "the queue pair is in the error state")?;
        Ok(Arc::clone(link.insert(start(Arc::clone(&self.0.queues))?)))
    }

    fn clear(&self) {
        let queues = &self.0.queues;
        queues.state.store(QpState::Reset);
        if !queues.shares_receives {
            queues.receives.reset();
        }
        queues.send_cq.purge(queues.number);
        queues.receive_cq.purge(queues.number);
    }
}
