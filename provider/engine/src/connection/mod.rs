//! One connection, as a state machine with no I/O, lock or clock.
//!
//! A [`Connection`] takes segments, timeouts, changes of path and its owner's decisions. It gives
//! back frames to send, a deadline and [`Event`]s, and reaches memory and queues through the
//! [`iwarp::Host`] that each call is given. On the kernel's TCP it takes readiness in place of
//! segments, and reaches its socket through a [`StreamSocket`].

mod carrier;
mod cm;
mod delayed_ack;
mod delivery;
mod describe;
mod dialing;
mod end;
mod event;
mod event_queue;
mod frame_io;
mod kernel_tcp;
mod life;
mod output;
mod own_tcp;
mod path;
mod phase;
mod profile;
mod session;
mod socket;
mod socket_io;
mod stalls;
mod tcp;

pub(crate) use carrier::PeerState;
pub(crate) use cm::Notification;
pub use cm::{CmEvent, Parameters};
pub(crate) use delayed_ack::ACK_DELAY;
pub(crate) use describe::mpa;
pub(crate) use dialing::Occasion;
pub(crate) use event::{Event, Rerouted};
pub(crate) use life::{Connection, Way};
pub(crate) use output::Pending;
pub(crate) use path::Route;
pub(crate) use profile::Profile;
pub(crate) use socket::{Readiness, StreamSocket};
