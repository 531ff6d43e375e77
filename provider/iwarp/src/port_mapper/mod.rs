//! The iWARP port mapper's protocol, as rdma-core's `iwpmd` speaks it.
//!
//! A NIC has a TCP of its own, so its host moves each RDMA listener to a TCP port that the kernel
//! keeps free. A caller asks that host over UDP where the listener is:
//!
//! ```text
//! caller -- request: the port that the program asked for --> listener's host
//!        <- accept: the TCP port; or reject ----------------
//!        -- acknowledgement of an accept ------------------>
//! ```

mod message;
mod query;

pub use message::{Malformed, Message};
pub use query::{Answer, Query, QueryId};

/// The UDP port on which port mappers listen.
pub const PORT: u16 = 3935;
