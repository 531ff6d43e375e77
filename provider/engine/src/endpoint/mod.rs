//! What a device's connections share, as state machines with no I/O, lock or clock: the
//! demultiplexer, ports, queue pair numbers, listeners, the half-open queue, address resolutions and
//! timers.
//!
//! They know a connection only by its id, ask the host through [`Kernel`], and return [`Event`]s.

mod demux;
mod early;
mod event;
mod flows;
mod half_open;
mod kernel;
mod listeners;
mod opening;
mod path_probes;
mod port_lookups;
mod ports;
mod resolutions;
mod slots;
mod state;
mod timers;
mod unclaimed;

pub(crate) use demux::Demultiplexer;
pub(crate) use event::{Event, Request};
pub(crate) use kernel::{Accepted, DatagramSocket, Kernel, PortId, Received, Sockets};
pub(crate) use opening::{Admission, Opening};
pub(crate) use ports::{LINGER, Lease};
pub(crate) use resolutions::Resolution;
pub(crate) use slots::Service;
pub(crate) use state::Endpoint;
pub(crate) use timers::{Timer, Timers};
