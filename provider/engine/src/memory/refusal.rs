//! Puts a refused access into words: which key, and which bound or right.

use iwarp::Fault;

use super::table::Grant;
use super::{Access, Accessor, Key, Regions};

/// An access to registered memory.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub(crate) key: Key,
    pub(crate) address: u64,
    pub(crate) length: usize,
    pub(crate) needs: Access,
}

impl Attempt {
    /// Whether it is the peer's.
    pub(crate) fn is_remote(self) -> bool {
        self.needs.intersects(Access::REMOTE)
    }

    fn name(self) -> &'static str {
        match self.needs {
            Access::REMOTE_READ => "the peer's Read",
            Access::REMOTE_WRITE => "the peer's Write",
            Access::REMOTE_ATOMIC => "the peer's atomic",
            needs if needs.contains(Access::BIND) => "a window",
            _ => "a local buffer",
        }
    }
}

impl Regions {
    #[cold]
    pub(crate) fn explain(&self, by: Accessor, attempt: Attempt, fault: Fault) -> String {
        let Attempt { key, address, length, needs } = attempt;
        let why = match (fault, self.grant(key)) {
            (Fault::Disabled, _) => format!("qp_access_flags lacks {needs}"),
            (_, None) => format!("no region or bound window has key {key}"),
            (Fault::InvalidStag, _) => {
                format!("key {key} is a window's, which only a peer can use")
            }
            (Fault::NotAssociated, Some((pd, _))) if pd != by.pd => {
                format!("key {key} is in {pd}, and the queue pair in {}", by.pd)
            }
            (Fault::NotAssociated, _) => format!("key {key} is bound to another queue pair"),
            (Fault::Rights, Some((_, grant))) => {
                format!("key {key} lacks {}", needs.difference(grant.access))
            }
            (_, Some((_, grant))) if grant.check(key, address, length as u64, needs).is_ok() => {
                format!("the memory under key {key} is not mapped, or not aligned for an atomic")
            }
            (_, Some((_, Grant { base, length, .. }))) => {
                format!("key {key} covers only {length} bytes at {base:#x}")
            }
        };
        format!("{} of {length} bytes at {address:#x} is refused: {why}", attempt.name())
    }
}
