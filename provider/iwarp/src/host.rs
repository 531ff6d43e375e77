//! What a stream needs from the RNIC around it: memory, receives and completion queues.

use std::fmt;
use std::time::Duration;

use volatile::Volatile;

use crate::work::{Sge, pieces};
use crate::{Arrival, Receive, ReceiveCompletion, SendCompletion, Stag, Status};

/// On whose behalf memory is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// Our own Send or Write.
    Local,
    /// The peer's Read.
    Remote,
}

/// On whose behalf memory is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    /// Our own receive, Read or atomic.
    Local,
    /// The peer's Write.
    Remote,
}

/// Why an access to memory is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// No valid region has this key.
    InvalidStag,
    /// The range leaves the region.
    Bounds,
    /// The region does not grant this kind of access.
    Rights,
    /// The region belongs to another protection domain or stream.
    NotAssociated,
    /// The range wraps around the address space.
    Wrap,
    /// The queue pair serves no request of this kind, whatever the region allows.
    Disabled,
}

/// The RNIC, as one stream sees it.
///
/// Memory is looked up at each access, even while it is lent. An access of no bytes is never made.
pub trait Host {
    /// Exactly `length` bytes of registered memory that cannot change while they are borrowed.
    /// A host whose memory can change provides [`view`](Self::view) instead.
    fn readable(&self, _: Stag, _address: u64, _length: usize, _: Reader) -> Result<&[u8], Fault> {
        Err(Fault::Rights)
    }

    /// Exactly `length` bytes of registered memory. A stream reads memory only through this.
    #[inline]
    fn view(
        &self,
        stag: Stag,
        address: u64,
        length: usize,
        by: Reader,
    ) -> Result<Volatile<'_>, Fault> {
        self.readable(stag, address, length, by).map(Volatile::from)
    }

    /// Whether bytes under this key may be sent from where they lie. They must then stay
    /// [readable](Self::view) until they are acknowledged or [recalled](crate::Outbox::recall).
    fn lend(&self, _stag: Stag) -> bool {
        false
    }

    /// Stores all of `bytes` in registered memory, or none.
    fn place(&mut self, stag: Stag, address: u64, bytes: &[u8], by: Writer) -> Result<(), Fault>;

    /// Replaces the aligned word at `address` by `update` of it for the peer, atomically, and
    /// returns the old value.
    fn atomic(
        &mut self,
        stag: Stag,
        address: u64,
        update: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault>;

    /// Invalidates a key for the peer's Send with Invalidate.
    fn invalidate(&mut self, stag: Stag) -> Result<(), Fault>;

    /// Carries out an [`Operation::Local`](crate::Operation::Local). An error ends the stream.
    fn execute(&mut self, token: u64) -> Result<(), Status>;

    /// Takes the next posted receive. `None` stalls the stream.
    fn next_receive(&mut self) -> Option<Receive>;

    /// Called once for each receive that was taken.
    fn complete_receive(&mut self, completion: ReceiveCompletion);

    /// Takes back a receive that the stream's end left half filled. By default it is flushed.
    fn abandon_receive(&mut self, receive: Receive) {
        self.complete_receive(failed_receive(&receive, Status::Flushed));
    }

    /// How often a Send may be retried for want of the peer's receive, up to 6. `None` is for ever.
    /// Only an [extended](crate::Stream::is_extended) stream asks.
    #[inline]
    fn rnr_retries(&self) -> Option<u8> {
        None
    }

    /// How long each such retry of the peer's waits for a receive here.
    fn rnr_timer(&self) -> Duration {
        Duration::ZERO
    }

    /// Called once for each request, signalled or not, in posting order.
    fn complete_send(&mut self, completion: SendCompletion);

    /// Whether a Send that has found no receive may wait for one. If not, the stream fails, as
    /// RFC 5041 §7.2 has it.
    fn may_stall(&self) -> bool {
        true
    }

    /// Whether a responder that was promised no RTR may send although the initiator has not, once
    /// its grace period is over. If not, the stream fails.
    fn may_speak_first(&self) -> bool {
        true
    }

    /// Whether this can be the local buffer of a Read. The stream itself needs only to write to it.
    fn may_read_into(&self, _sink: &[Sge]) -> bool {
        true
    }

    /// Hears why a request or a receive is about to fail, where its status leaves that out.
    fn explain(&self, _why: fmt::Arguments<'_>) {}
}

pub(crate) fn failed_receive(receive: &Receive, status: Status) -> ReceiveCompletion {
    ReceiveCompletion {
        id: receive.id,
        arrival: Arrival::Send,
        length: 0,
        solicited: false,
        status,
    }
}

/// Places `bytes` at `offset` in a local buffer that is long enough.
#[inline(always)]
pub(crate) fn scatter(
    host: &mut impl Host,
    sges: &[Sge],
    offset: u32,
    bytes: &[u8],
) -> Result<(), Fault> {
    match sges {
        [first, ..] if offset == 0 && (1..=first.length as usize).contains(&bytes.len()) => {
            host.place(first.stag, first.address, bytes, Writer::Local)
        }
        _ => scatter_pieces(host, sges, offset, bytes),
    }
}

#[inline(never)]
fn scatter_pieces(
    host: &mut impl Host,
    sges: &[Sge],
    offset: u32,
    mut bytes: &[u8],
) -> Result<(), Fault> {
    pieces(sges, offset, bytes.len() as u32).try_for_each(|piece| {
        let part = bytes.split_off(..piece.length as usize).ok_or(Fault::Bounds)?;
        host.place(piece.stag, piece.address, part, Writer::Local)
    })
}

/// The bytes of `piece`.
#[inline(always)]
pub(crate) fn read(host: &impl Host, piece: Sge, by: Reader) -> Result<Volatile<'_>, Fault> {
    if piece.length == 0 {
        return Ok(Volatile::default());
    }
    check_wrap(piece.address, piece.length)?;
    let length = piece.length as usize;
    host.view(piece.stag, piece.address, length, by)?.get(0..length).ok_or(Fault::Bounds)
}

pub(crate) fn check_wrap(address: u64, length: u32) -> Result<(), Fault> {
    address.checked_add(length.into()).map(drop).ok_or(Fault::Wrap)
}
