//! A datagram's way out of the send queue, and into a receive.

use std::net::IpAddr;

use iwarp::{Reader, Status, Writer};

use super::cq::CompletionQueue;
use super::pair::{QpState, Queues};
use super::translate;
use super::work::{Completed, Completion, Operation, Payload, SendFlags, SendRequest, WorkId};
use crate::error::{Result, require};
use crate::memory::{Access, Accessor, Attempt, Key, Regions};
use crate::wire::DatagramHeader;

/// What a receive gets ahead of the payload. As on RoCE v2, it is the packet's IP header.
#[derive(Clone, Copy)]
pub(crate) enum Grh {
    V4([u8; 20]),
    V6([u8; 40]),
}

impl Grh {
    /// Rebuilds the header of a UDP packet that a socket has stripped, from its source and
    /// destination and the length of its payload.
    pub(crate) fn of_udp(ends: [IpAddr; 2], (tos, hops): (u8, u8), payload: usize) -> Option<Self> {
        const UDP: u8 = 17;
        const DONT_FRAGMENT: u8 = 0x40;
        let length = |headers| u16::try_from(payload + headers).ok().map(u16::to_be_bytes);
        match ends {
            [IpAddr::V4(from), IpAddr::V4(to)] => {
                let [high, low] = length(28)?;
                let fields = [0x45, tos, high, low, 0, 0, DONT_FRAGMENT, 0, hops, UDP, 0, 0];
                let mut header: [u8; 20] =
                    [&fields[..], &from.octets(), &to.octets()].concat().try_into().ok()?;
                // libibverbs tells the two versions apart by this checksum.
                let words = header.as_chunks().0.iter().map(|&it| u16::from_be_bytes(it));
                let sum = words.fold(0u16, |sum, word| {
                    let (sum, carry) = sum.overflowing_add(word);
                    sum + u16::from(carry)
                });
                header[10..12].copy_from_slice(&(!sum).to_be_bytes());
                Some(Self::V4(header))
            }
            [IpAddr::V6(from), IpAddr::V6(to)] => {
                let [high, low] = length(8)?;
                let fields = [0x60 | tos >> 4, tos << 4, 0, 0, high, low, UDP, hops];
                [&fields[..], &from.octets(), &to.octets()].concat().try_into().ok().map(Self::V6)
            }
            _ => None,
        }
    }

    fn to_bytes(self) -> [u8; 40] {
        match self {
            Self::V4(header) => {
                std::array::from_fn(|at| at.checked_sub(20).map_or(0, |at| header[at]))
            }
            Self::V6(header) => header,
        }
    }
}

/// What a datagram's request completes with.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    pub(crate) id: WorkId,
    pub(crate) flags: SendFlags,
    pub(crate) length: usize,
    pub(crate) status: Status,
}

impl Queues {
    /// Refuses what a NIC would refuse at the post.
    pub(crate) fn check_datagram(&self, request: &SendRequest<'_>) -> Result<()> {
        let is_send = matches!(
            request.operation,
            Operation::Send { invalidate: None } | Operation::SendImmediate(_)
        );
        require(is_send, "a datagram queue pair can only Send")?;
        let is_ready = matches!(self.state(), QpState::ReadyToSend | QpState::Error);
        require(is_ready, "the queue pair is not ready to send")?;
        translate::check(request, &self.sends.capacity)
    }

    /// Notes a datagram that is being queued, if its buffer is to be watched.
    pub(crate) fn watch_datagram(&self, request: &SendRequest<'_>) {
        if let Some(buffers) =
            self.sends.buffers.as_ref().filter(|_| self.state() != QpState::Error)
        {
            buffers.posted(request, self.sends.is_signalled(request.flags));
        }
    }

    /// Copies a payload to the start of `room`, which is long enough.
    pub(crate) fn gather(
        &self,
        regions: &Regions,
        payload: Payload<'_>,
        mut room: &mut [u8],
    ) -> Status {
        let by = self.accessor();
        let copied = match payload {
            Payload::Inline(bytes) => {
                room.get_mut(..bytes.len()).map(|it| it.copy_from_slice(bytes))
            }
            Payload::Registered(sges) => {
                sges.iter().filter(|it| it.length > 0).try_for_each(|sge| {
                    let part = room.split_off_mut(..sge.length as usize)?;
                    let (key, address, length) = (sge.key, sge.address, part.len());
                    let attempt = Attempt { key, address, length, needs: Access::empty() };
                    regions
                        .read(by, key, address, length, Reader::Local)
                        .inspect_err(|&fault| self.refused(regions, by, attempt, fault))
                        .ok()?
                        .copy_to(part)
                        .map(drop)
                })
            }
        };
        copied.map_or(Status::LocalProtection, |()| Status::Success)
    }

    pub(crate) fn datagram_sent(&self, Outcome { id, flags, length, status }: Outcome) {
        self.sent.count_if(status == Status::Success);
        if self.sends.is_signalled(flags) || status != Status::Success {
            let (qp, kind, length) = (self.number, Completed::Send, length as u32);
            self.complete(&self.sends.cq, Completion { id, qp, kind, status, length }, false);
        }
    }

    /// Fills the next receive, and says whether there was one with room.
    pub(crate) fn receive_datagram(
        &self,
        regions: &Regions,
        (grh, header): (Grh, DatagramHeader),
        payload: &[u8],
    ) -> bool {
        let parts = [&grh.to_bytes(), payload];
        let length = parts[0].len() + payload.len();
        let is_ready = matches!(self.state(), QpState::ReadyToReceive | QpState::ReadyToSend);
        let Some(receive) = is_ready.then(|| self.receives.queue.take_for(length)).flatten() else {
            return false;
        };
        self.sends.buffers.as_ref().inspect(|buffers| buffers.heard_from_peer(regions));
        let by = Accessor { pd: self.receives.queue.pd, qp: self.number };
        let placed = scatter(receive.sges.iter().copied(), parts, |key, address, bytes| {
            let attempt = Attempt { key, address, length: bytes.len(), needs: Access::LOCAL_WRITE };
            let written = regions.write(by, key, address, bytes, Writer::Local);
            written.inspect_err(|&fault| self.refused(regions, by, attempt, fault)).ok()
        });
        let status = placed.map_or(Status::LocalProtection, |()| Status::Success);
        self.received.count_if(status == Status::Success);
        let DatagramHeader { from: source, immediate, solicited, .. } = header;
        let kind =
            Completed::ReceiveDatagram { source, immediate, is_ipv4: matches!(grh, Grh::V4(_)) };
        let (id, qp, length) = (WorkId(receive.id), self.number, length as u32);
        self.complete(&self.receives.cq, Completion { id, qp, kind, status, length }, solicited);
        true
    }

    /// Adds a completion. An error in it, or an overrun, fails the queue pair.
    fn complete(&self, cq: &CompletionQueue, completion: Completion, solicited: bool) {
        let pushed = cq.push(completion, solicited, &self.diagnosis);
        if pushed.is_err() || completion.status != Status::Success {
            self.fail(None);
        }
    }
}

/// Writes `parts` end to end over `sges`, which have room.
fn scatter(
    mut sges: impl Iterator<Item = iwarp::Sge>,
    parts: [&[u8]; 2],
    write: impl Fn(Key, u64, &[u8]) -> Option<()>,
) -> Option<()> {
    let mut sge = sges.next()?;
    for mut bytes in parts {
        while !bytes.is_empty() {
            while sge.length == 0 {
                sge = sges.next()?;
            }
            let piece = bytes.split_off(..bytes.len().min(sge.length as usize))?;
            write(Key(sge.stag.0), sge.address, piece)?;
            sge.address += piece.len() as u64;
            sge.length -= piece.len() as u32;
        }
    }
    Some(())
}
