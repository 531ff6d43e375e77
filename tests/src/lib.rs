//! What the whole-system tests share. The networks themselves come from [`lab`].
//!
//! A test builds a private network, runs stock programs or [its own functions](Roles) in it under
//! the release build of `uwarp`, and returns [`Result`], so that a failure shows their output.
//! Tests need root and leave nothing behind.

mod capture;
pub mod changes;
pub mod client;
mod conda;
mod guest;
mod nobody;
mod product;
mod program;
mod roles;
pub mod stock;
mod text;
mod usage;

pub use anyhow::Result;
pub use capture::{Capture, Segment};
pub use conda::Conda;
pub use guest::Guest;
pub use lab::{
    Family, Host, Mac, Nic, Outcome, PATIENCE, Pair, Pings, Process, Routed, Signal, Switch, Tap,
    Transfer, Uwarp, perftest, wait_until,
};
pub use nobody::{AS_NOBODY, public_dir, public_uwarp};
pub use product::{BUILT, kernel_tcp, own_tcp, repository, uwarp};
pub use program::Program;
pub use roles::Roles;
pub use text::assert_mentions;
pub use usage::Usage;
