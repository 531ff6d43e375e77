//! The background thread's loop: its sleeps, `uwarp status`, and the closes at exit.

use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use clock::Instant;

use super::fanout::Fanout;
use super::last_thread::Lookout;
use super::resources::Resources;
use super::retirement::{self, Retired, Verdict};
use super::waiter::{Sources, Waiter};
use crate::runtime::background::Background;
use crate::runtime::inventory::Inventory;
use crate::runtime::network::Network;
use crate::runtime::scheduler::Platform;
use crate::runtime::slot::Slot;
use crate::runtime::{orders, process, status};

/// How long clients are ignored after a failure to accept one, which would only recur.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

/// What the thread that starts the network hands to ours.
pub(super) struct Job {
    network: Arc<Network>,
    resources: Arc<Resources>,
    inventory: Arc<Inventory>,
    lookout: Lookout,
    slot: Option<&'static Slot>,
}

impl Job {
    pub(super) fn new(
        network: &Arc<Network>,
        resources: &Arc<Resources>,
        inventory: Arc<Inventory>,
    ) -> Self {
        let weak = Arc::downgrade(resources);
        let lookout = Lookout::new(move || {
            weak.upgrade().filter(|it| it.check()).inspect(|it| it.wake());
        });
        let slot = process::adopted().map(Arc::as_ref);
        Self {
            network: Arc::clone(network),
            resources: Arc::clone(resources),
            inventory,
            lookout,
            slot,
        }
    }
}

struct Thread<'a> {
    network: &'a Network,
    resources: &'a Resources,
    inventory: &'a Inventory,
    background: Background,
    waiter: Waiter<'a>,
    fanout: Fanout,
    lookout: Lookout,
    slot: Option<&'static Slot>,
    retired: Option<Box<Retired>>,
    paused_until: Option<Instant>,
    ready: Sources,
}

pub(super) fn run(job: Job) {
    // This is the last reference to the network, so its descriptors close under the lock.
    drop(serve(job));
}

/// Runs until the network retires, or the program closes its descriptors.
fn serve(Job { network, resources, inventory, lookout, slot }: Job) -> Option<Box<Retired>> {
    let waiter = Waiter::new([
        resources.wake.as_fd(),
        resources.paths.as_fd(),
        resources.status.as_fd(),
        resources.frame_port(),
        resources.tripwire.as_fd(),
        resources.frame_port(),
        resources.sets.data.as_fd(),
        resources.sets.listeners.as_fd(),
    ]);
    waiter.descriptor().inspect(|&uring| _ = resources.uring.set(uring));
    let mut thread = Thread {
        network: &network,
        resources: &resources,
        inventory: &inventory,
        background: Background::new(Arc::clone(&network)),
        waiter,
        fanout: Fanout::new(Instant::now()),
        lookout,
        slot,
        retired: None,
        paused_until: None,
        ready: Sources::empty(),
    };
    while thread.retired.is_none()
        && (!thread.ready.contains(Sources::TRIPWIRE) || resources.check())
    {
        if catch_unwind(AssertUnwindSafe(|| thread.turn())).is_err() {
            // Other connections still need the thread, but a fault that recurs must not spin.
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    clock::skip_any_stop_after(None);
    if thread.retired.is_none() {
        // Dropping the waiter would close a number that may be the program's now.
        std::mem::forget(thread.waiter);
    }
    thread.retired
}

impl Thread<'_> {
    fn turn(&mut self) {
        let Self { network, resources, inventory, ready, .. } = *self;
        if ready.contains(Sources::WAKE) {
            let _ = rustix::io::read(&resources.wake, &mut [0; 8]);
        }
        if ready.contains(Sources::ROOM) {
            network.connections.use_room();
        }
        self.background.work(ready.contains(Sources::PATHS));
        let report = || {
            resources.status.take_orders().into_iter().for_each(|it| orders::obey(network, it));
            status::report(network, inventory)
        };
        let failed = [
            ready.contains(Sources::STATUS) && resources.status.serve(report).is_err(),
            ready.contains(Sources::LISTENERS) && network.control().accept_sockets().is_err(),
        ];
        if failed.contains(&true) {
            self.paused_until = Some(Instant::now() + ACCEPT_PAUSE);
        }
        if resources.exiting.load(Ordering::Acquire) {
            resources.closed.store(network.connections.close_for_exit(), Ordering::Release);
        }
        self.sleep();
    }

    fn sleep(&mut self) {
        let now = Instant::now();
        self.paused_until.take_if(|until| *until <= now);
        self.lookout.look(now, || self.fanout.is_running());
        let verdict =
            self.slot.map(|slot| retirement::consider(slot, self.network, self.resources, now));
        let review = match verdict.unwrap_or(Verdict::Stay(None)) {
            Verdict::Stay(until) => until,
            Verdict::End(retired) => return self.retired = Some(retired),
        };
        let census = self.fanout.look(self.resources, now);
        let limits = [self.paused_until, self.lookout.next_look, review, census];
        let limit = limits.into_iter().flatten().min();
        let sleep = self.background.plan_sleep(limit);
        clock::skip_any_stop_after(Some(sleep.until));
        let mut wanted = Sources::all();
        wanted.set(Sources::STATUS | Sources::LISTENERS, self.paused_until.is_none());
        wanted.set(Sources::FRAMES, sleep.on_frames);
        wanted.set(Sources::SOCKETS, sleep.on_sockets && self.resources.has_both_transports());
        wanted.set(Sources::ROOM, self.network.connections.is_port_full());
        self.ready = self.waiter.wait(wanted, sleep.until - Instant::now());
    }
}
