//! Two sessions and their path caches, run in virtual time over a network that misbehaves.
//!
//! A seed draws a [`Scenario`](scenario::Scenario), and a [`World`](world::World) plays it. The
//! [`ledger`] checks each access to memory and each completion as it happens, and the world checks
//! how the run ends.

mod application;
mod first_hop;
mod ledger;
mod network;
mod node;
mod scenario;
mod tap;
mod tests;
mod wire;
mod workload;
mod world;
