//! Scripts of notices and time against a fake kernel, for what is exact or hard to stage for real.

mod flows;
mod gateways;
mod icmp;
mod interfaces;
mod neighbours;
mod script;
