//! The frame port of a process that has only kernel sockets.

use std::io;

use neigh::IfIndex;
use tcp_offload::Transmit;
use tcp_offload::port::Via;
use volatile::Volatile;

use super::frames::{Frame, FramePort, FrameReader, HeldFrame};

pub(crate) struct NoFrames;

impl FramePort for NoFrames {
    fn has_frame(&self) -> bool {
        false
    }

    fn send(&self, _: &Transmit, _: &[Volatile<'_>], _: Via) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn send_whole(&self, _: IfIndex, _: &[u8]) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl FrameReader for NoFrames {
    fn read(&mut self, _: usize, _: &mut dyn FnMut(Frame<'_>)) {}

    fn hold_next(&mut self) -> Option<Box<dyn HeldFrame>> {
        None
    }
}
