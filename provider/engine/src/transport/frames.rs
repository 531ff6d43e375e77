//! What the engine needs of anything that moves Ethernet frames.

use std::io;

use neigh::IfIndex;
use tcp_offload::port::Via;
use tcp_offload::{Checksum, Transmit};
use volatile::Volatile;

/// A frame that has arrived.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    /// From its Ethernet header on.
    pub(crate) bytes: &'a [u8],
    pub(crate) checksum: Checksum,
    pub(crate) interface: IfIndex,
}

/// The side of a port that any thread may use at any time.
pub(crate) trait FramePort: Send + Sync {
    /// Whether a frame waits. It is only a hint while another thread reads.
    fn has_frame(&self) -> bool;

    /// Sends the headers of `transmit`, followed by these pieces. It never blocks.
    fn send(&self, transmit: &Transmit, payload: &[Volatile<'_>], via: Via) -> io::Result<()>;

    /// Sends a frame that needs no offload.
    fn send_whole(&self, interface: IfIndex, frame: &[u8]) -> io::Result<()>;

    /// How many frames have found its ring full, if it has one.
    fn ring_drops(&self) -> u64 {
        0
    }
}

/// The side of a port that one thread reads at a time.
pub(crate) trait FrameReader: Send {
    /// Shows `take` the waiting frames in order, and no more than `limit`.
    fn read(&mut self, limit: usize, take: &mut dyn FnMut(Frame<'_>));

    /// Takes the next frame, which may be kept while later ones are read.
    fn hold_next(&mut self) -> Option<Box<dyn HeldFrame>>;
}

/// A frame that may keep a place in the port's ring, and so should be dropped soon.
pub(crate) trait HeldFrame: Send {
    fn get(&self) -> Frame<'_>;
}
