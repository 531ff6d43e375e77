//! The frame port: one packet socket for all interfaces, and the kernel's share of our ports.
//!
//! Every descriptor is close-on-exec, and a forked child does not inherit the ring.

mod bpf;
mod diag;
mod fanout;
mod filter;
mod guard;
mod hook;
mod host_key;
mod inbox;
mod layout;
mod overflow;
mod priority;
mod ranges;
mod ring;
mod sender;
mod settings;
mod socket;

use std::io;
use std::sync::Arc;

pub use diag::kernel_owns;
pub use fanout::{Census, Forwarder};
pub use guard::{Guard, GuardOptions};
pub use host_key::host_key;
use layout::Layout;
pub use ring::{Frame, KeptFrame, Lookout, Receiver};
pub use sender::{Sender, Via};
pub use settings::{EphemeralPorts, binds_v6_only};
use socket2::{Domain, Socket, Type};

/// Opens the port, with a ring of `slots` frames of 64 KiB each. It needs `CAP_NET_RAW`, and takes
/// some milliseconds. No TCP arrives before [`Sender::set_filter`].
pub fn open(slots: usize) -> io::Result<(Receiver, Sender)> {
    let layout = Layout::large(slots)?;
    open_with(|_| layout)
}

/// Like [`open`], with the ring that is fastest on this host.
pub fn open_for_host() -> io::Result<(Receiver, Sender)> {
    open_with(Layout::beside_queue)
}

/// `layout` is given the bytes that the socket may queue.
fn open_with(layout: impl FnOnce(usize) -> Layout) -> io::Result<(Receiver, Sender)> {
    // With no protocol the socket takes nothing until it is bound.
    let socket = Arc::new(descriptors::set_aside(Socket::new(
        Domain::PACKET,
        Type::RAW.nonblocking(),
        None,
    )?));
    socket::configure(&socket)?;
    let (layout, hook) = (layout(socket.recv_buffer_size()?), Arc::default());
    let receiver = Receiver::new(Arc::clone(&socket), layout, Arc::clone(&hook))?;
    let sender = Sender::new(Arc::clone(&socket), hook)?;
    socket::bind(&socket, libc::ETH_P_ALL)?;
    Ok((receiver, sender))
}
