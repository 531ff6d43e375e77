//! A key-value server and its load generator, which make the calls that Valkey and
//! valkey-benchmark make, over TCP or over verbs.
//!
//! A request is a length and then a value, which the server stores.

mod client;
mod epoll;
mod server;
mod tcp;
mod verbs;

use std::net::SocketAddr;
use std::os::fd::AsFd;

use anyhow::Result;
use clap::ValueEnum;
pub(crate) use client::{Figures, Load};
use lab::Pair;

const REPLY: &[u8] = b"+OK\r\n";

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Transport {
    Tcp,
    Verbs,
}

impl Transport {
    /// Each has its own, since a TCP server that is killed leaves its port taken for a while.
    pub(crate) fn port(self) -> u16 {
        match self {
            Self::Tcp => 6380,
            Self::Verbs => 6379,
        }
    }

    fn address(self) -> SocketAddr {
        (Pair::SERVER.v4, self.port()).into()
    }

    /// Runs the server until it is killed.
    pub(crate) fn respond(self) -> Result<()> {
        match self {
            Self::Tcp => server::run::<std::net::TcpStream>(),
            Self::Verbs => server::run::<verbs::Connection>(),
        }
    }

    pub(crate) fn request(self, load: &Load) -> Result<Figures> {
        match self {
            Self::Tcp => client::run::<std::net::TcpStream>(load),
            Self::Verbs => client::run::<verbs::Connection>(load),
        }
    }
}

/// A connection, whose descriptor turns readable when it has news.
trait Stream: AsFd + Sized {
    type Listener: AsFd;
    /// Whether the descriptor also tells when there is room to write.
    const REPORTS_ROOM: bool;

    fn listen() -> Result<Self::Listener>;
    /// Serves a listener that is readable, which may give a connection.
    fn accept(listener: &Self::Listener) -> Result<Option<Self>>;
    fn connect() -> Result<Self>;
    /// Appends what has come.
    fn receive(&mut self, input: &mut Vec<u8>) -> Result<()>;
    /// Sends what there is room for, and returns its length.
    fn send(&mut self, bytes: &[u8]) -> Result<usize>;
    /// A client's `send`, which must finish unless the descriptor reports room.
    fn send_request(&mut self, bytes: &[u8]) -> Result<usize> {
        self.send(bytes)
    }
}
