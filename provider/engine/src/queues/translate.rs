//! Turns the verbs' requests into the stream's, and its completions back.

use iwarp::{Arrival, Atomic, Batch, Kind, Stag};

use super::work::{
    Capacity, Completed, Operation, Payload, Remote, SendFlags, SendRequest, Sge, WorkId,
};
use crate::error::{Result, require};
use crate::limits;
use crate::memory::Key;

/// The tokens of requests that send nothing. Their arguments wait in a queue of their own.
const BIND: u64 = 0;
const INVALIDATE: u64 = 1;
/// From here on a token stands in for a request that is to fail, whose kind is in `KINDS`.
const FAILING: u64 = 2;
const KINDS: [Completed; 7] = [
    Completed::Send,
    Completed::Write,
    Completed::Read,
    Completed::FetchAdd,
    Completed::CompareSwap,
    Completed::Bind,
    Completed::Invalidate,
];

/// Adds a request that takes the place of one that is to fail, and sends nothing.
pub(super) fn enqueue_failing(request: &SendRequest<'_>, queue: &mut Batch) {
    let kind = KINDS.iter().position(|&kind| kind == (&request.operation).into());
    queue.push_with(|queued| {
        (queued.id, queued.signalled) = (request.id.0, true);
        queued.operation = iwarp::Operation::Local(FAILING + kind.unwrap_or(0) as u64);
    });
}

#[inline]
fn sge(sge: &Sge) -> iwarp::Sge {
    iwarp::Sge { stag: Stag(sge.key.0), address: sge.address, length: sge.length }
}

#[inline(always)]
fn sges(sges: &[Sge]) -> iwarp::Sges {
    match sges {
        // The usual case, built in place.
        [only] => iwarp::Sges::from_buf_and_len([sge(only); 2], 1),
        _ => {
            std::hint::cold_path();
            sges.iter().map(sge).collect()
        }
    }
}

#[inline(always)]
pub(super) fn receive(id: WorkId, list: &[Sge]) -> iwarp::Receive {
    iwarp::Receive { id: id.0, sges: sges(list) }
}

/// Refuses what a NIC would refuse at the post. A bad key shows only in the completion.
#[inline]
pub(super) fn check(request: &SendRequest<'_>, capacity: &Capacity) -> Result<()> {
    let list = match request.payload {
        Payload::Registered(list) => list,
        Payload::Inline(bytes) => {
            require(request.operation.sends_payload(), "only a Send or Write can be inline")?;
            return require(
                bytes.len() <= capacity.inline,
                "more inline data than max_inline_data",
            );
        }
    };
    require(list.len() <= capacity.send_sges, "more gather entries than max_send_sge")?;
    require(
        request.payload.length() <= limits::MESSAGE as usize,
        "the message is longer than 2 GiB",
    )
}

#[inline(always)]
pub(super) fn enqueue(request: &SendRequest<'_>, signalled: bool, queue: &mut Batch) {
    use iwarp::Operation as Wire;
    let remote = |Remote { address, key }| iwarp::Remote { stag: Stag(key.0), address };
    let solicited = request.flags.contains(SendFlags::SOLICITED);
    let operation = match request.operation {
        Operation::Send { invalidate } => {
            Wire::Send { solicited, invalidate: invalidate.map(|key| Stag(key.0)) }
        }
        Operation::SendImmediate(bytes) => {
            Wire::SendImmediate { immediate: u32::from_be_bytes(bytes), solicited }
        }
        Operation::Write { to, immediate: None } => Wire::Write(remote(to)),
        Operation::Write { to, immediate: Some(bytes) } => {
            let immediate = u32::from_be_bytes(bytes);
            Wire::WriteImmediate { remote: remote(to), immediate, solicited }
        }
        Operation::Read { from } => Wire::Read(remote(from)),
        Operation::FetchAdd { at, add } => {
            Wire::Atomic(remote(at), Atomic::FetchAdd { add, mask: 0 })
        }
        Operation::CompareSwap { at, compare, swap } => {
            let (compare_mask, swap_mask) = (u64::MAX, u64::MAX);
            Wire::Atomic(remote(at), Atomic::CompareSwap { compare, compare_mask, swap, swap_mask })
        }
        Operation::Bind(_) => Wire::Local(BIND),
        Operation::Invalidate(_) => Wire::Local(INVALIDATE),
    };
    queue.push_with(|queued| {
        (queued.id, queued.operation) = (request.id.0, operation);
        (queued.signalled, queued.fence) = (signalled, request.flags.contains(SendFlags::FENCE));
        if let Payload::Inline(_) = request.payload {
            queued.payload = iwarp::Payload::inline(&[]);
        }
        match (request.payload, &mut queued.payload) {
            (Payload::Inline(bytes), iwarp::Payload::Inline(room)) => room.extend_from_slice(bytes),
            (Payload::Registered(list), iwarp::Payload::Sges(room)) => {
                list.iter().for_each(|entry| room.push(sge(entry)));
            }
            _ => {}
        }
    });
}

impl From<&Operation> for Completed {
    fn from(operation: &Operation) -> Self {
        match operation {
            Operation::Send { .. } | Operation::SendImmediate(_) => Self::Send,
            Operation::Write { .. } => Self::Write,
            Operation::Read { .. } => Self::Read,
            Operation::FetchAdd { .. } => Self::FetchAdd,
            Operation::CompareSwap { .. } => Self::CompareSwap,
            Operation::Bind(_) => Self::Bind,
            Operation::Invalidate(_) => Self::Invalidate,
        }
    }
}

/// The kind of completion that a request which never reached a stream is flushed with.
pub(super) fn unsent(operation: iwarp::Operation) -> Completed {
    use iwarp::Operation as Wire;
    sent(match operation {
        Wire::Send { .. } | Wire::SendImmediate { .. } => Kind::Send,
        Wire::Write(_) | Wire::WriteImmediate { .. } => Kind::Write,
        Wire::Read(_) => Kind::Read,
        Wire::Atomic(_, Atomic::FetchAdd { .. }) => Kind::FetchAdd,
        Wire::Atomic(_, Atomic::CompareSwap { .. }) => Kind::CompareSwap,
        Wire::Local(token) => Kind::Local(token),
    })
}

pub(super) fn sent(kind: Kind) -> Completed {
    match kind {
        Kind::Send => Completed::Send,
        Kind::Write => Completed::Write,
        Kind::Read => Completed::Read,
        Kind::FetchAdd => Completed::FetchAdd,
        Kind::CompareSwap => Completed::CompareSwap,
        Kind::Local(BIND) => Completed::Bind,
        Kind::Local(INVALIDATE) => Completed::Invalidate,
        Kind::Local(token) => KINDS[(token - FAILING) as usize],
    }
}

pub(super) fn received(arrival: Arrival) -> Completed {
    match arrival {
        Arrival::Send => Completed::Receive { invalidated: None },
        Arrival::SendInvalidate(stag) => Completed::Receive { invalidated: Some(Key(stag.0)) },
        Arrival::SendImmediate(value) => {
            Completed::ReceiveImmediate { immediate: value.to_be_bytes() }
        }
        // Immediate data alone is, to the verbs, that of an empty Write.
        Arrival::WriteImmediate(value) | Arrival::Immediate(value) => {
            Completed::ReceiveWrite { immediate: value.to_be_bytes() }
        }
    }
}
