//! Sends and receives for a datagram queue pair.

use std::sync::{Arc, MutexGuard};

use super::connection::Data;
use crate::address::Destination;
use crate::endpoint::DatagramSocket;
use crate::error::Result;
use crate::limits;
use crate::logger::explain;
use crate::queues::{Grh, Operation, QpState, Queues, SendFlags, SendRequest, Status};
use crate::sync::Mutex;
use crate::wire::DatagramHeader;

pub(crate) struct Datagrams {
    socket: Arc<dyn DatagramSocket>,
    /// Its lock also keeps the queues as they are while a datagram comes or goes.
    qkey: Mutex<u32>,
}

impl Datagrams {
    pub(super) fn new(socket: Arc<dyn DatagramSocket>) -> Self {
        Self { socket, qkey: Mutex::default() }
    }

    pub(crate) fn set_qkey(&self, qkey: u32) {
        *self.qkey.lock() = qkey;
    }

    /// Keeps datagrams out for as long as the guard lives.
    pub(super) fn pause(&self) -> MutexGuard<'_, u32> {
        self.qkey.lock()
    }

    /// The request completes at once, and succeeds even if the packet is lost.
    pub(super) fn send(
        &self,
        data: &Data,
        queues: &Queues,
        request: &SendRequest<'_>,
        to: &Destination,
    ) -> Result<()> {
        let own_qkey = self.qkey.lock();
        queues.check_datagram(request)?;
        let (mut packet, length) =
            ([0; DatagramHeader::LENGTH + limits::DATAGRAM], request.payload.length());
        let (header, room) = packet.split_at_mut(DatagramHeader::LENGTH);
        let status = match queues.state() {
            QpState::Error => Status::Flushed,
            _ if length > limits::DATAGRAM => Status::Success,
            _ => queues.gather(&data.regions.read(), request.payload, room),
        };
        header.copy_from_slice(&header_for(queues, request, to, *own_qkey).to_bytes());
        match packet.get(..DatagramHeader::LENGTH + length) {
            _ if status != Status::Success => {}
            Some(packet) => self.transmit(data, to, packet),
            None => {
                explain!("a datagram of {length} bytes is dropped: keep to {}", limits::DATAGRAM)
            }
        }
        queues.datagram_sent(request, length, status);
        Ok(())
    }

    fn transmit(
        &self,
        data: &Data,
        &Destination { address, number, .. }: &Destination,
        packet: &[u8],
    ) {
        let (local, remote) = (address.local, address.remote);
        if !data.settings.allows(remote) {
            return explain!("datagrams to the GID {remote} are dropped: add that to UWARP_ALLOW");
        }
        match self.socket.send(local, address.destination(number), address.tos, packet) {
            Ok(()) => {}
            Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOBUFS)) => {}
            Err(error) => explain!(
                "datagrams from the GID {local} to {remote} are dropped: {error}; \
                 pass other GID indexes, which `ibv_devinfo -v` lists"
            ),
        }
    }

    pub(super) fn receive(
        &self,
        data: &Data,
        queues: &Queues,
        headers @ (_, header): (Grh, DatagramHeader),
        payload: &[u8],
    ) {
        let qkey = self.qkey.lock();
        if header.qkey != *qkey {
            log::debug!("queue pair {} drops a datagram with another Q_Key", header.to);
        } else if !queues.receive_datagram(&data.regions.read(), headers, payload) {
            log::debug!("queue pair {} drops a datagram that no receive has room for", header.to);
        }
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
    }
}
