//! A route and neighbour cache that tells when a flow's path changes.
//!
//! A program that writes its own Ethernet frames skips the kernel's check of the route and the
//! neighbour on each packet. This crate gives it a [`Dst`] for each TCP [`Flow`], and an [`Event`]
//! whenever that would differ. It caches the kernel's answers and does not mirror the routing
//! tables, so policy rules, ECMP and nexthop objects all come out as they do for a kernel socket.
//!
//! [`Tracker`] follows the network namespace that it was made in:
//!
//! ```
//! use clock::Instant;
//! use uwarp_neigh::{Event, Flow, Tracker};
//!
//! let mut tracker = Tracker::new()?;
//! let flow = tracker.track(Flow::to("127.0.0.1:7471".parse()?), Instant::now());
//! println!("{}", tracker.path(flow));
//!
//! // Whenever the tracker's descriptor is readable:
//! tracker.process(Instant::now());
//! while let Some(event) = tracker.poll_event() {
//!     if let Event::Changed { path, cause, .. } = event {
//!         println!("{cause}: {path}");
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A flow whose gateway dies moves to another that the tables offer it. That takes a second or so,
//! or some 40 ms if its transport gives [`Feedback`], which also finds a gateway that answers
//! probes but forwards nothing.
//!
//! [`Cache`] is the same logic with no clock and no socket, for any [`kernel::Kernel`].

mod cache;
mod dst;
mod event;
mod feedback;
mod flow;
pub mod kernel;
mod linux;
mod metrics;
mod tracker;

pub use cache::Cache;
pub use dst::{Dst, IfIndex, Mac, Mtu};
pub use event::{Cause, Event, Explanation};
pub use feedback::{Feedback, Trial};
pub use flow::{Flow, FlowId, Path, Reason, Selector};
pub use kernel::{Interface, Medium, Route};
pub use linux::local_addresses;
pub use metrics::{EcnPolicy, Metrics};
pub use tracker::Tracker;
