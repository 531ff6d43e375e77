//! What the device can do, as `ibv_query_device` reports it and as the engine enforces it.

/// Queue pairs in a process.
pub const QUEUE_PAIRS: usize = 1 << 16;
/// Regions and windows in a process, together. A sixteenth of the index space, so that a guessed
/// index is most likely free.
pub const KEYS: usize = 1 << 20;
/// Requests in a send, receive or shared receive queue.
pub const QUEUE_DEPTH: usize = 1 << 15;
/// Entries in a completion queue.
pub const CQ_DEPTH: usize = 1 << 22;
/// Scatter/gather entries in one request.
pub const SGES: usize = 16;
/// Inline bytes in one request. Every queue pair gets this much.
pub const INLINE: usize = 512;
/// Reads and atomics outstanding on a queue pair, in either direction.
pub const READ_DEPTH: u8 = iwarp::MAX_READ_DEPTH as u8;
/// Bytes in one message.
pub const MESSAGE: u32 = iwarp::MAX_MESSAGE;
/// Bytes in one datagram. With its headers it fits the smallest MTU that IPv6 allows.
pub const DATAGRAM: usize = 1024;
