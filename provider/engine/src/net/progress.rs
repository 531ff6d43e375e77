//! One round of progress: read the frames that wait, then send what was left for later.

use std::cell::Cell;
use std::sync::Arc;

use clock::Instant;
use neigh::IfIndex;
use tcp_offload::port::Receiver;
use tcp_offload::{Packet, Segment, parse};

use super::directory::Found;
use super::{Link, Network};

/// Frames read in a round, so that a caller gets its completions while more keep coming.
const FRAMES: usize = 32;
/// Deferred links served in a round, so that the ring does not overflow meanwhile.
const TURNS: usize = 16;
/// Bytes of one connection that are read before they are acknowledged.
const RUN: usize = 128 << 10;

/// Polls in a row that find nothing, some tens of microseconds' worth, before a caller yields.
const PATIENCE: u32 = 1024;
/// Such polls before it looks for a timer to serve.
const LEISURE: u32 = 64;

thread_local! {
    static IDLE_POLLS: Cell<u32> = const { Cell::new(0) };
}

/// What a round of progress left undone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Remaining {
    Nothing,
    /// Only ACKs that wait for an answer to ride on.
    Acks,
    Work,
}

/// The receive ring, and where its last segment went.
pub(super) struct Inlet {
    ring: Receiver,
    run: Run,
}

/// Segments in a row for one link, which get one answer.
#[derive(Default)]
struct Run {
    last: Option<Found>,
    /// The payload since the last answer, if there has been a segment.
    unanswered: Option<usize>,
}

impl Inlet {
    pub(super) fn new(ring: Receiver) -> Self {
        Self { ring, run: Run::default() }
    }
}

impl Run {
    #[inline]
    fn answer(&mut self, now: Instant) {
        if let (Some(_), Some(last)) = (self.unanswered.take(), &self.last) {
            last.link.answer(now);
        }
    }
}

impl Network {
    #[inline]
    pub(crate) fn caller_polls(&'static self) {
        let _visit = self.handover.visit();
        self.handover.caller_polled();
        // Frames last, so that nothing stands between a completion and the caller.
        let busy = (self.serve_deferred() != Remaining::Nothing) | self.try_read_frames();
        let idle = if busy { 0 } else { IDLE_POLLS.get() + 1 };
        IDLE_POLLS.set(idle % PATIENCE);
        if idle % LEISURE == LEISURE - 1 {
            self.serve_timer(Instant::now());
        } else if idle == PATIENCE {
            // With more pollers than cores, the one that we wait for may be waiting for this core.
            std::thread::yield_now();
        }
    }

    /// For a caller that is not polling, and so leaves the background thread on watch.
    pub(crate) fn read_waiting_frames(&'static self) {
        self.progress();
    }

    pub(crate) fn caller_will_sleep(&self) {
        self.handover.caller_will_sleep();
    }

    pub(super) fn defer(&self, link: Arc<Link>) {
        self.deferred.push(link);
        self.handover.work_deferred();
    }

    /// Never waits for another thread that is reading frames.
    pub(super) fn progress(&'static self) -> Remaining {
        self.try_read_frames();
        self.serve_deferred()
    }

    #[inline]
    fn try_read_frames(&'static self) -> bool {
        self.inlet.try_lock().is_some_and(|mut inlet| {
            let any = inlet.ring.has_frame();
            if any {
                self.read_frames(&mut inlet);
            }
            any
        })
    }

    /// For a thread that would otherwise spin on a socket that another is emptying.
    pub(super) fn progress_in_turn(&'static self) -> Remaining {
        self.read_frames(&mut self.inlet.lock());
        self.serve_deferred()
    }

    fn read_frames(&'static self, Inlet { ring, run }: &mut Inlet) {
        let mut now = Instant::now();
        for _ in 0..FRAMES {
            let Some(frame) = ring.next_frame() else { break };
            match parse(frame.bytes(), frame.checksum()) {
                Ok(Packet::Tcp(ref segment)) => {
                    self.deliver(segment, frame.interface(), run, &mut now)
                }
                Ok(Packet::Icmp(notice)) => {
                    self.links
                        .find(&notice.tuple)
                        .inspect(|to| to.link.handle_notice(&notice, now));
                }
                Err(error) => log::trace!("dropped a frame: {error}"),
            }
        }
        run.answer(now);
    }

    #[inline]
    fn deliver(
        &'static self,
        segment: &Segment,
        interface: IfIndex,
        run: &mut Run,
        now: &mut Instant,
    ) {
        let known = |last: &Found| self.links.still_gives(last, &segment.tuple);
        let same = !segment.is_syn() && run.last.as_ref().is_some_and(known);
        if run.unanswered.is_some_and(|bytes| !same || bytes >= RUN) {
            *now = Instant::now();
            run.answer(*now);
        }
        if !same {
            let found = self.links.find(&segment.tuple);
            run.last = found.filter(|old| !(segment.is_syn() && old.link.gives_way(Some(segment))));
        }
        match &run.last {
            Some(last) => {
                *run.unanswered.get_or_insert(0) += segment.payload.len();
                last.link.handle_segment(segment, *now);
            }
            None => self.handle_stray(segment, interface, *now),
        }
    }

    #[inline]
    fn serve_deferred(&'static self) -> Remaining {
        if self.deferred.is_empty() {
            return Remaining::Nothing;
        }
        let waiting = self.deferred.len();
        let mut more = waiting > TURNS;
        for link in std::iter::from_fn(|| self.deferred.pop()).take(waiting.min(TURNS)) {
            if link.take_turn(Instant::now()) {
                more = true;
                // Its ACKs free buffers that the next link can fill while they are in the cache.
                self.try_read_frames();
            }
        }
        match (more, self.deferred.is_empty()) {
            (true, _) => Remaining::Work,
            (false, true) => Remaining::Nothing,
            (false, false) => Remaining::Acks,
        }
    }
}
