//! What a queue tells its owner.

/// Something that happened to a queue, other than a completion entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// An armed completion queue got an entry.
    Completion,
    /// A completion queue got more entries than it holds.
    CqOverrun,
    /// A queue pair failed for a reason that is neither of the next two.
    QpFatal,
    /// One end of the connection broke the other's memory protection.
    QpAccessError,
    /// One end of the connection sent a request that the other found invalid.
    QpRequestError,
    /// A failed queue pair takes no more from its shared receive queue.
    LastReceiveReached,
    /// A shared receive queue fell below its limit.
    SrqLimitReached,
}

/// Hears of one queue's events. The crate's documentation gives the rules.
pub trait Observer: Send + Sync {
    /// Reports an event.
    fn notify(&self, event: Event);
}
