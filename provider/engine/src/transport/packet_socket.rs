//! The host's packet socket as a frame port.

use std::io;

use neigh::IfIndex;
use tcp_offload::port::{self, KeptFrame, Lookout, Receiver, Sender, Via};
use tcp_offload::{Checksum, Transmit};
use volatile::Volatile;

use super::frames::{Frame, FramePort, FrameReader, HeldFrame};

/// Frames that can wait in the receive ring, at 64 KiB each.
const RING_SLOTS: usize = 256;

pub(crate) struct PacketPort {
    pub(crate) sender: Sender,
    ring: Lookout,
}

impl PacketPort {
    pub(crate) fn open() -> io::Result<(Self, Box<dyn FrameReader>)> {
        let (receiver, sender) = port::open(RING_SLOTS)?;
        sender.admit_udp(iwarp::port_mapper::PORT)?;
        Ok((Self { sender, ring: receiver.lookout() }, Box::new(receiver)))
    }
}

impl FramePort for PacketPort {
    fn has_frame(&self) -> bool {
        self.ring.sees_frame()
    }

    fn send(&self, transmit: &Transmit, payload: &[Volatile<'_>], via: Via) -> io::Result<()> {
        self.sender.send_views(transmit, payload, via)
    }

    fn send_whole(&self, interface: IfIndex, frame: &[u8]) -> io::Result<()> {
        self.sender.send_frame(interface, frame)
    }

    fn ring_drops(&self) -> u64 {
        self.sender.ring_drops()
    }
}

impl FrameReader for Receiver {
    fn read(&mut self, limit: usize, take: &mut dyn FnMut(Frame<'_>)) {
        for _ in 0..limit {
            let Some(frame) = self.next_frame() else { break };
            take(view(&frame));
        }
    }

    fn hold_next(&mut self) -> Option<Box<dyn HeldFrame>> {
        Some(match self.next_frame()?.keep() {
            Ok(kept) => Box::new(kept),
            Err(large) => {
                Box::new(Copied(large.bytes().into(), large.checksum(), large.interface()))
            }
        })
    }
}

#[inline]
fn view<'a>(frame: &'a port::Frame<'_>) -> Frame<'a> {
    Frame { bytes: frame.bytes(), checksum: frame.checksum(), interface: frame.interface() }
}

impl HeldFrame for KeptFrame {
    fn get(&self) -> Frame<'_> {
        view(self.get())
    }
}

/// A frame that was too large for a slot of the ring.
struct Copied(Box<[u8]>, Checksum, IfIndex);

impl HeldFrame for Copied {
    fn get(&self) -> Frame<'_> {
        Frame { bytes: &self.0, checksum: self.1, interface: self.2 }
    }
}
