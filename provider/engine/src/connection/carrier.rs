//! What an iWARP session needs of the reliable byte stream under it.

use iwarp::{Agreement, Host, Limits, Offset, Outbox};
use tcp_offload::{Error, Reader};

/// Whether the peer can still send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PeerState {
    Open,
    /// It has closed in order, though some of its bytes may still wait to be read.
    Closed,
    /// The stream broke off.
    Lost,
}

/// A reliable byte stream. It sends from the session's buffer, and its owner feeds it its input.
pub(crate) trait Carrier {
    /// The peer has all our bytes before this.
    fn delivered(&self) -> Offset;

    /// It has a copy of its own of our bytes before this, if it keeps one.
    #[inline]
    fn copied(&self) -> Offset {
        Offset(0)
    }

    /// How many of the peer's bytes have arrived in order.
    fn received(&self) -> u64;

    /// How much to frame next, and in what sizes.
    fn limits(&self) -> Limits;

    fn peer(&self) -> PeerState;

    /// Why the stream broke off, if it did.
    fn error(&self) -> Option<Error>;

    /// The MPA handshake has succeeded on these terms.
    fn agreed(&mut self, terms: &Agreement);

    /// Whether requests should complete by the peer's own word, and not by delivery alone.
    fn needs_confirmations(&self) -> bool {
        false
    }

    /// The session is about to forget the bytes of `buffer` before `up_to`.
    fn releasing(&mut self, _buffer: &Outbox, _up_to: Offset, _host: &impl Host) {}

    /// Offers `reader` the bytes that it has declined.
    fn resume(&mut self, reader: &mut impl Reader);

    /// Ends our side in order, after the bytes in the buffer.
    fn close(&mut self);

    /// Ends the stream at once.
    fn abort(&mut self);

    /// Whether both sides have ended.
    fn is_finished(&self) -> bool;
}
