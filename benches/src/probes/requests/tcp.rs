//! Requests over the kernel's TCP.

use std::io::{ErrorKind, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::{Result, ensure};
use rustix::buffer::spare_capacity;

use super::{Stream, Transport};

/// Valkey reads at least this much at a time.
const LEAST_READ: usize = 16 << 10;

fn prepared(stream: TcpStream) -> Result<TcpStream> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

impl Stream for TcpStream {
    type Listener = TcpListener;
    const REPORTS_ROOM: bool = true;

    fn listen() -> Result<TcpListener> {
        Ok(TcpListener::bind(Transport::Tcp.address())?)
    }

    fn accept(listener: &TcpListener) -> Result<Option<Self>> {
        prepared(listener.accept()?.0).map(Some)
    }

    fn connect() -> Result<Self> {
        prepared(TcpStream::connect(Transport::Tcp.address())?)
    }

    fn receive(&mut self, input: &mut Vec<u8>) -> Result<()> {
        input.reserve(LEAST_READ);
        ensure!(rustix::io::read(self, spare_capacity(input))? > 0, "the peer has closed");
        Ok(())
    }

    fn send(&mut self, bytes: &[u8]) -> Result<usize> {
        match self.write(bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            written => Ok(written?),
        }
    }
}
