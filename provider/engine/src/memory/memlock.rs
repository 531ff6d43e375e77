//! The limit on pinned memory, which we have no need of, and keep only in strict mode.

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::error::{Error, Result};
use crate::logger::explain;

/// The inode that Linux always gives the first user namespace.
const INITIAL_USER_NAMESPACE: u64 = 0xefff_fffd;

/// The capability counts only in the first user namespace, so not in a rootless container.
fn is_exempt() -> bool {
    let namespace = rustix::fs::stat("/proc/self/ns/user");
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && namespace.ok().is_none_or(|status| status.st_ino == INITIAL_USER_NAMESPACE)
}

/// Refuses as the kernel would refuse to pin so many bytes in all.
pub(super) fn admit(pinned: u64) -> Result<()> {
    match getrlimit(Resource::Memlock).current {
        Some(limit) if pinned > limit && !is_exempt() => {
            explain!(
                "strict: the regions would pin {pinned} bytes, and RLIMIT_MEMLOCK is {limit}: \
                 register less, or raise `ulimit -l`"
            );
            Err(Error::Full("the regions would pass RLIMIT_MEMLOCK: raise `ulimit -l`"))
        }
        _ => Ok(()),
    }
}
