//! One end's requests, and the memory for them at both ends. It checks each completion, and the
//! bytes behind it, against what was asked for.

use std::ops::Range;

use super::arena::Arena;
use super::workload::{Request, Verb};
use crate::{
    Completed, Completion, Key, Operation, Payload, Remote, SendFlags, SendRequest, Sge, Status,
    WorkId,
};

/// Zeros between two buffers, which nothing may touch.
const GAP: usize = 16;
/// Where all atomics work, in the peer's memory.
const WORD: Range<usize> = 0..8;
/// What a buffer is filled with once it is the program's again.
const POISON: u8 = 0xdb;

pub(super) struct Ledger {
    pub(super) requests: Vec<Request>,
    /// Each request's buffer, which has the same place in both arenas.
    buffers: Vec<Range<usize>>,
    pub(super) local: Arena,
    pub(super) remote: Arena,
    pub(super) local_key: Key,
    pub(super) remote_key: Key,
    /// For each request, the peer's window that it invalidates.
    pub(super) windows: Vec<Option<Key>>,
    /// For each request, the atomics' word just before it takes effect.
    words: Vec<u64>,
    /// The requests that take a receive at the peer.
    pub(super) receivers: Vec<usize>,
    pub(super) posted: usize,
    pub(super) completions: Vec<Status>,
    pub(super) receives_posted: usize,
    pub(super) receive_completions: Vec<Status>,
    /// The Writes before this request have been seen in the peer's memory.
    seen: usize,
}

/// Nothing succeeds behind a failure.
fn successes(statuses: &[Status]) -> usize {
    statuses.partition_point(|&status| status == Status::Success)
}

fn is_all(bytes: &[u8], value: u8) -> bool {
    bytes.chunks(1024).all(|chunk| chunk == &[value; 1024][..chunk.len()])
}

impl Ledger {
    pub(super) fn new(requests: Vec<Request>) -> Self {
        let (mut end, mut word) = (WORD.end + GAP, 0);
        let (mut buffers, mut words) = (Vec::new(), Vec::new());
        for request in &requests {
            buffers.push(end..end + request.length);
            end += request.length + GAP;
            words.push(word);
            word = match request.verb {
                Verb::FetchAdd(add) => word + add,
                Verb::CompareSwap { compare, swap } if word == compare => swap,
                _ => word,
            };
        }
        words.push(word);
        let (mut local, mut remote) = (Arena::new(end), Arena::new(end));
        for (request, buffer) in requests.iter().zip(&buffers) {
            match request.verb {
                Verb::Read => remote.get_mut(buffer.clone()).copy_from_slice(request.bytes()),
                _ if request.is_answered() || request.inline => {}
                _ => local.get_mut(buffer.clone()).copy_from_slice(request.bytes()),
            }
        }
        Self {
            receivers: (0..requests.len()).filter(|&at| requests[at].takes_a_receive()).collect(),
            windows: vec![None; requests.len()],
            requests,
            buffers,
            local,
            remote,
            local_key: Key(0),
            remote_key: Key(0),
            words,
            posted: 0,
            completions: Vec::new(),
            receives_posted: 0,
            receive_completions: Vec::new(),
            seen: 0,
        }
    }

    fn sges(&self, index: usize, key: Key) -> [Sge; 2] {
        let Range { start, end } = self.buffers[index];
        let split = start + self.requests[index].split;
        [start..split, split..end].map(|it| Sge {
            address: it.start as u64,
            length: it.len() as u32,
            key,
        })
    }

    /// Has `post` post the next request.
    pub(super) fn post_next(&mut self, post: impl FnOnce(&SendRequest<'_>)) {
        let (index, request) = (self.posted, &self.requests[self.posted]);
        let key = Key(self.remote_key.0 ^ u32::from(request.refused));
        let place = Remote { address: self.buffers[index].start as u64, key };
        let at = Remote { address: WORD.start as u64, key };
        let operation = match request.verb {
            Verb::Send { .. } => Operation::Send { invalidate: self.windows[index] },
            Verb::Write { immediate } => Operation::Write { to: place, immediate },
            Verb::Read => Operation::Read { from: place },
            Verb::FetchAdd(add) => Operation::FetchAdd { at, add },
            Verb::CompareSwap { compare, swap } => Operation::CompareSwap { at, compare, swap },
        };
        let mut flags = SendFlags::empty();
        flags.set(SendFlags::SIGNALED, request.signalled);
        flags.set(SendFlags::SOLICITED, request.solicited);
        flags.set(SendFlags::FENCE, request.fence);
        let sges = self.sges(index, self.local_key);
        let payload = if request.inline {
            Payload::Inline(request.bytes())
        } else {
            Payload::Registered(&sges)
        };
        post(&SendRequest { id: WorkId(index as u64), operation, payload, flags });
        self.posted += 1;
    }

    /// The peer's next receive.
    pub(super) fn next_receive(&mut self) -> (WorkId, [Sge; 2]) {
        let index = self.receivers[self.receives_posted];
        self.receives_posted += 1;
        (WorkId(index as u64), self.sges(index, self.remote_key))
    }

    /// The bytes of a volatile Read's source that keep changing.
    fn restless_bytes(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let Request { length, volatile, .. } = self.requests[index];
        [0, length / 2, length.saturating_sub(1)].into_iter().filter(move |_| volatile)
    }

    /// The peer's program changes the sources of the Reads that are under way.
    pub(super) fn scribble(&mut self) {
        for index in self.completions.len()..self.posted {
            for at in self.restless_bytes(index) {
                let byte = &mut self.remote.get_mut(self.buffers[index].clone())[at];
                *byte = byte.wrapping_add(1);
            }
        }
    }

    fn is_placed(&self, index: usize) -> bool {
        let (request, buffer) = (&self.requests[index], self.buffers[index].clone());
        request.is_answered() || self.remote.get(buffer) == request.bytes()
    }

    /// The peer has acted on a request, so those before it must have had their effect.
    fn assert_in_order(&mut self, index: usize) {
        assert!(index < self.posted, "request {index} arrived and was never posted");
        for earlier in self.seen..=index {
            assert!(
                !self.requests[earlier].refused,
                "{index} took effect, and {earlier} is refused"
            );
            assert!(
                self.is_placed(earlier),
                "request {index} overtook {earlier}, or that is wrong"
            );
        }
        self.seen = self.seen.max(index + 1);
        if self.requests[index].fence {
            let reads =
                (self.completions.len()..index).filter(|&at| self.requests[at].is_answered());
            reads.for_each(|read| assert!(self.has_answer(read), "{index} ignored its fence"));
        }
    }

    fn has_answer(&self, index: usize) -> bool {
        let (request, sink) = (&self.requests[index], self.local.get(self.buffers[index].clone()));
        if request.verb != Verb::Read {
            return sink == self.words[index].to_ne_bytes();
        }
        let mut sink = sink.to_vec();
        self.restless_bytes(index).for_each(|at| sink[at] = request.bytes()[at]);
        sink == request.bytes()
    }

    pub(super) fn complete_receive(&mut self, completion: &Completion) {
        let index = self.receivers[self.receive_completions.len()];
        assert_eq!(completion.id.0, index as u64, "a receive completed twice or out of order");
        self.receive_completions.push(completion.status);
        if completion.status == Status::Flushed {
            return;
        }
        let request = &self.requests[index];
        let kind = match request.verb {
            Verb::Write { immediate: Some(immediate) } => Completed::ReceiveWrite { immediate },
            _ => Completed::Receive { invalidated: self.windows[index] },
        };
        let (length, status) = (request.length as u32, Status::Success);
        assert_eq!(*completion, Completion { kind, length, status, ..*completion });
        self.assert_in_order(index);
    }

    pub(super) fn complete_send(&mut self, completion: &Completion) {
        let index = completion.id.0 as usize;
        let open = self.completions.len()..self.posted;
        assert!(open.contains(&index), "request {index} completed twice or out of order");
        self.complete_silently(index);
        let signalled = self.requests[index].signalled;
        assert!(signalled || completion.status != Status::Success, "{index} is not signalled");
        self.complete_next(completion.status);
    }

    /// The requests before `end` that have had no completion must have succeeded unsignalled.
    pub(super) fn complete_silently(&mut self, end: usize) {
        for index in self.completions.len()..end {
            assert!(!self.requests[index].signalled, "request {index} never completed");
            self.complete_next(Status::Success);
        }
    }

    fn complete_next(&mut self, status: Status) {
        let index = self.completions.len();
        match status {
            Status::Success => {
                let behind = self.completions.last().is_some_and(|&it| it != Status::Success);
                assert!(!behind, "request {index} succeeded behind a failure");
                if self.requests[index].is_answered() {
                    assert!(self.has_answer(index), "request {index} has the wrong answer");
                    self.assert_in_order(index);
                }
            }
            Status::Flushed => {}
            _ => assert!(
                self.requests[index].refused && status == Status::RemoteAccess,
                "{status:?}"
            ),
        }
        self.completions.push(status);
        // The engine must neither send this, nor overwrite it.
        self.local.get_mut(self.buffers[index].clone()).fill(POISON);
    }

    /// Whether the requests that have succeeded have placed their bytes and filled their receives.
    pub(super) fn successes_took_effect(&self) -> bool {
        let succeeded = successes(&self.completions);
        let receives = self.receivers.partition_point(|&index| index < succeeded);
        successes(&self.receive_completions) >= receives
            && (self.seen..succeeded).all(|index| self.is_placed(index))
    }

    pub(super) fn is_fulfilled(&self) -> bool {
        successes(&self.completions) == self.requests.len() && self.successes_took_effect()
    }

    /// Checks all of both arenas, once the engines have stopped.
    pub(super) fn audit(&self) {
        assert_eq!(self.completions.len(), self.posted, "a request never completed");
        assert_eq!(self.receive_completions.len(), self.receives_posted, "nor did a receive");
        let refused = self.requests.iter().position(|request| request.refused);
        let limit = refused.unwrap_or(self.posted).min(self.posted);
        let word = u64::from_ne_bytes(self.remote.get(WORD).try_into().unwrap());
        let possible =
            if self.is_fulfilled() { &self.words[limit..] } else { &self.words[..=limit] };
        assert!(possible.contains(&word), "an atomic was carried out wrongly, or twice");
        for (index, (request, buffer)) in self.requests.iter().zip(&self.buffers).enumerate() {
            let gap = buffer.end..buffer.end + GAP;
            let intact = [&self.local, &self.remote].map(|it| is_all(it.get(gap.clone()), 0));
            assert_eq!(intact, [true; 2], "request {index} ran over its buffer");
            let poisoned = is_all(self.local.get(buffer.clone()), POISON);
            assert!(poisoned || index >= self.posted, "the buffer of {index} was written too late");
            if request.is_answered() || index < limit && self.is_placed(index) {
                continue;
            }
            let sink = self.remote.get(buffer.clone());
            let right = sink.iter().zip(request.bytes()).take_while(|(a, b)| a == b).count();
            let rest = &sink[if index < limit { right } else { 0 }..];
            assert!(is_all(rest, 0), "request {index} placed a wrong byte, or should not have run");
        }
    }
}
