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
//! 1. The program's handles: a CM id, then a queue pair.
//! 2. The receiver, which reads the frame port.
//! 3. The endpoint.
//! 4. One connection.
//! 5. The key table, then a work queue, then a completion queue.
//!
//! Every other lock, such as that of the timers, is a leaf: none is taken while it is held. The
//! exceptions are the lock for starting and forking, which comes before all of these, and that of the
//! delayed frames, which comes after them and before the leaves.

#![deny(unsafe_code)]

mod address;
mod cm;
mod connection;
mod device;
mod endpoint;
mod error;
mod faults;
mod ids;
pub mod limits;
mod logger;
mod memory;
mod queues;
mod random;
mod runtime;
#[cfg(test)]
mod simulator;
mod sync;
mod transport;
mod verbs;
mod wire;

pub use address::{AddressVector, Destination};
pub use cm::{CmId, CmObserver, CmOption, Endpoints};
pub use connection::{CmEvent, Parameters};
pub use device::Device;
pub use error::{Error, Result};
pub use ids::QpNumber;
pub use memory::{Access, Binding, Key};
pub use queues::{
    Arm, Capacity, Completed, Completion, Event, Observer, Operation, Payload, QpState,
    Reliability, Remote, SendFlags, SendQueue, SendRequest, Sge, SrqAttributes, Status, WorkId,
};
pub use runtime::FrameWatch;
pub use runtime::leaks::ObjectKind;
pub use verbs::{Ah, Cq, Mr, Mw, Pd, Qp, QpInit, Srq};
