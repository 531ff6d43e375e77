//! Finds the other gateways that the routing tables offer a flow.
//!
//! The kernel says which entry the flow matches, so rules apply as ever. Only a dump shows the
//! other entries for that prefix.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use clock::Instant;
use ipnet::IpNet;

use super::fib::{FibEntry, Nexthop, Table};
use super::netlink::Netlink;
use super::sysctl;
use crate::kernel::{Alternative, Hop};
use crate::{Flow, Metrics, Route};

/// A dump serves for so many times as long as it took, which bounds the cost of a large table.
const DUMP_LIFE: u32 = 100;
/// How often to repeat a lookup on a host where others' lookups may hide the alternation.
const REPEATS: usize = 8;

/// The prefixes of one table that have several entries.
struct Dump {
    entries: BTreeMap<IpNet, Vec<FibEntry>>,
    expires: Instant,
}

#[derive(Default)]
pub(super) struct Alternatives {
    dumps: BTreeMap<Table, Dump>,
    /// The kernel has been seen to alternate between routes.
    alternates: bool,
}

impl Alternatives {
    pub(super) fn route_changed(&mut self, prefix: IpNet) {
        self.dumps.retain(|_, dump| !dump.entries.contains_key(&prefix));
    }

    pub(super) fn forget(&mut self) {
        self.dumps.clear();
    }

    /// Linux names two equal IPv4 default routes in turn, unless it has lately confirmed the first
    /// one's gateway, which our traffic never does. This settles on the earlier of the two.
    pub(super) fn steady(
        &mut self,
        netlink: &mut Netlink,
        flow: &Flow,
        first: (Route, Metrics),
    ) -> (Route, Metrics) {
        let (route, _) = first;
        if !flow.remote.is_ipv4() || route.gateway.is_none() {
            return first;
        }
        let repeats = if self.alternates { REPEATS } else { 1 };
        let mut answers = (0..repeats).map_while(|_| netlink.route(flow).ok());
        let Some(other) = answers.find(|(answer, _)| !same_gateway(answer, &route)) else {
            return first;
        };
        let listed = self.list(netlink, flow, &route);
        let [ours, theirs] =
            [route, other.0].map(|it| listed.iter().position(|at| same_gateway(&at.route, &it)));
        self.alternates |= ours.and(theirs).is_some();
        if ours.is_some() && ours < theirs { first } else { other }
    }

    /// The routes through a gateway that the flow's table has for its prefix, best first.
    pub(super) fn list(
        &mut self,
        netlink: &mut Netlink,
        flow: &Flow,
        routed: &Route,
    ) -> Vec<Alternative> {
        let Some(matched) = netlink.matching_entry(flow) else { return Vec::new() };
        let mut hasher = DefaultHasher::new();
        flow.hash(&mut hasher);
        let mut routes = Vec::new();
        for entry in rivals(&matched, self.entries_beside(netlink, &matched)) {
            let mut hops = gateways(netlink, &entry.nexthop);
            // The flows of a dead member spread over the others.
            let turn = (hasher.finish() as usize).checked_rem(hops.len()).unwrap_or(0);
            hops.rotate_left(turn);
            routes.extend(hops.into_iter().map(|Hop { interface, address }| Alternative {
                route: Route { interface, gateway: Some(address), mtu: entry.mtu, ..*routed },
                metric: entry.metric,
            }));
        }
        routes
    }

    /// All entries for the table and prefix of `matched`, or none if it is the only one.
    fn entries_beside(&mut self, netlink: &mut Netlink, matched: &FibEntry) -> &[FibEntry] {
        let now = Instant::now();
        self.dumps.retain(|_, dump| now < dump.expires);
        let dump =
            self.dumps.entry(matched.table).or_insert_with(|| Dump::new(netlink, matched.table));
        dump.entries.get(&matched.prefix).map_or(&[], Vec::as_slice)
    }
}

impl Dump {
    fn new(netlink: &mut Netlink, table: Table) -> Self {
        let (start, mut entries) = (Instant::now(), BTreeMap::new());
        let mut previous: Option<FibEntry> = None;
        let walked = netlink.walk_table(table, |entry| {
            if let Some(previous) = previous.take().filter(|it| it.prefix == entry.prefix) {
                entries.entry(entry.prefix).or_insert_with(|| vec![previous]).push(entry.clone());
            }
            previous = Some(entry);
        });
        if let Err(error) = walked {
            log::warn!("cannot list routing table {}: {error}", table.id);
        }
        Self { entries, expires: Instant::now() + start.elapsed() * DUMP_LIFE }
    }
}

/// `matched` and the entries for its prefix that may stand in for it, best first.
fn rivals<'a>(matched: &'a FibEntry, all: &'a [FibEntry]) -> Vec<&'a FibEntry> {
    // An older kernel reports the flow's TOS in place of the entry's.
    let tos = if all.iter().any(|it| it.tos == matched.tos) { matched.tos } else { 0 };
    // Linux passes over an unreachable router to a higher metric only in IPv6, and only as a host.
    let any_metric = matched.table.ipv6
        && !all.is_empty()
        && !sysctl::is_on(matched.prefix.addr(), "all", "forwarding");
    let mut rivals: Vec<_> = (all.iter())
        .filter(|it| (it.from, it.tos) == (matched.from, tos))
        .filter(|it| any_metric || it.metric == matched.metric)
        .take_while(|it| it.unicast)
        .collect();
    rivals.sort_by_key(|it| (it.metric, Reverse(it.preference)));
    if rivals.is_empty() { vec![matched] } else { rivals }
}

fn gateways(netlink: &mut Netlink, nexthop: &Nexthop) -> Vec<Hop> {
    match nexthop {
        Nexthop::Gateways(hops) => hops.clone(),
        // The kernel lets no group hold another, so this ends.
        Nexthop::Objects(ids) => (ids.iter())
            .filter_map(|id| netlink.nexthop(*id).map(|object| gateways(netlink, &object)))
            .flatten()
            .collect(),
    }
}

fn same_gateway(a: &Route, b: &Route) -> bool {
    (a.interface, a.gateway) == (b.interface, b.gateway)
}
