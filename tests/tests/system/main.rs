//! The product as a user meets it: the command, and stock programs between namespaces.

mod command;
mod demo;
mod doctor;
mod exit;
mod harness;
mod host;
mod install;
mod privilege;
mod programs;
mod reroute;
mod runtime;
mod status;
mod support;
mod wire;
