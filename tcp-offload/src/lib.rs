//! A TCP that writes its own Ethernet frames.
//!
//! [`Connection`] is a state machine that does no I/O and reads no clock. It keeps no data to
//! send: it names ranges of the caller's [`Outgoing`] stream, and hands what arrives straight to
//! the caller's [`Reader`]. The [`port`] module moves the frames, and is the only unsafe code.
//!
//! A caller's loop is:
//!
//! 1. [`parse`] each frame of a batch and give it to [`Connection::handle_segment`];
//! 2. call [`Connection::handle_timeout`] once [`Connection::poll_timeout`] has passed;
//! 3. send what [`Connection::poll_transmit`] returns, until it returns nothing.

#![deny(unsafe_code)]

#[forbid(unsafe_code)]
mod config;
#[forbid(unsafe_code)]
mod connection;
#[allow(unsafe_code)]
pub mod port;
#[forbid(unsafe_code)]
mod receive;
#[forbid(unsafe_code)]
mod secret;
#[forbid(unsafe_code)]
mod send;
#[forbid(unsafe_code)]
mod stream;
#[forbid(unsafe_code)]
mod unanswered;
#[forbid(unsafe_code)]
mod wire;

pub use config::{Budget, Config};
pub use connection::{Connection, Error, Info, State};
pub use secret::Secret;
pub use stream::{Offset, Outgoing, Reader};
pub use unanswered::UnansweredSyns;
pub use wire::{
    Checksum, Datagram, Ecn, Flags, Notice, NoticeKind, Options, Packet, ParseError, SackBlock,
    Segment, SeqNumber, Timestamps, Transmit, Tuple, Udp, parse, parse_udp, reset_for,
};
