//! What a connection tells its owner.

use super::cm::{Notification, Parameters};
use crate::queues;

/// What a connection's owner must act on.
#[derive(Debug)]
pub(crate) enum Event {
    /// The peer asks to connect, and waits for `accept` or `reject`.
    Request(Parameters),
    Established(Parameters),
    /// The stream is flushed, or will never start. TCP may still be closing. Nothing follows.
    Ended {
        for_queue_pair: Option<queues::Event>,
        for_id: Option<Notification>,
        /// This end found the error.
        own_fault: bool,
    },
}

/// What a change of path asks of a connection's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rerouted {
    /// Nothing, since there is no dst.
    Nowhere,
    /// To transmit now, since frames may have been lost on the old path.
    Busy,
    /// To transmit soon, which only shows the peer the new path.
    Idle,
}
