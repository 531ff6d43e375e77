//! When the network ends, with its thread and its descriptors, because nothing uses it.

use std::sync::MutexGuard;
use std::time::Duration;

use clock::Instant;

use super::STARTING;
use super::resources::Resources;
use crate::runtime::network::Network;
use crate::runtime::slot::Slot;
use crate::runtime::state::Runtime;
use crate::runtime::surroundings::Surroundings;

/// How long an unused network stays. A program that soon comes back is spared a slow restart.
const IDLE: Duration = Duration::from_secs(1);
/// Between two looks at connections that are still closing.
const PAUSE: Duration = Duration::from_millis(100);

pub(super) enum Verdict {
    /// The network stays, and is considered again at this time, if there is one.
    Stay(Option<Instant>),
    End(Box<Retired>),
}

/// The runtime, out of its slot. No fork or new network can begin until this is dropped.
pub(super) struct Retired {
    _runtime: Runtime,
    _starting: MutexGuard<'static, ()>,
}

pub(super) fn consider(
    slot: &Slot,
    network: &Network,
    resources: &Resources,
    now: Instant,
) -> Verdict {
    let due = slot.unused_since().map(|since| since + IDLE);
    if due.is_none_or(|due| now < due) {
        return Verdict::Stay(due);
    }
    // A process that has given up its privilege could not start our TCP again.
    if resources.started_in.has_net_raw && !Surroundings::of_caller().has_net_raw {
        return Verdict::Stay(None);
    }
    let retire = || {
        let starting = STARTING.try_lock()?;
        if !network.connections.data.table.all().is_empty() || !resources.check() {
            return None;
        }
        Some(Box::new(Retired { _runtime: slot.renew()?, _starting: starting }))
    };
    retire().map_or(Verdict::Stay(Some(now + PAUSE)), Verdict::End)
}
