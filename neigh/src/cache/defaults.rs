//! The metrics that a route inherits from its interface and the host's sysctls.
//!
//! Linux announces no change to these, so they are read again from time to time.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use clock::Instant;

use super::host::Host;
use crate::kernel::Kernel;
use crate::{IfIndex, Metrics};

/// A new flow gets no older values than this. Flows that start in a burst share one reading.
pub(super) const FRESH: Duration = Duration::from_millis(2);
/// Other work is an occasion to read values that are older than this.
pub(super) const STALE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    interface: IfIndex,
    ipv4: bool,
}

struct Reading {
    metrics: Metrics,
    taken_at: Instant,
    /// Any address of the key's IP version.
    source: IpAddr,
}

#[derive(Default)]
pub(super) struct Defaults(BTreeMap<Key, Reading>);

impl Defaults {
    /// The defaults for a path. The kernel is asked only the first time, since it may be busy with
    /// the very change that we are following.
    pub(super) fn get(
        &mut self,
        interface: IfIndex,
        source: IpAddr,
        kernel: &mut impl Kernel,
        host: &Host,
        now: Instant,
    ) -> Metrics {
        let first =
            || Reading { metrics: read(interface, source, kernel, host), taken_at: now, source };
        self.0.entry(Key { interface, ipv4: source.is_ipv4() }).or_insert_with(first).metrics
    }

    /// Reads again what has reached `age`, and returns the interfaces whose defaults differ.
    pub(super) fn renew(
        &mut self,
        age: Duration,
        kernel: &mut impl Kernel,
        host: &Host,
        now: Instant,
    ) -> Vec<IfIndex> {
        self.0.retain(|key, _| host.interfaces.contains_key(&key.interface));
        let mut changed = Vec::new();
        for (key, reading) in self.0.iter_mut().filter(|(_, it)| now >= it.taken_at + age) {
            let metrics = read(key.interface, reading.source, kernel, host);
            changed.extend((metrics != reading.metrics).then_some(key.interface));
            (reading.metrics, reading.taken_at) = (metrics, now);
        }
        changed
    }
}

fn read(interface: IfIndex, source: IpAddr, kernel: &mut impl Kernel, host: &Host) -> Metrics {
    let interface = host.interfaces.get(&interface);
    interface.map(|it| kernel.default_metrics(it, source)).unwrap_or_default()
}
