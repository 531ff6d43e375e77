//! The TCP's tests, from single segments to transfers with other stacks.

mod allocation;
mod common;
mod forge;
mod frames;
mod linux;
mod properties;
mod scripts;
mod simulation;
mod smoltcp_peer;
mod udp;
