//! Strict mode's report of the objects that a program has not destroyed.

use std::collections::BTreeMap;

use crate::logger::say_strictly;

/// The kinds of object. One may depend only on those of a later kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKind {
    CmId,
    QueuePair,
    Address,
    Window,
    Region,
    SharedReceiveQueue,
    CompletionQueue,
    Domain,
}

impl ObjectKind {
    fn name(self) -> &'static str {
        match self {
            Self::CmId => "cm id",
            Self::QueuePair => "queue pair",
            Self::Address => "address handle",
            Self::Window => "memory window",
            Self::Region => "memory region",
            Self::SharedReceiveQueue => "shared receive queue",
            Self::CompletionQueue => "completion queue",
            Self::Domain => "protection domain",
        }
    }
}

/// Says how many objects of each kind are still alive at some `occasion`, if any are.
pub(crate) fn report(occasion: &str, alive: impl IntoIterator<Item = ObjectKind>) {
    let mut counts = BTreeMap::<_, usize>::new();
    alive.into_iter().for_each(|kind| *counts.entry(kind).or_default() += 1);
    let describe = |(kind, count): (ObjectKind, _)| {
        format!("{count} {}{}", kind.name(), if count == 1 { "" } else { "s" })
    };
    let list: Vec<_> = counts.into_iter().map(describe).collect();
    if !list.is_empty() {
        say_strictly(format_args!("still alive at {occasion}: {}", list.join(", ")));
    }
}
