//! Stands in for both ends' memory and queues, and checks each access and completion against what
//! was asked for.

use std::cell::{Cell, RefCell};

use iwarp::{
    Arrival, Atomic, Fault, Host, Operation, Reader, Receive, ReceiveCompletion, SendCompletion,
    Stag, Status, Writer,
};

use super::workload::{Key, Request, noise};

/// What has become of one end's requests, at both ends.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) requests: Vec<Request>,
    /// For each request, the bytes that are in their sink.
    placed: Vec<usize>,
    /// For each Read or atomic, what the peer's memory held when the peer looked.
    answers: RefCell<Vec<Vec<u8>>>,
    /// Counts looks at changing memory, so that no two see the same.
    looks: Cell<u16>,
    /// The word at the peer that all atomics work on.
    word: u64,
    /// The requests that take a receive at the peer.
    pub(super) receivers: Vec<usize>,
    pub(super) posted: usize,
    pub(super) completions: Vec<Status>,
    pub(super) receives_posted: usize,
    pub(super) receives_taken: usize,
    pub(super) receive_completions: Vec<Status>,
}

/// Nothing succeeds behind a failure.
fn successes(statuses: &[Status]) -> usize {
    statuses.partition_point(|&status| status == Status::Success)
}

impl Ledger {
    pub(super) fn new(requests: Vec<Request>) -> Self {
        let count = requests.len();
        let receivers = (0..count).filter(|&index| requests[index].takes_a_receive()).collect();
        let answers = RefCell::new(vec![Vec::new(); count]);
        Self { requests, placed: vec![0; count], answers, receivers, ..Self::default() }
    }

    /// Whether the requests that have succeeded have placed their bytes and filled their receives.
    pub(super) fn successes_took_effect(&self) -> bool {
        let receives =
            self.receivers.partition_point(|&index| index < successes(&self.completions));
        successes(&self.receive_completions) >= receives
            && (0..successes(&self.completions)).all(|index| self.is_placed(index))
    }

    pub(super) fn is_fulfilled(&self) -> bool {
        successes(&self.completions) == self.requests.len() && self.successes_took_effect()
    }

    fn is_placed(&self, index: usize) -> bool {
        self.placed[index] == self.requests[index].length
    }

    /// The peer is about to act on a request, so those before it must have had their effect.
    fn admit(&self, index: usize) -> Result<(), Fault> {
        assert!(index < self.posted, "request {index} arrived and was never posted");
        let request = &self.requests[index];
        for (earlier, before) in self.requests[..index].iter().enumerate() {
            assert!(!before.refused, "request {index} took effect after {earlier} was refused");
            let may_be_open = before.is_answered() && !request.fence;
            assert!(may_be_open || self.is_placed(earlier), "request {index} overtook {earlier}");
        }
        if request.refused { Err(Fault::InvalidStag) } else { Ok(()) }
    }

    fn place(&mut self, index: usize, address: u64, bytes: &[u8]) {
        let request = &self.requests[index];
        let start = self.placed[index];
        assert_eq!(address, start as u64, "request {index} skipped or repeated bytes");
        let answer = &self.answers.get_mut()[index];
        let expected = if request.is_answered() { answer } else { request.bytes() };
        let right = expected.get(start..start + bytes.len()) == Some(bytes);
        assert!(right, "request {index} placed a wrong byte, at or after {start}");
        self.placed[index] += bytes.len();
    }

    fn assert_open(&self, index: usize) {
        let open = self.completions.len()..self.posted;
        assert!(open.contains(&index), "the buffer of request {index} is no longer ours");
    }
}

/// The two ledgers, as one end's stream sees them.
pub(super) struct Rnic<'a> {
    pub(super) ours: &'a mut Ledger,
    pub(super) theirs: &'a mut Ledger,
}

impl Host for Rnic<'_> {
    fn readable(&self, stag: Stag, at: u64, length: usize, by: Reader) -> Result<&[u8], Fault> {
        let range = at as usize..at as usize + length;
        match (Key::of(stag), by) {
            (Key::Local(index), Reader::Local) => {
                self.ours.assert_open(index);
                Ok(&self.ours.requests[index].bytes()[range])
            }
            (Key::Remote(index), Reader::Remote) => {
                let Ledger { requests, answers, looks, .. } = &*self.theirs;
                let request = &requests[index];
                // A Read is looked at on arrival and again later, when more may have come.
                if answers.borrow()[index].is_empty() {
                    self.theirs.admit(index)?;
                }
                looks.set(looks.get().wrapping_add(1));
                let content = if request.volatile { looks.get() } else { request.content };
                let bytes = &noise(content, request.length)[range.clone()];
                let answer = &mut answers.borrow_mut()[index];
                answer.resize(request.length, 0);
                answer[range].copy_from_slice(bytes);
                Ok(bytes)
            }
            access => panic!("{access:?} was not granted"),
        }
    }

    /// Memory that changes is copied, so that there is one right answer to compare with.
    fn lend(&self, stag: Stag) -> bool {
        match Key::of(stag) {
            Key::Local(_) => true,
            Key::Remote(index) => !self.theirs.requests[index].volatile,
        }
    }

    fn place(&mut self, stag: Stag, at: u64, bytes: &[u8], by: Writer) -> Result<(), Fault> {
        match Key::of(stag) {
            Key::Local(index) => {
                assert!(by == Writer::Local && self.ours.requests[index].is_answered());
                self.ours.assert_open(index);
                self.ours.place(index, at, bytes);
            }
            Key::Remote(index) => {
                let is_send =
                    matches!(self.theirs.requests[index].operation, Operation::Send { .. });
                assert_eq!(by == Writer::Local, is_send, "request {index} used the wrong rights");
                if at == 0 {
                    self.theirs.admit(index)?;
                }
                self.theirs.place(index, at, bytes);
            }
        }
        Ok(())
    }

    fn atomic(&mut self, stag: Stag, _: u64, update: impl Fn(u64) -> u64) -> Result<u64, Fault> {
        let Key::Remote(index) = Key::of(stag) else { panic!("an atomic on {stag:?}") };
        let ledger = &mut *self.theirs;
        ledger.admit(index)?;
        let old = ledger.word;
        ledger.word =
            match ledger.requests[index].operation {
                Operation::Atomic(_, Atomic::FetchAdd { add, .. }) => old + add,
                Operation::Atomic(_, Atomic::CompareSwap { compare, swap, .. }) => {
                    if old == compare { swap } else { old }
                }
                other => panic!("{other:?} arrived as an atomic"),
            };
        assert_eq!(update(old), ledger.word, "atomic {index} has the wrong operands");
        let answer = &mut ledger.answers.get_mut()[index];
        assert!(answer.is_empty(), "atomic {index} was carried out twice");
        answer.extend(old.to_ne_bytes());
        Ok(old)
    }

    fn invalidate(&mut self, stag: Stag) -> Result<(), Fault> {
        let index = self.theirs.receivers[self.theirs.receive_completions.len()];
        assert_eq!(Key::of(stag), Key::Remote(index));
        Ok(())
    }

    fn execute(&mut self, token: u64) -> Result<(), Status> {
        panic!("local request {token} was never posted")
    }

    fn next_receive(&mut self) -> Option<Receive> {
        let ledger = &mut *self.theirs;
        let index = *ledger.receivers[..ledger.receives_posted].get(ledger.receives_taken)?;
        ledger.receives_taken += 1;
        Some(Receive { id: index as u64, sges: ledger.requests[index].buffer(Key::Remote(index)) })
    }

    fn complete_receive(&mut self, completion: ReceiveCompletion) {
        let ledger = &mut *self.theirs;
        let index = ledger.receivers[ledger.receive_completions.len()];
        assert_eq!(completion.id, index as u64, "a receive completed twice or out of order");
        ledger.receive_completions.push(completion.status);
        if completion.status == Status::Flushed {
            return;
        }
        let request = &ledger.requests[index];
        let (arrival, solicited) = match request.operation {
            Operation::Send { solicited, invalidate } => {
                (invalidate.map_or(Arrival::Send, Arrival::SendInvalidate), solicited)
            }
            Operation::WriteImmediate { immediate, solicited, .. } => {
                (Arrival::WriteImmediate(immediate), solicited)
            }
            other => panic!("{other:?} took a receive"),
        };
        let (id, length, status) = (completion.id, request.length as u32, Status::Success);
        assert_eq!(completion, ReceiveCompletion { id, arrival, length, solicited, status });
        assert!(ledger.admit(index).is_ok() && ledger.is_placed(index), "receive {index} is short");
    }

    fn complete_send(&mut self, completion: SendCompletion) {
        let ledger = &mut *self.ours;
        let index = ledger.completions.len();
        assert_eq!(completion.id, index as u64, "a request completed twice or out of order");
        let request = &ledger.requests[index];
        assert_eq!(completion.signalled, request.signalled);
        match completion.status {
            Status::Success => {
                let behind = ledger.completions.last().is_some_and(|&it| it != Status::Success);
                assert!(!behind, "request {index} succeeded behind a failure");
                assert!(!request.is_answered() || ledger.is_placed(index), "{index} is short");
            }
            Status::Flushed => {}
            status => assert!(request.refused && status == Status::RemoteAccess, "{completion:?}"),
        }
        ledger.completions.push(completion.status);
    }
}
