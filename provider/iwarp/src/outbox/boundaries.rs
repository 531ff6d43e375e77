//! Where the unacknowledged FPDUs begin and end, and so where TCP may cut the stream.

use std::collections::VecDeque;

use super::Offset;

/// Consecutive FPDUs of one size.
#[derive(Debug)]
struct Run {
    start: Offset,
    end: Offset,
    size: usize,
}

impl Run {
    /// The start of the FPDU that holds the byte at `at`.
    fn fpdu_start(&self, at: Offset) -> Offset {
        self.start + (at - self.start) / self.size * self.size
    }
}

#[derive(Debug, Default)]
pub(super) struct Boundaries {
    runs: VecDeque<Run>,
    /// How many bytes at the end of each FPDU must travel with the byte before them.
    pub(super) trailer: usize,
}

impl Boundaries {
    #[inline]
    pub(super) fn record(&mut self, start: Offset, size: usize) {
        match self.runs.back_mut() {
            Some(run) if run.size == size && run.end == start => run.end += size,
            _ => self.runs.push_back(Run { start, end: start + size, size }),
        }
    }

    #[inline]
    pub(super) fn release(&mut self, up_to: Offset) {
        while self.runs.pop_front_if(|run| run.end <= up_to).is_some() {}
    }

    pub(super) fn trim(&mut self) {
        self.runs.shrink_to_fit();
    }

    /// Where a frame from `start` should end, at `end` or before.
    #[inline(always)]
    pub(super) fn cut(&self, start: Offset, end: Offset, segment: usize) -> Offset {
        let has_splits = self.trailer > 0 && end - start > segment;
        if !has_splits && self.runs.back().is_none_or(|run| run.end <= end) {
            return end;
        }
        self.cut_within(start, end, segment)
    }

    #[inline(never)]
    fn cut_within(&self, start: Offset, end: Offset, segment: usize) -> Offset {
        let end = self.first_bad_split(start, end, segment).unwrap_or(end);
        let Some(run) = self.run_at(end) else { return end };
        let fpdu = run.fpdu_start(end);
        if fpdu > start { fpdu } else { end.min(self.last_safe(run, fpdu)) }
    }

    /// The last place, at `end` or before, that is not in a trailer.
    pub(super) fn latest_cut(&self, end: Offset) -> Offset {
        self.run_at(end).map_or(end, |run| end.min(self.last_safe(run, run.fpdu_start(end))))
    }

    fn first_bad_split(&self, start: Offset, end: Offset, segment: usize) -> Option<Offset> {
        if self.trailer == 0 || segment == 0 {
            return None;
        }
        let mut split = start + segment;
        while split < end {
            let mut stride = segment;
            if let Some(run) = self.run_at(split) {
                if split > self.last_safe(run, run.fpdu_start(split)) {
                    return Some(split);
                }
                // The other splits in this run fall at the same place in their FPDUs.
                if segment.is_multiple_of(run.size) {
                    stride = (run.end - split).next_multiple_of(segment);
                }
            }
            split += stride;
        }
        None
    }

    /// The last place inside the FPDU that starts at `fpdu` where the stream may be cut.
    fn last_safe(&self, run: &Run, fpdu: Offset) -> Offset {
        fpdu + (run.size - self.trailer - 1)
    }

    #[inline]
    fn run_at(&self, at: Offset) -> Option<&Run> {
        if self.runs.back()?.end <= at {
            return None;
        }
        self.runs.get(self.runs.partition_point(|run| run.end <= at)).filter(|run| run.start <= at)
    }
}
