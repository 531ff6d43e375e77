//! The handles that a program holds on the device's memory and queues.

mod ah;
mod cq;
mod memory;
mod qp;
mod srq;

pub use ah::Ah;
pub use cq::Cq;
pub use memory::{Mr, Mw, Pd};
pub use qp::{Qp, QpInit};
pub use srq::Srq;
