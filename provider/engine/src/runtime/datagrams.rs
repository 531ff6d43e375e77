//! Sends and receives for a datagram queue pair.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::connection::Data;
use super::impairment::{self, Sending};
use super::scheduler::Timeout;
use crate::address::{AddressVector, Destination};
use crate::endpoint::{DatagramSocket, Timer};
use crate::error::{Error, Result};
use crate::faults::{self, Plan};
use crate::limits;
use crate::logger::explain;
use crate::queues::{
    Grh, Operation, Outcome, QpState, Queues, SENDS_FULL, SendFlags, SendRequest, Status, Window,
    status_of,
};
use crate::wire::{DatagramHeader, Mark};

/// How long datagrams wait for a receipt. Their reader may have no core, or may be gone.
const PATIENCE: Duration = Duration::from_millis(250);

/// A slot's host and port.
type Reader = (IpAddr, u16);

/// Whoever holds it also keeps the queues as they are while a datagram comes or goes.
pub(crate) struct Datagrams {
    socket: Arc<dyn DatagramSocket>,
    pub(crate) qkey: u32,
    windows: HashMap<Reader, Window>,
    /// The send queue. The first waits for a receipt, and the others for their turn.
    waiting: VecDeque<Outgoing>,
    /// When the first request stops waiting for its receipt.
    timer: Option<Timer>,
}

struct Outgoing {
    address: AddressVector,
    header: DatagramHeader,
    /// The payload, behind room for the header. It is missing if there is nothing to send.
    packet: Option<Vec<u8>>,
    outcome: Outcome,
}

impl Outgoing {
    fn reader(&self) -> Reader {
        (self.address.remote, self.header.to.port())
    }
}

impl Datagrams {
    pub(super) fn new(socket: Arc<dyn DatagramSocket>) -> Self {
        let (qkey, windows, waiting, timer) = Default::default();
        Self { socket, qkey, windows, waiting, timer }
    }

    /// How many requests wait.
    pub(super) fn fill(&self) -> usize {
        self.waiting.len()
    }

    /// Refuses unless there is room for so many requests.
    pub(crate) fn reserve(&self, queues: &Queues, requests: usize) -> Result<()> {
        if self.waiting.len() + requests > queues.capacity().sends {
            return Err(Error::Full(SENDS_FULL));
        }
        Ok(())
    }

    /// The request completes when its packet leaves, and succeeds even if that is lost.
    pub(super) fn send(
        &mut self,
        data: &Data,
        queues: &Queues,
        request: &SendRequest<'_>,
        to: &Destination,
    ) -> Result<()> {
        queues.check_datagram(request)?;
        self.reserve(queues, 1)?;
        queues.watch_datagram(request);
        let (length, remote) = (request.payload.length(), to.address.remote);
        let (mut packet, mut status) = (None, Status::Success);
        if let Some(fault) = faults::plan().and_then(Plan::next_request) {
            queues.diagnosis.note(format_args!("injected by {fault}"));
            status = status_of(fault.status);
        } else if length > limits::DATAGRAM {
            explain!("a datagram of {length} bytes is dropped: keep to {}", limits::DATAGRAM);
        } else if !data.settings.allows(remote) {
            explain!("datagrams to the GID {remote} are dropped: add that to UWARP_ALLOW");
        } else {
            let mut bytes = vec![0; DatagramHeader::LENGTH + length];
            let room = &mut bytes[DatagramHeader::LENGTH..];
            status = queues.gather(&data.regions.read(), request.payload, room);
            packet = (status == Status::Success).then_some(bytes);
        }
        let header = header_for(queues, request, to, self.qkey);
        let outcome = Outcome { id: request.id, flags: request.flags, length, status };
        self.waiting.push_back(Outgoing { address: to.address, header, packet, outcome });
        self.advance(data, queues);
        Ok(())
    }

    /// Sends as many as the windows allow, or flushes all if the queue pair has failed.
    pub(super) fn advance(&mut self, data: &Data, queues: &Queues) {
        let Self { socket, windows, waiting, timer, .. } = self;
        while let Some(next) = waiting.front_mut() {
            let reader = next.reader();
            if queues.state() == QpState::Error {
                next.outcome.status = Status::Flushed;
            } else if let Some(packet) = &mut next.packet {
                let window = windows.entry(reader).or_default();
                if !window.is_open() {
                    let deadline = Some(data.scheduler.now() + PATIENCE);
                    let whose = Timeout::QueuePair(queues.number);
                    return data.scheduler.advance_timer(timer, deadline, whose);
                }
                let header = DatagramHeader { mark: window.send(), ..next.header };
                packet[..DatagramHeader::LENGTH].copy_from_slice(&header.to_bytes());
                let address = next.address;
                let copy = || -> Sending {
                    let (socket, packet) = (Arc::clone(socket), packet.clone());
                    Box::new(move || transmit(&*socket, address, header, &packet))
                };
                if !faults::plan().is_some_and(|plan| impairment::takes(data, plan, copy)) {
                    transmit(&**socket, address, header, packet);
                }
            }
            data.scheduler.cancel_timer(timer);
            queues.datagram_sent(next.outcome);
            waiting.pop_front();
        }
    }

    pub(super) fn handle_receipt(
        &mut self,
        data: &Data,
        queues: &Queues,
        from: Reader,
        mark: Mark,
    ) {
        if let Some(window) = self.windows.get_mut(&from) {
            window.handle_receipt(mark);
            self.advance(data, queues);
        }
    }

    pub(super) fn handle_timeout(&mut self, data: &Data, queues: &Queues) {
        if self.timer.take_if(|timer| timer.at <= data.scheduler.now()).is_some()
            && let Some(reader) = self.waiting.front().map(Outgoing::reader)
        {
            log::debug!("queue pair {} gets no receipt from {}", queues.number, reader.0);
            self.windows.entry(reader).or_default().give_up();
            self.advance(data, queues);
        }
    }

    /// Drops the requests that wait, with no completion.
    pub(super) fn reset(&mut self, data: &Data) {
        self.waiting.clear();
        self.windows.clear();
        data.scheduler.cancel_timer(&mut self.timer);
    }

    pub(super) fn receive(
        &mut self,
        data: &Data,
        queues: &Queues,
        headers @ (_, header): (Grh, DatagramHeader),
        payload: &[u8],
    ) {
        if header.qkey != self.qkey {
            log::debug!("queue pair {} drops a datagram with another Q_Key", header.to);
        } else if !queues.receive_datagram(&data.regions.read(), headers, payload) {
            log::debug!("queue pair {} drops a datagram that no receive has room for", header.to);
        }
        // A bad receive has failed the queue pair.
        self.advance(data, queues);
    }
}

fn transmit(
    socket: &dyn DatagramSocket,
    address: AddressVector,
    header: DatagramHeader,
    packet: &[u8],
) {
    let AddressVector { local, remote, tos, .. } = address;
    match socket.send(local, address.destination(header.to), tos, packet) {
        Ok(()) => {}
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS)) => {}
        Err(error) => explain!(
            "datagrams from the GID {local} to {remote} are dropped: {error}; \
             pass other GID indexes, which `ibv_devinfo -v` lists"
        ),
    }
}

fn header_for(
    queues: &Queues,
    request: &SendRequest<'_>,
    to: &Destination,
    own_qkey: u32,
) -> DatagramHeader {
    DatagramHeader {
        to: to.number,
        from: queues.number,
        qkey: if to.qkey.cast_signed() < 0 { own_qkey } else { to.qkey },
        solicited: request.flags.contains(SendFlags::SOLICITED),
        immediate: match request.operation {
            Operation::SendImmediate(immediate) => Some(immediate),
            _ => None,
        },
        mark: None,
    }
}
