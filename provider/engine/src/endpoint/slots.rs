//! Queue pair numbers, which tell a peer the port of their process.
//!
//! A process owns a slot of numbers by reserving the slot's port, so the kernel keeps processes
//! apart. It gives a slot up when that has been empty for a moment.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::RawFd;
use std::sync::Arc;

use clock::Instant;
use tcp_offload::port::GuardOptions;

use super::kernel::{DatagramSocket, Kernel};
use super::ports::{LINGER, Lease, Ports};
use crate::error::{Error, Result};
use crate::ids::{ListenerId, QpNumber};
use crate::limits;

/// The first slot is left out, and the last: InfiniBand gives 0, 1 and 0xffffff other meanings.
const SLOTS: u16 = u16::MAX - QpNumber::FIRST_PORT - 1;

/// A queue pair's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Connected,
    Datagram,
}

struct Slot {
    lease: Lease,
    /// There is one from its first datagram queue pair on.
    socket: Option<Arc<dyn DatagramSocket>>,
    taken: HashSet<u16>,
    /// Indexes go round, so that a stale number rarely names a new queue pair.
    next: u16,
    /// Somebody has been given the lease to listen on.
    opened: bool,
    listener: Option<ListenerId>,
    /// When it is given up, while it is empty.
    expires: Option<Instant>,
}

pub(super) struct Slots {
    held: Vec<Slot>,
    /// The slot that was tried last.
    cursor: u16,
}

impl Slot {
    fn port(&self) -> u16 {
        self.lease.address.port()
    }

    /// Whether it has room for such a queue pair. Somebody else may have its UDP port.
    fn suits(&mut self, service: Service, kernel: &mut dyn Kernel) -> Result<bool> {
        let has_room = self.taken.len() < QpNumber::PER_SLOT.into();
        if has_room && service == Service::Datagram && self.socket.is_none() {
            match kernel.open_datagram_socket(self.port()) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => return Ok(false),
                socket => self.socket = Some(socket?),
            }
        }
        Ok(has_room)
    }

    fn issue(&mut self) -> QpNumber {
        let mut index = self.next % QpNumber::PER_SLOT;
        while !self.taken.insert(index) {
            index = (index + 1) % QpNumber::PER_SLOT;
        }
        (self.next, self.expires) = (index + 1, None);
        QpNumber::at(self.port(), index)
    }
}

impl Slots {
    pub(super) fn new(random: u16) -> Self {
        Self { held: Vec::new(), cursor: random % SLOTS }
    }

    pub(super) fn issue(
        &mut self,
        service: Service,
        ports: &mut Ports,
        kernel: &mut dyn Kernel,
        now: Instant,
    ) -> Result<QpNumber> {
        if self.held.iter().map(|slot| slot.taken.len()).sum::<usize>() >= limits::QUEUE_PAIRS {
            return Err(Error::Full("the process has as many queue pairs as the device allows"));
        }
        let mut tried = 0;
        loop {
            if tried == self.held.len() {
                let (lease, expires) = (self.claim(ports, kernel, now)?, Some(now + LINGER));
                ports.expect_listener(lease.port);
                let (socket, taken, next, opened, listener) = Default::default();
                self.held.push(Slot { lease, socket, taken, next, opened, listener, expires });
            }
            if self.held[tried].suits(service, kernel)? {
                return Ok(self.held[tried].issue());
            }
            tried += 1;
        }
    }

    fn claim(&mut self, ports: &mut Ports, kernel: &mut dyn Kernel, now: Instant) -> Result<Lease> {
        for _ in 0..SLOTS {
            self.cursor = self.cursor % SLOTS + 1;
            let port = QpNumber::FIRST_PORT + self.cursor;
            let mut bind =
                |ip: IpAddr| ports.bind(kernel, (ip, port).into(), GuardOptions::default(), now);
            let outcome = match bind(Ipv6Addr::UNSPECIFIED.into()) {
                Err(error) if error.errno() == libc::EAFNOSUPPORT => {
                    bind(Ipv4Addr::UNSPECIFIED.into())
                }
                outcome => outcome,
            };
            if !outcome.as_ref().is_err_and(|error| error.errno() == libc::EADDRINUSE) {
                return outcome;
            }
        }
        Err(Error::os(libc::EADDRINUSE))
    }

    fn of(&mut self, number: QpNumber) -> Option<&mut Slot> {
        self.held.iter_mut().find(|slot| slot.port() == number.port())
    }

    pub(super) fn free(&mut self, number: QpNumber, now: Instant) {
        if let Some(slot) = self.of(number) {
            slot.taken.remove(&number.index());
            slot.expires = slot.taken.is_empty().then_some(now + LINGER);
        }
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.held.iter().filter_map(|slot| slot.expires).min()
    }

    /// Gives up a slot whose time has come, and returns its lease and listener to be ended.
    pub(super) fn expire_one(&mut self, now: Instant) -> Option<(Lease, Option<ListenerId>)> {
        let index = self.held.iter().position(|slot| slot.expires.is_some_and(|at| at <= now))?;
        let Slot { lease, listener, .. } = self.held.remove(index);
        Some((lease, listener))
    }

    /// Notes a new listener, in case it is a slot's.
    pub(super) fn listens(&mut self, lease: &Lease, listener: ListenerId) {
        let slots = self.held.iter_mut().filter(|slot| slot.lease.port == lease.port);
        slots.for_each(|slot| slot.listener = Some(listener));
    }

    /// The lease on which to listen for `number`, the first time that its slot is asked.
    pub(super) fn open(&mut self, number: QpNumber) -> Option<Lease> {
        let slot = self.of(number)?;
        (!std::mem::replace(&mut slot.opened, true)).then_some(slot.lease)
    }

    pub(super) fn socket(&mut self, number: QpNumber) -> Option<Arc<dyn DatagramSocket>> {
        self.of(number)?.socket.clone()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.held.iter().filter_map(|slot| Some(slot.socket.as_ref()?.descriptor()))
    }

    pub(super) fn holds(&self, port: u16) -> bool {
        self.held.iter().any(|slot| slot.port() == port)
    }
}
