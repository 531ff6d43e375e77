//! What uwarp offers to someone who tests or debugs a program, on both transports.

mod faults;
mod log;
mod recipe;
mod status;
mod strict;
mod support;
