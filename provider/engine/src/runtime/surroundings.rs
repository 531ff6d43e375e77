//! The privilege and the namespace of a thread, which a network takes from the one that starts it.

use rustix::thread::{CapabilitySet, capabilities};

use super::state::Runtime;
use crate::error::{Error, Result};
use crate::logger::explain;

#[derive(Clone, Copy)]
pub(crate) struct Surroundings {
    pub(crate) has_net_raw: bool,
    /// The network namespace's inode, which is unknown without `/proc`.
    namespace: Option<u64>,
}

impl Surroundings {
    pub(crate) fn of_caller() -> Self {
        let sets = capabilities(None);
        let has_net_raw = sets.is_ok_and(|sets| sets.effective.contains(CapabilitySet::NET_RAW));
        Self { has_net_raw, namespace: namespace() }
    }

    fn has_caller_left(self) -> bool {
        self.namespace.zip(namespace()).is_some_and(|(then, now)| then != now)
    }
}

fn namespace() -> Option<u64> {
    // Each connection asks, and reading the link takes half as long as following it.
    let link = rustix::fs::readlink("/proc/thread-self/ns/net", Vec::new()).ok()?;
    link.to_str().ok()?.strip_prefix("net:[")?.strip_suffix(']')?.parse().ok()
}

/// Refuses a port to a caller in another network namespace, whose frames would never reach us.
pub(crate) fn require_same_namespace(runtime: &Runtime) -> Result<()> {
    if runtime.resources.get().is_some_and(|it| it.started_in.has_caller_left()) {
        explain!(
            "the thread has left the network namespace in which the process began to use RDMA: \
             enter the new one first, or fork"
        );
        return Err(Error::os(libc::ENODEV));
    }
    Ok(())
}
