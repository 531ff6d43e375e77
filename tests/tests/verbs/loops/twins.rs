//! Random calls on channels, checked against the same calls on descriptors of the kernel's.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use libc::{EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD, EPOLLET, EPOLLIN, EPOLLONESHOT, EPOLLOUT};

use super::calls::{Call, Counter, Set};
use super::{Bell, seeds};
use crate::prelude::*;

const CHANNELS: usize = 4;
const STEPS: usize = 4000;

/// Each thing of ours has a twin at the same index.
struct World {
    random: Rng,
    bells: Vec<Bell>,
    counters: Vec<Counter>,
    /// A set, another set, and the first by another number.
    sets: [Set; 3],
    twin_sets: [Set; 3],
    /// One step in so many uses the other sets.
    rarity: usize,
    /// How often a hook reported an event that the descriptor did not have.
    kept: usize,
}

fn sets() -> Result<[Set; 3]> {
    let first = Set::new()?;
    let alias = first.duplicate()?;
    Ok([first, Set::new()?, alias])
}

fn indices(ready: Vec<i32>, fds: &[i32]) -> BTreeSet<usize> {
    let index =
        |fd| fds.iter().position(|known| known == fd).expect("a descriptor that was asked for");
    let distinct: BTreeSet<_> = ready.iter().map(index).collect();
    assert_eq!(distinct.len(), ready.len(), "one was reported twice");
    distinct
}

impl World {
    fn new(seed: u64) -> Result<Self> {
        Ok(Self {
            random: Rng::with_seed(seed),
            bells: (0..CHANNELS).map(|_| Bell::new()).collect::<Result<_>>()?,
            counters: (0..CHANNELS).map(|_| Counter::new()).collect::<Result<_, _>>()?,
            sets: sets()?,
            twin_sets: sets()?,
            rarity: [usize::MAX, 200, 10][seed as usize % 3],
            kept: 0,
        })
    }

    fn step(&mut self) -> Result<()> {
        let index = self.random.usize(..CHANNELS);
        let set = if self.random.usize(..self.rarity) == 0 { self.random.usize(1..3) } else { 0 };
        let (bell, counter) = (&self.bells[index], &self.counters[index]);
        match self.random.usize(..400) {
            0 => return self.wait(&Call::UNHOOKED, set),
            1 => {
                // A closed set loses its members, and the new one gets its number.
                for sets in [&mut self.sets, &mut self.twin_sets] {
                    sets[0] = Set::new()?;
                    (sets[1], sets[2]) = (Set::new()?, sets[0].duplicate()?);
                }
            }
            2..80 => {
                bell.ring()?;
                counter.add();
            }
            80..200 => assert_eq!(bell.take()?, counter.take()),
            200..260 => self.control(set, index),
            _ => return self.wait(&Call::HOOKED, set),
        }
        Ok(())
    }

    fn control(&mut self, set: usize, index: usize) {
        let operation =
            [EPOLL_CTL_ADD, EPOLL_CTL_MOD, EPOLL_CTL_MOD, EPOLL_CTL_DEL][self.random.usize(..4)];
        let mut events = 0;
        for (flag, sixths) in [(EPOLLIN, 5), (EPOLLOUT, 1), (EPOLLET, 2), (EPOLLONESHOT, 2)] {
            events |= if self.random.usize(..6) < sixths { flag } else { 0 };
        }
        // Unlike a device's descriptor, the twin is writable.
        let expected =
            self.twin_sets[set].control(operation, self.counters[index].fd(), events & !EPOLLOUT);
        assert_eq!(
            errno(self.sets[set].control(operation, self.bells[index].fd(), events)),
            errno(expected)
        );
    }

    fn wait(&mut self, calls: &[Call], set: usize) -> Result<()> {
        let call = calls[self.random.usize(..calls.len())];
        let ours: Vec<_> = self.bells.iter().map(Bell::fd).collect();
        let twins: Vec<_> = self.counters.iter().map(Counter::fd).collect();
        let expected = indices(call.wait(&self.twin_sets[set], &twins, Duration::ZERO)?, &twins);
        let timeout = match (expected.is_empty(), self.random.usize(..50)) {
            (true, 0) => Duration::from_millis(1),
            (true, _) | (false, ..5) => Duration::ZERO,
            (false, _) => PATIENCE,
        };
        let mut ready = indices(call.wait(&self.sets[set], &ours, timeout)?, &ours);
        // Whoever waits unseen by the hooks may hear of an event a little later.
        let is_seen =
            Call::HOOKED.contains(&call) && (self.rarity == usize::MAX || !call.uses_set());
        eventually("the rest of the events", || {
            if is_seen || ready.is_superset(&expected) {
                return Ok(Some(()));
            }
            ready.extend(indices(call.wait(&self.sets[set], &ours, A_WHILE)?, &ours));
            Ok(None)
        })?;
        assert_eq!(ready, expected, "by {call:?}");
        let readable = indices(Call::RawPoll.wait(&self.sets[0], &ours, Duration::ZERO)?, &ours);
        self.kept += ready.difference(&readable).count();
        Ok(())
    }
}

fn compare(count: u64) -> Result<()> {
    alone(|| {
        let mut kept = 0;
        for seed in seeds(count) {
            let mut world = World::new(seed)?;
            (0..STEPS).try_for_each(|_| world.step())?;
            kept += world.kept;
            world.bells.into_iter().try_for_each(|bell| bell.0.destroy())?;
        }
        assert!(kept > 0, "no event stayed in memory, so the hooks were not tested");
        Ok(())
    })
}

#[test]
fn a_channel_is_ready_when_a_descriptor_of_the_kernels_would_be() -> Result<()> {
    compare(12)
}

#[test]
#[ignore = "a soak"]
fn soak_channels_beside_descriptors_of_the_kernels() -> Result<()> {
    compare(90)
}
