//! A set of ports, as a few ranges that may hold others too.

use std::fmt;
use std::ops::RangeInclusive;

use libc::{BPF_JGE, BPF_JGT, BPF_RET};
use socket2::SockFilter;

use super::bpf::{jump, statement};

/// In order, and apart.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PortRanges(Vec<(u16, u16)>);

impl PortRanges {
    /// Covers `wanted`, which come in the order of their starts, with at most `limit` ranges. It
    /// joins them across all but the widest gaps.
    pub(super) fn covering(
        wanted: impl IntoIterator<Item = RangeInclusive<u16>>,
        limit: usize,
    ) -> Self {
        let mut ranges: Vec<(u16, u16)> = Vec::new();
        for (first, last) in wanted.into_iter().map(RangeInclusive::into_inner) {
            match ranges.last_mut() {
                Some((_, end)) if first <= end.saturating_add(1) => *end = last.max(*end),
                _ => ranges.push((first, last)),
            }
        }
        let mut gaps: Vec<u16> = ranges.windows(2).map(|pair| pair[1].0 - pair[0].1).collect();
        gaps.sort_unstable_by(|a, b| b.cmp(a));
        if let Some(&widest_closed) = gaps.get(limit - 1) {
            ranges.dedup_by(|&mut (first, last), (_, end)| {
                let join = first - *end <= widest_closed;
                if join {
                    *end = last;
                }
                join
            });
        }
        Self(ranges)
    }

    /// Reads what [`Display`](fmt::Display) writes.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let range = |item: &str| {
            let (first, last) = item.split_once('-')?;
            Some((first.parse().ok()?, last.parse().ok()?))
        };
        let ranges = text.split_terminator(',').map(range).collect::<Option<Vec<_>>>()?;
        ranges.iter().flat_map(|&(first, last)| [first, last]).is_sorted().then_some(Self(ranges))
    }

    pub(super) fn covers(&self, port: u16) -> bool {
        self.meets(port, port)
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        other.0.iter().any(|&(first, last)| self.meets(first, last))
    }

    fn meets(&self, first: u16, last: u16) -> bool {
        let index = self.0.partition_point(|&(_, end)| end < first);
        self.0.get(index).is_some_and(|&(start, _)| start <= last)
    }

    /// Returns `verdict` if the loaded port is covered, and falls through if not.
    pub(super) fn test(&self, verdict: u32) -> impl Iterator<Item = SockFilter> {
        self.0.iter().flat_map(move |&(first, last)| {
            [
                jump(BPF_JGE, first.into(), 0, 2),
                jump(BPF_JGT, last.into(), 1, 0),
                statement(BPF_RET, verdict),
            ]
        })
    }
}

impl fmt::Display for PortRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(first, last)| write!(f, "{first}-{last},"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(ports: &[u16], limit: usize) -> PortRanges {
        PortRanges::covering(ports.iter().map(|&port| port..=port), limit)
    }

    #[test]
    fn only_the_widest_gaps_stay_open() {
        let ports = [1, 2, 10, 500, 503, 65535];
        assert_eq!(of(&ports, 9).to_string(), "1-2,10-10,500-500,503-503,65535-65535,");
        assert_eq!(of(&ports, 3).to_string(), "1-10,500-503,65535-65535,");
    }

    #[test]
    fn sets_overlap_if_they_share_a_port() {
        let wide = of(&[10, 20, 100], 2);
        for (ports, shared) in [(&[9, 21, 101][..], false), (&[15], true), (&[100], true)] {
            assert_eq!(wide.overlaps(&of(ports, 9)), shared);
            assert_eq!(of(ports, 9).overlaps(&wide), shared);
        }
    }

    #[test]
    fn reads_what_it_writes_and_nothing_out_of_order() {
        for ranges in [of(&[], 1), of(&[0, 7, 8, 65535], 3)] {
            assert_eq!(PortRanges::parse(&ranges.to_string()), Some(ranges));
        }
        for bad in ["7", "9-8,", "5-9,1-2,", "1-65536,", "a-b,"] {
            assert_eq!(PortRanges::parse(bad), None, "{bad}");
        }
    }
}
