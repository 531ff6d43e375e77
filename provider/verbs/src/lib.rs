//! The provider that libibverbs loads: C structs to engine calls, and back.
//!
//! libibverbs reaches the verbs through the table in [`driver`]. What it and librdmacm would ask
//! of the kernel arrives from the preload library instead, at [`uverbs`] and [`cm`]. So do the
//! program's waits for completion events, at [`waits`].
//!
//! An `extern "C"` function here has the contract of the verb that it is named after: its handles
//! are live ones that this provider made, and its other pointers are valid as the manual says.

#[cfg(panic = "abort")]
compile_error!("a panic must be caught, not end the host program: build with panic = \"unwind\"");

mod abi;
mod ah;
mod async_event;
mod boundary;
mod call;
mod cm;
mod context;
mod cq;
#[cfg(not(test))]
mod direct;
mod driver;
mod events;
mod gids;
mod kernel_drivers;
mod memory;
mod object;
mod process;
mod qp;
mod query;
mod srq;
mod uverbs;
mod waits;
