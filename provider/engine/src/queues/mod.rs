//! Work queues and completion queues. Each has a lock of its own, and none calls a connection.

mod attachment;
mod bursts;
mod cork;
mod counters;
mod cq;
mod datagram;
mod describe;
mod diagnosis;
mod event;
mod heard;
mod host;
mod pair;
mod receive;
mod reliability;
mod send;
mod send_buffers;
mod translate;
mod window;
mod work;

pub(crate) use attachment::{Abort, Attachment, Bond};
pub(crate) use bursts::Poller;
pub(crate) use counters::ErrorCounts;
pub use cq::Arm;
pub(crate) use cq::CompletionQueue;
pub(crate) use datagram::{Grh, Outcome};
pub(crate) use describe::status_of;
pub use event::{Event, Observer};
pub(crate) use host::Host;
pub use iwarp::Status;
pub use pair::QpState;
pub(crate) use pair::{Contact, Queues, Receives};
pub use receive::SrqAttributes;
pub(crate) use receive::{Posted, ReceiveQueue};
pub use reliability::Reliability;
pub use send::SendQueue;
pub(crate) use send::{Doorbell, RequestCount, SENDS_FULL};
pub(crate) use window::Window;
pub use work::{
    Capacity, Completed, Completion, Operation, Payload, Remote, SendFlags, SendRequest, Sge,
    WorkId,
};
