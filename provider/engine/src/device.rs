//! The process's one device, which owns whatever its objects share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};

use control::Settings;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::rand::GetRandomFlags;

use crate::memory::Regions;
use crate::net::{Network, Poller};
use crate::sync::{Mutex, RwLock};
use crate::{Error, Qp, QpNumber, Result, limits, logger, process};

/// The software RNIC. It serves every interface of the network namespace.
pub struct Device {
    pub(crate) settings: Settings,
    pub(crate) regions: RwLock<Regions>,
    qps: Mutex<QpTable>,
    /// Started by the first bind or resolve, so that merely opening the device costs little.
    network: OnceLock<&'static Network>,
    /// This is a forked child's copy, whose locks may be held by threads that are not here, or the
    /// program has closed its descriptors.
    disowned: AtomicBool,
}

#[derive(Default)]
struct QpTable {
    by_number: HashMap<QpNumber, Qp>,
    issued: u32,
}

impl Device {
    /// This process's device. A forked child gets a new one, as does a program that has closed
    /// our descriptors, so do not keep the answer.
    ///
    /// If a setting is malformed or `CAP_NET_RAW` is missing, it prints why, once, and fails.
    pub fn current() -> Result<&'static Self> {
        if let Some(device) = process::device() {
            return Ok(device);
        }
        let _starting = process::STARTING.lock();
        if let Some(device) = process::device() {
            return Ok(device);
        }
        let settings = Settings::from_env().map_err(|error| refuse(error, Errno::INVAL))?;
        logger::start(settings.log);
        // A raw IP socket needs the same privilege as a packet socket, and is quicker to close.
        let (raw, flags) = (Some(rustix::net::ipproto::RAW), SocketFlags::CLOEXEC);
        let probe = rustix::net::socket_with(AddressFamily::INET, SocketType::RAW, flags, raw);
        if let Err(errno @ (Errno::PERM | Errno::ACCESS)) = probe {
            return Err(refuse(control::NEEDS_CAP_NET_RAW, errno));
        }
        Ok(process::install(Self {
            settings,
            regions: RwLock::default(),
            qps: Mutex::default(),
            network: OnceLock::new(),
            disowned: AtomicBool::new(false),
        }))
    }

    pub(crate) fn network(&'static self) -> Result<&'static Network> {
        self.require_own()?;
        if let Some(network) = self.started_network() {
            return Ok(network);
        }
        let _starting = process::STARTING.lock();
        if let Some(network) = self.started_network() {
            return Ok(network);
        }
        let network = Network::start(self).inspect_err(|error| {
            logger::say(format_args!("cannot start the network: {error}"));
        })?;
        Ok(self.network.get_or_init(|| network))
    }

    pub(crate) fn started_network(&self) -> Option<&'static Network> {
        self.network.get().copied()
    }

    /// Makes every later call fail, and says whether the device was ours until now.
    pub(crate) fn disown(&self) -> bool {
        !self.disowned.swap(true, Ordering::Relaxed)
    }

    pub(crate) fn require_own(&self) -> Result<()> {
        if self.disowned.load(Ordering::Relaxed) { Err(Error::Forked) } else { Ok(()) }
    }

    #[inline]
    pub(crate) fn progress(&self, poller: &Poller) {
        if let Some(network) = self.started_network() {
            network.caller_polls(Some(poller));
        }
    }

    /// Polls for a moment, if that is likely to spare the caller a sleep until its event `has_come`.
    pub fn keep_vigil(&self, has_come: impl Fn() -> bool) {
        if let Some(network) = self.started_network().filter(|_| self.settings.spin) {
            network.keep_vigil(has_come);
        }
    }

    pub(crate) fn add_qp(&self, make: impl FnOnce(QpNumber) -> Qp) -> Result<Qp> {
        /// Numbers have 24 bits, and 0 and 1 mean special queue pairs to InfiniBand programs.
        const NUMBERS: std::ops::Range<u32> = 2..1 << 24;
        let mut table = self.qps.lock();
        if table.by_number.len() >= limits::QUEUE_PAIRS {
            return Err(Error::Full("the process has as many queue pairs as the device allows"));
        }
        loop {
            let number = QpNumber(NUMBERS.start + table.issued);
            table.issued = (table.issued + 1) % NUMBERS.len() as u32;
            if let Entry::Vacant(free) = table.by_number.entry(number) {
                return Ok(free.insert(make(number)).clone());
            }
        }
    }

    pub(crate) fn qp(&self, number: QpNumber) -> Result<Qp> {
        let qp = self.qps.lock().by_number.get(&number).cloned();
        qp.ok_or(Error::Invalid("no queue pair has that number"))
    }

    pub(crate) fn remove_qp(&self, number: QpNumber) {
        self.qps.lock().by_number.remove(&number);
    }
}

/// The program is about to fail with a bare errno, for a reason that only we know.
fn refuse(reason: impl std::fmt::Display, errno: Errno) -> Error {
    static SAID: Once = Once::new();
    SAID.call_once(|| logger::say(reason));
    Error::Io(errno.into())
}

/// Bytes from the kernel's random generator.
pub(crate) fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    // Up to 256 bytes always come whole.
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes[..], GetRandomFlags::empty()))?;
    Ok(bytes)
}
