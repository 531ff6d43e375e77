//! The connection manager's ids: addresses, listeners, and the set-up and end of connections.

mod address;
mod id;

pub use address::Endpoints;
pub use id::{CmId, CmObserver, CmOption};
