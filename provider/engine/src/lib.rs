//! A software RNIC: memory, queues, connections and progress.
//!
//! [`Device::current`] is the way in. Every handle is `Send + Sync`, and is ended by its own
//! `destroy`, which refuses while something else depends on the object.
//!
//! Observers are called on whichever thread made the progress, with engine locks held. They must
//! not block or call the engine, and a caller of the engine must not hold a lock that an observer
//! takes. An object's observer is never called once its `destroy` has returned.
//!
//! # Lock order
//!
//! CM id, QP's link, frame receiver, control (ports and paths), link, regions, listener, receive
//! queue, completion queue. Any other lock is taken last, or just before that of the timers.

#![deny(unsafe_code)]

mod cm;
mod device;
mod error;
pub mod limits;
mod logger;
mod memory;
mod net;
#[allow(unsafe_code)]
mod process;
mod queues;
mod session;
#[cfg(test)]
mod simulator;
mod sync;

pub use cm::{CmEvent, CmId, CmObserver, CmOption, Endpoints, Parameters};
pub use device::Device;
pub use error::{Error, Result};
pub use memory::{Access, Key, Mr, Mw, Pd};
pub use queues::{
    Arm, Binding, Capacity, Completed, Completion, Cq, Event, Observer, Operation, Payload, Qp,
    QpInit, QpNumber, QpState, Remote, SendFlags, SendQueue, SendRequest, Sge, Srq, SrqAttributes,
    Status, WorkId,
};
