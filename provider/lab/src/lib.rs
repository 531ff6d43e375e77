//! Private networks of namespaces, for the demo, the tests and the benchmarks.
//!
//! Nothing here has a name in the file system. A [`Host`] lasts as long as its handle and its
//! processes, and the kernel kills those when ours ends, so even `kill -9` leaves nothing behind
//! and any number of networks can exist at once.
//!
//! ```no_run
//! # use uwarp_lab as lab;
//! # fn main() -> anyhow::Result<()> {
//! let uwarp = lab::Uwarp::at("/usr/bin/uwarp");
//! let net = lab::Pair::new()?;
//! let mut server = uwarp.serve(&net.server, "rping -s -C 3")?;
//! let line = format!("rping -c -C 3 -a {}", lab::Pair::SERVER.v4);
//! uwarp.spawn(&net.client, &line)?.succeed()?;
//! server.succeed()?;
//! # Ok(()) }
//! ```

#![deny(unsafe_code)]

mod host;
mod nic;
pub mod perftest;
mod process;
mod rping;
#[allow(unsafe_code)]
mod spawn;
mod tap;
mod topology;
mod uwarp;
mod wait;

pub use host::{Host, Traffic, become_root};
pub use neigh::Mac;
pub use nic::{Family, Nic};
pub use nix::sys::signal::Signal;
pub use process::{Outcome, Process};
pub use rping::{Pings, Transfer};
pub use tap::{Frame, Tap};
pub use topology::{Pair, Routed, Switch};
pub use uwarp::Uwarp;
pub use wait::{PATIENCE, wait_until};
