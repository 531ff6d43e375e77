//! How `uwarp status` asks each process about its connections.
//!
//! A process listens on an abstract Unix socket, which belongs to its network namespace and
//! vanishes with it. It answers a connection with one message that carries a memfd of JSON, so a
//! report of any size costs one send and no client can make it wait.

mod client;
mod objects;
mod orders;
mod report;
mod server;

pub use client::{Answer, QueryError, query_all};
pub use objects::{CompletionQueue, Domain, Objects, QueuePair, SharedReceiveQueue};
pub use orders::{Order, OrderError, give_order};
pub use report::{Connection, Counters, DstChange, Listener, Mpa, Path, Report};
pub use server::Server;

/// A socket's name is this, the process id, a slash and a random number.
const SOCKET_PREFIX: &str = "uwarp/status/";

#[cfg(test)]
mod tests;
