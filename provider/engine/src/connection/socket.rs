//! What a connection needs of a kernel's TCP socket.

use std::io;
use std::os::fd::RawFd;

use tcp_offload::Info;
use volatile::Volatile;

use super::carrier::PeerState;
use crate::ids::ConnectionId;

/// What has become possible on a socket since it was last used.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Readiness {
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    pub(crate) peer: PeerState,
}

/// No method blocks.
pub(crate) trait StreamSocket: Send + Sync {
    /// Has each change of its readiness reported under this id.
    fn watch(&self, id: ConnectionId) -> io::Result<()>;

    /// Whether the handshake has finished, or why it failed.
    fn is_connected(&self) -> io::Result<bool>;

    /// Whether the other end is on this host and is no kernel socket, as a uwarp's own TCP is.
    fn peer_is_local_stack(&self) -> bool;

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize>;

    /// After a write that `ends_segment`, later bytes go in another segment.
    fn write(&self, pieces: &[Volatile<'_>], ends_segment: bool) -> io::Result<usize>;

    /// How many of the bytes written the peer's TCP has yet to acknowledge.
    fn unacknowledged(&self) -> usize;

    /// The payload of a full segment.
    fn segment_size(&self) -> usize;

    /// Sends the ACK that the kernel may be holding back.
    fn ack_now(&self);

    /// Sends FIN, after what has been written.
    fn shut_down(&self);

    /// Sends RST.
    fn reset(&self);

    /// Connects to the same peer again, after a reset.
    fn redial(&self) -> io::Result<()>;

    /// Fills in the figures that only the kernel has.
    fn describe(&self, info: &mut Info);

    fn descriptor(&self) -> RawFd;
}
