//! Who moves frames and serves timers: a caller that polls, or the background thread.
//!
//! [`Ownership`] is the state machine that they share. [`Parking`] is the thread's policy, and
//! [`Callers`] and [`RunQueues`] are what it goes by. None of them does I/O or reads a clock.

mod busy_poll;
mod callers;
mod ownership;
mod parking;
mod ping_pong;
mod post_run;
mod run_queues;
mod watcher_poll;

/// What [`ownership`] is built on. Its model check puts loom's in their place.
use std::sync::atomic;

pub(crate) use busy_poll::{BUSY_POLL, BusyPoll};
pub(crate) use callers::{Caller, Callers};
use crossbeam::utils::CachePadded;
pub(crate) use ownership::{Ownership, Role, Wake};
#[cfg(test)]
pub(crate) use parking::LONGEST_PARK;
pub(crate) use parking::{Parking, Survey};
pub(crate) use ping_pong::{Answer, PingPong};
pub(crate) use run_queues::RunQueues;
pub(crate) use watcher_poll::WatcherPoll;

use crate::ids::ThreadSlot;

/// A value for each thread slot. It is boxed, since a caller's stack may be as small as a fibre's.
pub(crate) type PerThread<T> = Box<[CachePadded<T>; ThreadSlot::COUNT]>;
