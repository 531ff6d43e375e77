//! What all of a device's objects share.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use control::Settings;

use super::inventory::Inventory;
use super::linux::{self, Resources, STARTING};
use super::network::{Network, Remaining};
use super::slot::Hold;
use crate::connection::ACK_DELAY;
use crate::error::{Error, Result};
use crate::ids::ThreadSlot;
use crate::logger;
use crate::memory::Regions;
use crate::queues::ReceiveQueue;
use crate::sync::RwLock;

pub(crate) struct Runtime {
    pub(crate) settings: Settings,
    pub(crate) regions: Arc<RwLock<Regions>>,
    pub(crate) inventory: Arc<Inventory>,
    /// Started by the first bind, resolve or queue pair, so that merely opening the device costs little.
    network: OnceLock<Arc<Network>>,
    pub(super) resources: OnceLock<Arc<Resources>>,
    /// This is a forked child's copy, whose locks may be held by threads that are not here, or the
    /// program has closed its descriptors.
    pub(super) disowned: Arc<AtomicBool>,
}

impl Runtime {
    pub(crate) fn new(settings: Settings) -> Self {
        let regions = Arc::new(RwLock::new(Regions::new(settings.strict)));
        let (inventory, network, resources, disowned) = Default::default();
        Self { settings, regions, inventory, network, resources, disowned }
    }

    /// Gives the runtime a network that is not the host's, and has no thread.
    #[cfg(test)]
    pub(crate) fn simulate(&self, parts: super::network::Parts) -> Arc<Network> {
        let network = Network::new(parts, self.settings.clone(), Arc::clone(&self.regions));
        Arc::clone(self.network.get_or_init(|| Arc::new(network)))
    }

    /// The network, which it starts if need be.
    pub(crate) fn network(&self) -> Result<&Network> {
        self.require_own()?;
        if let Some(network) = self.network.get() {
            return Ok(network);
        }
        let _starting = STARTING.lock();
        if let Some(network) = self.network.get() {
            return Ok(network);
        }
        let (network, resources) =
            linux::start(&self.settings, (&self.regions, &self.inventory), &self.disowned)
                .inspect_err(|error| {
                    logger::say(format_args!("cannot start the network: {error}"))
                })?;
        self.resources.get_or_init(|| resources);
        Ok(self.network.get_or_init(|| network))
    }

    /// The network, if it has been started and is still ours.
    #[inline]
    pub(crate) fn started_network(&self) -> Option<&Network> {
        self.network.get().filter(|_| self.require_own().is_ok()).map(Arc::as_ref)
    }

    #[inline]
    pub(crate) fn require_own(&self) -> Result<()> {
        if self.disowned.load(Ordering::Relaxed) { Err(Error::Forked) } else { Ok(()) }
    }

    /// Like [`require_own`](Self::require_own), but it also asks the kernel whether the program has
    /// closed our descriptors.
    pub(crate) fn is_usable(&self) -> bool {
        self.require_own().is_ok() && self.resources.get().is_none_or(|it| it.check())
    }

    /// Resumes the connections that are stalled for a receive, while `queue` has one.
    #[cold]
    pub(crate) fn resume_waiters(&self, queue: &ReceiveQueue) {
        let Some(network) = self.started_network() else { return };
        while let Some(connection) = queue.next_waiter() {
            network.connections.resume(connection);
        }
    }

    pub(super) fn watch(&self) -> Option<FrameWatch<'_>> {
        let (network, resources) = self.started_network().zip(self.resources.get())?;
        network.scheduler().ownership.watch();
        network.watcher_poll().lock().work_ended(network.scheduler().now());
        Some(FrameWatch {
            network,
            port: resources.frame_port(),
            may_spin: self.settings.spin,
            hold: None,
        })
    }
}

/// A caller's promise to sleep on the frame port, and to [poll](crate::Device::poll) when that is
/// readable. While it is held, and for a moment after, the background thread stays off the port.
pub struct FrameWatch<'a> {
    network: &'a Network,
    port: BorrowedFd<'a>,
    may_spin: bool,
    pub(super) hold: Option<Hold>,
}

impl FrameWatch<'_> {
    /// Polls until frames arrive or the caller's event `has_come`, if that has been paying off, and
    /// says whether either did.
    pub fn busy_poll(&self, has_come: impl Fn() -> bool) -> bool {
        self.may_spin && self.network.poll_for_watcher(has_come)
    }

    /// Whether another thread polls without rest. The holder should then leave the frames to that
    /// one, since each would wake it for nothing.
    pub fn is_needless(&self) -> bool {
        self.network.has_steady_poller()
    }

    /// Ends a wait that has given the program something to do.
    pub fn end_with_events(self) {
        self.network.watcher_poll().lock().work_began(self.network.scheduler().now());
    }

    /// Does the work that waits, and says how long the holder may then sleep, if there is a limit.
    pub fn prepare_to_sleep(&self) -> Option<Duration> {
        match self.network.progress() {
            Remaining::Nothing => None,
            Remaining::Acks => Some(ACK_DELAY.into()),
            Remaining::Work => Some(Duration::ZERO),
        }
    }
}

impl AsFd for FrameWatch<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.port
    }
}

impl Drop for FrameWatch<'_> {
    fn drop(&mut self) {
        let scheduler = self.network.scheduler();
        scheduler.callers.get(ThreadSlot::current()).will_return();
        scheduler.wake_if(scheduler.ownership.unwatch());
    }
}
