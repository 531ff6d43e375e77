//! The protocol through its public interface: against the RFCs, siw's captures and itself.

mod allocation;
mod bad_peers;
mod cuts;
mod framing;
mod handshake;
mod loans;
mod operations;
mod port_mapper;
mod rig;
mod siw;
mod startup;
mod wire;
