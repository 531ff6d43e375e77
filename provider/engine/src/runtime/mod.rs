//! Runs the state machines: it owns the locks, the background thread, the descriptors, and what
//! happens at a fork or an exit.
//!
//! Only `linux`, `process`, `sanitizer` and `surroundings` touch the host. The rest reaches it
//! through a [`Platform`], a frame port and a kernel, and so runs unchanged in the simulator.

mod back_pressure;
mod background;
mod connection;
mod connections;
mod control;
mod data_path;
mod datagrams;
mod impairment;
mod inbox;
#[cfg(test)]
pub(crate) mod inspect;
mod inventory;
pub(crate) mod leaks;
mod link;
mod linux;
mod listing;
mod network;
mod orders;
mod port_mapper;
#[allow(unsafe_code)]
pub(crate) mod process;
mod progress;
mod queue_pair;
mod queue_pairs;
mod read_buffers;
mod receiver;
#[allow(unsafe_code)]
pub(crate) mod sanitizer;
mod scheduler;
#[allow(unsafe_code)]
mod slot;
mod state;
mod status;
mod surroundings;
mod timeouts;

#[cfg(test)]
pub(crate) use background::{Background, Sleep};
pub(crate) use connection::{Owner, SharedConnection};
pub(crate) use control::{Acceptor, Dial};
pub(crate) use inventory::Item;
pub(crate) use linux::STARTING;
pub(crate) use listing::Listing;
pub(crate) use network::Network;
#[cfg(test)]
pub(crate) use network::Parts;
pub(crate) use progress::Answer;
pub(crate) use queue_pair::QueuePair;
#[cfg(test)]
pub(crate) use scheduler::Platform;
pub(crate) use slot::{Hold, Slot};
pub use state::FrameWatch;
pub(crate) use state::Runtime;
pub(crate) use surroundings::{Surroundings, require_same_namespace};
