//! Lets the idle processes of a crowded network namespace share one hook in the kernel.
//!
//! Every frame visits every packet socket, but it visits a fanout group once, and a BPF program
//! then picks the member. A socket cannot leave its group, so the ring stays out of it. A process
//! joins with a second socket, suspends its ring's hook, and has a thread forward the few frames
//! that come. When they are no longer few, it resumes.

mod census;
mod forwarder;
mod member;
mod patience;
mod private;
mod roster;
mod steering;

pub use census::Census;
pub use forwarder::Forwarder;
