//! Reads the receive ring, and takes each frame to its link.

use clock::Instant;
use neigh::IfIndex;
use tcp_offload::port::{Frame, Receiver};
use tcp_offload::{Checksum, Packet, Segment, parse};

use super::Network;
use super::directory::Found;

/// Frames read in a round, so that a caller gets its completions while more keep coming.
const FRAMES: usize = 32;
/// Bytes of one connection that are read before they are acknowledged.
pub(super) const RUN: usize = 128 << 10;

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
    /// Has the links take in their frames here and now.
    pub(super) fn read_frames(&'static self, Inlet { ring, run }: &mut Inlet) {
        let mut now = Instant::now();
        for _ in 0..FRAMES {
            let Some(frame) = ring.next_frame() else { break };
            self.take_in(&frame, run, &mut now);
        }
        run.answer(now);
    }

    /// Leaves the frames of connected links in their inboxes, so that the ring is soon free for
    /// the next thread.
    pub(super) fn sort_frames(&'static self, Inlet { ring, run }: &mut Inlet) {
        for _ in 0..FRAMES {
            let Some(frame) = ring.next_frame() else { break };
            let found = match parse(frame.bytes(), Checksum::Trusted) {
                Ok(Packet::Tcp(segment)) if !segment.is_syn() => self.links.find(&segment.tuple),
                _ => None,
            };
            let left = match found.filter(|found| found.link.pollers().is_some()) {
                Some(found) => frame.keep().map(|kept| found.link.leave_frame(kept)).err(),
                None => Some(frame),
            };
            if let Some(frame) = left {
                let mut now = Instant::now();
                self.take_in(&frame, run, &mut now);
                run.answer(now);
            }
        }
    }

    #[inline]
    fn take_in(&'static self, frame: &Frame, run: &mut Run, now: &mut Instant) {
        match parse(frame.bytes(), frame.checksum()) {
            Ok(Packet::Tcp(ref segment)) => self.deliver(segment, frame.interface(), run, now),
            Ok(Packet::Icmp(notice)) => {
                self.links.find(&notice.tuple).inspect(|to| to.link.handle_notice(&notice, *now));
            }
            Err(error) => log::trace!("dropped a frame: {error}"),
        }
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
}
