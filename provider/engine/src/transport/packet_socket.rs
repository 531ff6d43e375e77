//! The host's packet socket as a frame port.

use std::io;

use neigh::IfIndex;
use tcp_offload::Transmit;
use tcp_offload::port::{self, KeptFrame, Lookout, Receiver, Sender, Via};
use volatile::Volatile;

use super::frames::{Frame, FramePort, FrameReader, HeldFrame};

pub(crate) struct PacketPort {
    pub(crate) sender: Sender,
    pub(crate) ring: Lookout,
}

impl PacketPort {
    pub(crate) fn open() -> io::Result<(Self, Box<dyn FrameReader>)> {
        let (receiver, sender) = port::open_for_host()?;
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
        Some(Box::new(self.next_frame()?.hold()))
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
