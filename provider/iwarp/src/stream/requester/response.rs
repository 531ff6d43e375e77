//! Matches Read and atomic responses to our requests, and places them.

use super::{Progress, Requester};
use crate::ddp::Msn;
use crate::host::scatter;
use crate::rdmap::AtomicResponse;
use crate::stream::inbound::Untagged;
use crate::{Cause, Host, Kind, Offset, Remote, Stag, Status};

/// The sink that Read number `msn` names. It is no key to any region: the response goes through
/// the request's own scatter list, so the peer gains no access by it.
pub(super) fn sink(msn: Msn) -> Remote {
    Remote { stag: Stag(msn.0 | 1 << 31), address: 0 }
}

/// A Read or atomic whose response is not complete.
#[derive(Clone, Copy, Debug)]
pub(super) struct Awaited {
    msn: Msn,
    /// How many requests were posted before it, or `None` for one of the stream's own.
    serial: Option<u64>,
    /// Its response confirms so many requests, which end at this offset.
    confirms: (u64, Offset),
    placed: u32,
}

impl Awaited {
    pub(super) fn new(msn: Msn, serial: Option<u64>, confirms: (u64, Offset)) -> Self {
        Self { msn, serial, confirms, placed: 0 }
    }
}

impl Requester {
    #[inline]
    pub(in crate::stream) fn read_response(
        &mut self,
        target: Remote,
        payload: &[u8],
        last: bool,
        host: &mut impl Host,
    ) -> Result<(), Cause> {
        let (awaited, kind, length) = self.oldest()?;
        let expected = sink(awaited.msn).after(awaited.placed);
        let (part, left) = (payload.len() as u32, length - awaited.placed);
        // An empty segment's key and offset mean nothing (RFC 5041 §5.2).
        if kind != Kind::Read {
            Err(self.mismatch(Cause::UNEXPECTED_OPCODE))
        } else if part > 0 && target.stag != expected.stag {
            Err(self.mismatch(Cause::SINK_STAG))
        } else if (part > 0 && target != expected) || part > left || (last && part < left) {
            Err(self.mismatch(Cause::SINK_BOUNDS))
        } else {
            self.place(payload, last, host)
        }
    }

    pub(in crate::stream) fn atomic_response(
        &mut self,
        segment: Untagged,
        host: &mut impl Host,
    ) -> Result<(), Cause> {
        let (awaited, kind, _) = self.oldest()?;
        match segment.message(self.response_msn.advance()).and_then(AtomicResponse::parse) {
            _ if kind == Kind::Read => Err(self.mismatch(Cause::UNEXPECTED_OPCODE)),
            Err(cause) => Err(self.mismatch(cause)),
            Ok(response) if response.id != awaited.msn.0 => Err(self.mismatch(Cause::MALFORMED)),
            Ok(response) => self.place(&response.original.to_ne_bytes(), true, host),
        }
    }

    /// The request that the next response is for, with its kind and length.
    fn oldest(&self) -> Result<(Awaited, Kind, u32), Cause> {
        let awaited = *self.awaited.front().ok_or(Cause::UNEXPECTED_OPCODE)?;
        let entry = self.oldest_index().map(|index| &self.entries[index]);
        let asked = entry.map(|entry| (entry.request.operation.kind(), entry.length));
        let (kind, length) = asked.unwrap_or((Kind::Read, 0));
        Ok((awaited, kind, length))
    }

    fn oldest_index(&self) -> Option<usize> {
        Some((self.awaited.front()?.serial? - self.completed) as usize)
    }

    fn place(&mut self, bytes: &[u8], last: bool, host: &mut impl Host) -> Result<(), Cause> {
        if let Some(index) = self.oldest_index() {
            let (sges, awaited) =
                (self.entries[index].request.payload.sges(), &mut self.awaited[0]);
            if scatter(host, sges, awaited.placed, bytes).is_err() {
                self.settle(Status::LocalProtection);
                return Err(Cause::LOCAL);
            }
            awaited.placed += bytes.len() as u32;
        }
        if last {
            self.settle(Status::Success);
        }
        Ok(())
    }

    #[cold]
    fn mismatch(&mut self, cause: Cause) -> Cause {
        self.settle(Status::BadResponse);
        cause
    }

    /// Ends the wait of the oldest request.
    fn settle(&mut self, status: Status) {
        match (self.oldest_index(), status) {
            (Some(index), Status::Success) => self.entries[index].progress = Progress::Done(status),
            (Some(index), _) => self.fail_after_arrival(index, status),
            (None, _) => {}
        }
        if let Some(Awaited { confirms, .. }) = self.awaited.pop_front()
            && status == Status::Success
        {
            self.confirm(confirms);
        }
    }

    fn confirm(&mut self, (requests, end): (u64, Offset)) {
        if self.confirms_all {
            self.acknowledged(end);
            self.placed = self.placed.max(end);
        }
        let count = requests.saturating_sub(self.completed);
        for entry in self.entries.iter_mut().take(count as usize) {
            if matches!(entry.progress, Progress::Unconfirmed(_)) {
                entry.progress = Progress::Done(Status::Success);
            }
        }
    }
}
