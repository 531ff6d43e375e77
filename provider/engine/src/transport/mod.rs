//! How frames come and go: the traits of a frame port, and the packet socket that is one.

mod frames;
mod packet_socket;

pub(crate) use frames::{Frame, FramePort, FrameReader, HeldFrame};
pub(crate) use packet_socket::PacketPort;
