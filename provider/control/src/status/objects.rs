//! A process's verbs objects. The log gives them the same ids.

use serde::{Deserialize, Serialize};

/// What the program has created and not destroyed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Objects {
    /// How many ids of the connection manager's it has.
    pub cm_ids: u64,
    /// Its protection domains.
    pub domains: Vec<Domain>,
    /// Its completion queues.
    pub completion_queues: Vec<CompletionQueue>,
    /// Its shared receive queues.
    pub shared_receive_queues: Vec<SharedReceiveQueue>,
    /// Its queue pairs.
    pub queue_pairs: Vec<QueuePair>,
}

/// A protection domain, and what is in it besides queues.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Domain {
    /// Its id.
    pub id: u64,
    /// How many memory regions.
    pub regions: u64,
    /// The sum of their lengths.
    pub region_bytes: u64,
    /// How many memory windows.
    pub windows: u64,
    /// How many address handles.
    pub address_handles: u64,
}

/// A completion queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompletionQueue {
    /// Its id.
    pub id: u64,
    /// Completions that the program has yet to poll.
    pub entries: u64,
    /// How many it holds.
    pub depth: u64,
    /// The program has asked for an event, which has not come yet.
    pub armed: bool,
    /// It has lost a completion.
    pub overrun: bool,
}

/// A shared receive queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedReceiveQueue {
    /// Its id.
    pub id: u64,
    /// Its domain's id.
    pub pd: u64,
    /// Receives that wait for a message.
    pub receives: u64,
    /// How many it holds.
    pub max_receives: u64,
}

/// A queue pair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueuePair {
    /// Its number.
    pub qp_num: u32,
    /// `RC` or `UD`.
    pub qp_type: String,
    /// Its state as the verbs name it, such as `RTS`.
    pub state: String,
    /// Its domain's id.
    pub pd: u64,
    /// The id of its requests' completion queue.
    pub send_cq: u64,
    /// The id of its receives' completion queue.
    pub recv_cq: u64,
    /// The id of its shared receive queue, if it has one.
    pub srq: Option<u64>,
    /// Requests that are posted and have not completed.
    pub sends: u64,
    /// How many it holds.
    pub max_sends: u64,
    /// Receives of its own that wait for a message.
    pub receives: u64,
    /// How many it holds.
    pub max_receives: u64,
    /// Requests that succeeded.
    pub messages_sent: u64,
    /// Receives that succeeded.
    pub messages_received: u64,
    /// The peer that it has named by GID and is not connected to, in words.
    pub missing_peer: Option<String>,
    /// Why it is in the error state, in words.
    pub failure: Option<String>,
}
