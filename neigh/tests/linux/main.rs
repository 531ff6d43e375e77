//! The tracker against the real kernel, each test in network namespaces of its own.
//!
//! These need root, or `unshare --map-root-user cargo test`, and iproute2.

mod gateways;
mod interfaces;
mod lab;
mod load;
mod metrics;
mod neighbours;
mod random;
mod routes;
