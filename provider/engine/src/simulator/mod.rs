//! Two whole devices and their programs, run in virtual time over a network that misbehaves.
//!
//! Only the [`machine`] under the engine is simulated: its clock, its frame port and its kernel. The
//! programs use the public handles, and the background thread's turns are the real ones.
//!
//! A seed draws a [`Scenario`](scenario::Scenario), and a [`World`](world::World) plays it. The
//! [`ledger`] checks each completion and the memory behind it, [`waiting`] checks that work is never
//! left to a sleeper, and the world checks how the run ends.

#[allow(unsafe_code)]
mod arena;
mod first_hop;
mod ledger;
mod machine;
mod mailbox;
mod network;
mod node;
mod program;
mod scenario;
mod tap;
mod tests;
mod traffic;
mod waiting;
mod wire;
mod workload;
mod world;
