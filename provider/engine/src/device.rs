//! The process's one device.

use std::fmt::Display;
use std::sync::{Arc, Once};

use control::faults::FailedCall;
use control::{Adapter, Fallback, Settings, Transport, Verb};
use crossbeam::atomic::AtomicCell;
use rustix::io::Errno;

use crate::error::{Error, Result};
use crate::faults;
use crate::logger;
use crate::runtime::leaks::{self, ObjectKind};
use crate::runtime::{
    FrameWatch, Hold, Network, Runtime, STARTING, Slot, Surroundings, process, sanitizer,
};

/// The latest device. Each is leaked, since a disowned one's descriptors are no longer its to close.
static CURRENT: AtomicCell<Option<&'static Device>> = AtomicCell::new(None);

/// The software RNIC. It serves every interface of the network namespace.
pub struct Device {
    slot: Arc<Slot>,
    adapter: Adapter,
}

impl Device {
    pub(crate) fn of(runtime: Arc<Runtime>) -> Self {
        Self { adapter: runtime.settings.adapter, slot: Slot::new(runtime) }
    }

    #[inline]
    fn with_network<T>(&self, call: impl FnOnce(&Network) -> T) -> Option<T> {
        self.slot.borrow()?.started_network().map(call)
    }

    /// This process's device. A forked child gets a new one, as does a program that has closed
    /// our descriptors, so do not keep the answer.
    ///
    /// If a setting is malformed or `UWARP_TRANSPORT=own` lacks `CAP_NET_RAW`, it prints why, once, and fails.
    pub fn current() -> Result<&'static Self> {
        let usable = || {
            CURRENT.load().filter(|device| device.slot.borrow().is_some_and(|it| it.is_usable()))
        };
        if let Some(device) = usable() {
            return Ok(device);
        }
        let _starting = STARTING.lock();
        if let Some(device) = usable() {
            return Ok(device);
        }
        let settings = Settings::from_env().map_err(|error| refuse(error, Errno::INVAL))?;
        start_diagnostics(&settings);
        let wants_own = settings.transport == Some(Transport::Own);
        if wants_own && Fallback::of_process(settings.transport) == Some(Fallback::Privilege) {
            return Err(refuse(control::NEEDS_CAP_NET_RAW, Errno::PERM));
        }
        let device: &'static Self = Box::leak(Box::new(Self::of(Arc::new(Runtime::new(settings)))));
        process::adopt(&device.slot);
        CURRENT.store(Some(device));
        Ok(device)
    }

    /// Starts the log and any faults ahead of the first call that needs the device, which reports any bad setting.
    pub fn start_diagnostics() {
        if let Ok(settings) = Settings::from_env() {
            start_diagnostics(&settings);
        }
    }

    /// Counts a call of `verb`, and says whether an injected fault is to fail it.
    #[inline(always)]
    pub fn injected_failure(verb: Verb) -> Option<FailedCall> {
        faults::plan()?.next_call(verb)
    }

    /// Tells the user, whatever the log's level, of something that only we know.
    pub fn say(message: impl Display) {
        logger::say(message);
    }

    /// Starts the network now if the caller has `CAP_NET_RAW`, which it is about to give up.
    pub fn start_while_privileged() -> Result<()> {
        if Surroundings::of_caller().has_net_raw {
            Self::current()?.runtime().network()?;
        }
        Ok(())
    }

    /// The device that [`current`](Self::current) last gave, unless it is known to be unusable. It
    /// makes no device and no system call, so it suits a caller that asks for each event.
    #[inline]
    pub fn latest() -> Option<&'static Self> {
        CURRENT.load().filter(|device| device.slot.is_own())
    }

    /// While another thread exits, waits for the process to end. The caller's news for the program,
    /// such as an error or a flush, may be only the work of that exit.
    #[inline]
    pub fn hold_if_exiting() {
        process::hold_if_exiting();
    }

    /// Runs `work`, which must not unwind, where ThreadSanitizer does not watch. That cannot see
    /// the engine's locks, and so would report races under them.
    #[inline]
    pub fn unobserved<T>(work: impl FnOnce() -> T) -> T {
        sanitizer::unobserved(work)
    }

    /// In strict mode, tells the user of the objects that a program leaves on a context it closes.
    pub fn report_leaks(&self, alive: impl IntoIterator<Item = ObjectKind>) {
        if self.slot.borrow().is_some_and(|runtime| runtime.settings.strict) {
            leaks::report("ibv_close_device", alive);
        }
    }

    /// What it reports itself as.
    pub fn adapter(&self) -> Adapter {
        self.adapter
    }

    pub(crate) fn runtime(&self) -> Hold {
        self.slot.hold()
    }

    /// Makes one round of progress, as polling an empty completion queue does.
    pub fn poll(&self) {
        self.with_network(|network| network.poll(None));
    }

    /// Polls for a moment, if that is likely to spare the caller a sleep until its event `has_come`,
    /// and says whether it came.
    pub fn busy_poll(&self, has_come: impl Fn() -> bool) -> bool {
        self.with_network(|network| network.settings().spin && network.busy_poll(has_come))
            == Some(true)
    }

    /// For a caller that will sleep with no [`FrameWatch`] unless its event `has_come`. It
    /// [busy-polls](Self::busy_poll), and then has the background thread take over.
    pub fn prepare_to_sleep(&self, has_come: impl Fn() -> bool) {
        if !self.busy_poll(has_come) {
            self.with_network(Network::caller_will_sleep);
        }
    }

    /// The former name of [`prepare_to_sleep`](Self::prepare_to_sleep).
    #[deprecated = "use `prepare_to_sleep`"]
    pub fn keep_vigil(&self, has_come: impl Fn() -> bool) {
        self.prepare_to_sleep(has_come);
    }

    /// Has some thread run `task` in a few milliseconds, with no lock held, and says whether one
    /// will. Until then further calls add nothing, so all must give the same task.
    #[inline]
    pub fn call_soon(&self, task: fn()) -> bool {
        self.with_network(|network| network.call_soon(task)).is_some()
    }

    /// Lets the caller sleep on the frame port itself. There is none before the network starts.
    pub fn watch(&self) -> Option<FrameWatch<'_>> {
        self.slot.watch()
    }
}

fn start_diagnostics(settings: &Settings) {
    logger::start(settings);
    faults::start(&settings.faults);
}

/// The program is about to fail with a bare errno, for a reason that only we know.
fn refuse(reason: impl Display, errno: Errno) -> Error {
    static SAID: Once = Once::new();
    SAID.call_once(|| logger::say(reason));
    Error::Io(errno.into())
}
