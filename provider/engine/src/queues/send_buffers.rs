//! Notices a program that changes the buffer of a Send before it can know that the Send is done.
//!
//! We copy a payload early, so the change does no harm here, but a NIC may read it later. The
//! program knows once it polls that Send's completion or a later one, or hears from the peer, who
//! may be answering. The buffer's checksum is compared at whichever comes first.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hasher};

use iwarp::Reader;
use smallvec::SmallVec;

use super::work::{Operation, Payload, SendRequest, Sge, WorkId};
use crate::limits;
use crate::logger::say_strictly;
use crate::memory::{Accessor, Regions};
use crate::sync::Mutex;

pub(crate) struct SendBuffers {
    by: Accessor,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    watched: VecDeque<Watch>,
    /// The signalled requests that have been posted, and those whose completions have been polled.
    posted: u64,
    polled: u64,
    /// A program that does it once does it all the time.
    has_reported: bool,
}

struct Watch {
    id: WorkId,
    sges: SmallVec<[Sge; 2]>,
    /// How many signalled requests came before it. The completion of the next one covers it.
    after: u64,
    /// It is missing until the post is over.
    sum: Option<Checksum>,
}

/// It is `None` for memory that is not registered.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Checksum(Option<u64>);

impl SendBuffers {
    pub(super) fn new(by: Accessor) -> Self {
        Self { by, state: Mutex::default() }
    }

    /// Notes a request as it is queued. [`sum_new`](Self::sum_new) must follow.
    #[cold]
    pub(crate) fn posted(&self, request: &SendRequest<'_>, signalled: bool) {
        let mut state = self.state.lock();
        if let (Operation::Send { .. } | Operation::SendImmediate(_), Payload::Registered(sges)) =
            (request.operation, request.payload)
        {
            // We let a program go on without ever asking for a completion.
            if state.watched.len() == limits::QUEUE_DEPTH {
                state.watched.pop_front();
            }
            let after = state.posted;
            state.watched.push_back(Watch { id: request.id, sges: sges.into(), after, sum: None });
        }
        state.posted += u64::from(signalled);
    }

    /// It is a step of its own because the key table's lock comes before the send queue's.
    #[cold]
    pub(crate) fn sum_new(&self, regions: &Regions) {
        let mut state = self.state.lock();
        for watch in state.watched.iter_mut().rev().take_while(|watch| watch.sum.is_none()) {
            watch.sum = Some(self.sum(regions, &watch.sges));
        }
    }

    /// The program is about to get the completion of a request.
    #[cold]
    pub(crate) fn polled(&self, regions: &Regions) {
        let mut state = self.state.lock();
        state.polled += 1;
        let polled = state.polled;
        self.release(&mut state, regions, polled);
    }

    /// Something of the peer's is about to reach the program.
    #[cold]
    pub(super) fn heard_from_peer(&self, regions: &Regions) {
        self.release(&mut self.state.lock(), regions, u64::MAX);
    }

    /// The queue pair has failed or been reset, which gives the program its buffers back.
    pub(super) fn clear(&self) {
        let mut state = self.state.lock();
        *state = State { has_reported: state.has_reported, ..State::default() };
    }

    /// Checks and forgets the Sends that the first `completions` cover.
    fn release(&self, state: &mut State, regions: &Regions, completions: u64) {
        while let Some(watch) = state.watched.pop_front_if(|watch| watch.after < completions) {
            if let (Some(Checksum(Some(then))), false) = (watch.sum, state.has_reported)
                && self.sum(regions, &watch.sges).0.is_some_and(|now| now != then)
            {
                state.has_reported = true;
                let buffer: String = watch.sges.iter().map(|sge| format!(" {sge}")).collect();
                say_strictly(format_args!(
                    "qp {}: the buffer of the Send wr_id={:#x}{buffer} was changed before the Send \
                     completed: poll its completion first, or send it inline",
                    self.by.qp, watch.id.0
                ));
            }
        }
    }

    fn sum(&self, regions: &Regions, sges: &[Sge]) -> Checksum {
        let (mut hasher, mut room) = (DefaultHasher::new(), [0; 1024]);
        let summed = sges.iter().filter(|sge| sge.length > 0).try_for_each(|sge| {
            let bytes = regions
                .read(self.by, sge.key, sge.address, sge.length as usize, Reader::Local)
                .ok()?;
            (0..bytes.len()).step_by(room.len()).try_for_each(|start| {
                let piece = bytes.get(start..bytes.len().min(start + room.len()))?;
                piece.copy_to(&mut room).map(|()| hasher.write(&room[..piece.len()]))
            })
        });
        Checksum(summed.map(|()| hasher.finish()))
    }
}
