//! The device's side of the network: the frame port, the links on it, and who drives them.

mod admission;
mod background;
mod control;
mod dial;
mod directory;
mod early;
mod exit;
mod handover;
mod idlers;
mod inlet;
mod lanes;
mod link;
mod park;
mod ports;
mod progress;
mod timers;
#[allow(unsafe_code)]
mod uring;
mod vigil;
mod waiter;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, MutexGuard, Weak};

use clock::Instant;

use ::control::status;
use admission::Strangers;
pub(crate) use control::Follower;
use control::{Control, Sweeper};
use crossbeam::atomic::AtomicCell;
use crossbeam::utils::CachePadded;
use descriptors::{Inode, Tripwire, set_aside};
use directory::Directory;
use exit::Exit;
use handover::Handover;
use idlers::Idlers;
use inlet::Inlet;
pub(crate) use lanes::Poller;
use lanes::{Lane, Lanes};
pub(crate) use link::Link;
pub(crate) use ports::Lease;
use tcp_offload::port::{self, Lookout, Sender};
use tcp_offload::{Config, Secret};
use timers::Timers;
pub(crate) use timers::{Alarm, Timer};

use crate::sync::Mutex;
use crate::{Device, device, logger, process};

/// Frames that can wait in the receive ring, at 64 KiB each.
const RING_SLOTS: usize = 256;

pub(crate) struct Network {
    device: &'static Device,
    tripwire: Tripwire,
    /// What standard error was at the start.
    stderr: Option<Inode>,
    inlet: CachePadded<Mutex<Inlet>>,
    lookout: Lookout,
    sender: Sender,
    links: Directory,
    control: Mutex<Control>,
    /// The tracker's descriptor, to wait on without its lock.
    paths_descriptor: OwnedFd,
    strangers: Strangers,
    sweeper: Arc<Sweeper>,
    idlers: Arc<Idlers>,
    timers: Mutex<Timers>,
    /// Links with frames or an ACK left for the next round of progress.
    lanes: Lanes,
    handover: Handover,
    status: status::Server,
    ring_descriptor: AtomicCell<Option<RawFd>>,
    exit: Exit,
    tcp: Config,
    secret: Secret,
}

/// Keeps the network's descriptors as they are, across a fork.
pub(crate) struct Frozen(&'static Network, MutexGuard<'static, Control>);

impl Network {
    /// Opens the sockets and starts the background thread. Both last until the program exits or
    /// closes the sockets.
    pub(crate) fn start(device: &'static Device) -> io::Result<&'static Self> {
        process::make_room_for_descriptors();
        // First, since nothing can fail once the network is leaked.
        let thread = process::spawn(background::run)?;
        let tripwire = Tripwire::new()?;
        let (receiver, sender) = port::open(RING_SLOTS)?;
        let control = Control::new()?;
        let host_key = port::host_key().map_or_else(device::random, Ok)?;
        let network = Box::leak(Box::new(Self {
            device,
            tripwire,
            stderr: Inode::of(io::stderr()).ok(),
            lookout: receiver.lookout(),
            inlet: Mutex::new(Inlet::new(receiver)).into(),
            sender,
            links: Directory::default(),
            paths_descriptor: set_aside(control.tracker.as_fd().try_clone_to_owned()?),
            control: Mutex::new(control),
            strangers: Strangers::default(),
            sweeper: Arc::new(Sweeper(device)),
            idlers: Idlers::new(device),
            timers: Mutex::new(Timers::new(Instant::now())),
            lanes: Lanes::new(),
            handover: Handover::new()?,
            status: status::Server::bind()?,
            ring_descriptor: AtomicCell::new(None),
            exit: Exit::default(),
            tcp: Config {
                timeout: device.settings.timeout,
                time_wait: ports::LINGER,
                ..Config::default()
            },
            secret: Secret::new(device::random()?, Instant::now()).with_host_key(host_key),
        }));
        let network = &*network;
        let _received = thread.send(network);
        Ok(network)
    }

    /// Says whether our descriptors are still ours, and abandons the device if they are not.
    pub(crate) fn check_descriptors(&self) -> bool {
        let intact = self.tripwire.is_intact();
        // Standard error may have become one of the program's files too.
        if !intact && self.device.disown() && self.stderr.is_some_and(|it| it.is_at(io::stderr())) {
            logger::say(
                "the program closed uwarp's descriptors, which ends its RDMA objects so far",
            );
        }
        intact
    }

    fn policy(&self) -> iwarp::Policy {
        let settings = &self.device.settings;
        iwarp::Policy {
            crc: settings.crc,
            markers: settings.markers,
            large_fpdus: settings.large_fpdus,
        }
    }

    pub(crate) fn set_timer(&self, at: Instant, alarm: Weak<dyn Alarm>) -> Timer {
        let timer = self.timers.lock().set(at, alarm, Instant::now());
        self.handover.timer_set(at);
        timer
    }

    pub(crate) fn cancel_timer(&self, timer: Timer) {
        self.timers.lock().cancel(timer);
    }

    /// Rings the earliest timer if it is due, and says whether it was.
    fn serve_timer(&self, now: Instant) -> bool {
        let Some(alarm) = self.timers.lock().pop_due(now) else { return false };
        alarm.upgrade().inspect(|alarm| alarm.ring(now));
        true
    }

    fn report(&'static self) -> status::Report {
        let control = self.control();
        let listeners = control.listeners().map(|listener| listener.report()).collect();
        let names: HashMap<_, _> =
            control.tracker.interfaces().map(|known| (known.index, known.name.clone())).collect();
        drop(control);
        let name = |index| names.get(&index).cloned().unwrap_or_else(|| format!("if{}", index.0));
        let now = Instant::now();
        let connections = self.links.all().iter().map(|link| link.report(name, now)).collect();
        status::Report { pid: std::process::id(), listeners, connections }
    }

    pub(crate) fn freeze(&'static self) -> Frozen {
        Frozen(self, self.control.lock())
    }
}

impl Frozen {
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let Self(network, control) = self;
        let own =
            [network.paths_descriptor.as_fd(), network.handover.as_fd(), network.status.as_fd()];
        (own.into_iter().map(|descriptor| descriptor.as_raw_fd()))
            .chain(network.tripwire.descriptors())
            .chain(network.ring_descriptor.load())
            .chain(network.sender.descriptors())
            .chain(control.descriptors())
    }
}
