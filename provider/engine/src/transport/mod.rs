//! How data comes and goes: the traits of a frame port and of a set of kernel sockets, and the
//! packet socket that is a frame port.

mod frames;
mod no_frames;
mod packet_socket;
mod sockets;

pub(crate) use frames::{Frame, FramePort, FrameReader, HeldFrame};
pub(crate) use no_frames::NoFrames;
pub(crate) use packet_socket::PacketPort;
pub(crate) use sockets::{SocketEvent, SocketSet};
