//! Gateways that die while no route changes, in the language of a [`Scene`](super::Scene).

use lab::Family::{V4, V6};

use super::table::{CUT, LINK_TO_NEW, NEXTHOPS, change, within};
use super::{Change, Row};

#[rustfmt::skip]
macro_rules! equal_defaults {
    ($host:literal, $first:literal, $second:literal) => {concat!(
        $host, " route del default\n",
        $host, " nexthop add id 1 via ", $first, " dev eth0\n",
        $host, " nexthop add id 2 via ", $second, " dev eth0\n",
        $host, " route add default nhid 1\n",
        $host, " route append default nhid 2\n",
    )};
}

/// The switch loses the old router. No host loses its carrier.
pub const SILENCE: &str = "switch link set port$OLD_NUMBER nomaster";
pub const REVIVE: &str = "switch link set port$OLD_NUMBER master br0";
pub const UNCUT: &str = "old route del blackhole $PEER";
/// The old router comes first. IPv6 would merge plain routes into one with two members.
pub const EQUAL_DEFAULTS: &str = equal_defaults!("subject", "$OLD", "$NEW");

const APPENDED: &str = "subject route append default via $NEW";
const MULTIPATH: &str = "subject route replace default nexthop via $OLD nexthop via $NEW";
const GROUP: &str = "
    subject ip nexthop add id 3 group 1/2
    subject route add default nhid 3";
const ADVERTISED: &str = "
    subject sysctl net.ipv6.conf.eth0.accept_ra 2
    subject route del default
    old advertise
    new advertise";
const HIGHER_METRIC: &str = "subject route add default via $NEW metric 2000";
/// Only this flow's table holds the new router.
const BY_RULE: &str = "
    subject route add default table 7 nexthop via $OLD nexthop via $NEW
    subject rule add ipproto tcp $PORT table 7";
const OVER_ETH1: &str = "subject nexthop replace id 2 via $SPARE_GATEWAY dev eth1";
/// Without this, Linux takes equal IPv4 default routes in turn.
const OLD_IS_REACHABLE: &str = "subject neigh replace $OLD lladdr $OLD_MAC dev eth0 nud reachable";
const PEER_TOO: &str = concat!(
    equal_defaults!("peer", "$OLD_FAR", "$NEW_FAR"),
    "peer neigh replace $OLD_FAR lladdr $OLD_FAR_MAC dev eth0 nud reachable",
);
const UNPLUG_FAR: &str = "old link set eth1 down";
const CUT_REPLIES: &str = "old route add blackhole $OWN";
/// A hash may have picked the router that the replies take.
const REPLY_BY_NEW: &[&str] = &["peer route replace default via $NEW_FAR"];

const fn silent(name: &'static str, set_up: &'static [&'static str]) -> Change {
    change(name, set_up, &[SILENCE], &[]).after(REPLY_BY_NEW)
}

const fn cut(name: &'static str, set_up: &'static [&'static str]) -> Change {
    change(name, set_up, &[CUT], &[]).after(REPLY_BY_NEW)
}

#[rustfmt::skip]
pub const SILENT: Row = within(250, &[
    silent("silent gateway, appended default route", &[APPENDED]),
    silent("silent gateway, equal default nexthops", &[EQUAL_DEFAULTS]),
    silent("silent gateway, multipath route", &[MULTIPATH]),
    silent("silent gateway, nexthop group", &[NEXTHOPS, GROUP]),
    silent("silent gateway, table chosen by a rule", &[BY_RULE]),
    silent("silent gateway, another advertised router", &[ADVERTISED]).only(&[V6]),
    silent("silent gateway, IPv6 router of higher metric", &[HIGHER_METRIC]).only(&[V6]),
    silent("silent gateway, another interface",
        &[LINK_TO_NEW, OLD_IS_REACHABLE, EQUAL_DEFAULTS, OVER_ETH1]),
    change("silent gateway of both ends", &[OLD_IS_REACHABLE, EQUAL_DEFAULTS, PEER_TOO],
        &[SILENCE, UNPLUG_FAR], &[]),
]);

#[rustfmt::skip]
pub const NOT_FORWARDING: Row = within(1000, &[
    cut("gateway forwards nothing, equal default nexthops", &[EQUAL_DEFAULTS]),
    cut("gateway forwards nothing, multipath route", &[MULTIPATH]),
    cut("gateway forwards nothing, another interface",
        &[LINK_TO_NEW, OLD_IS_REACHABLE, EQUAL_DEFAULTS, OVER_ETH1]),
    change("gateway of both ends forwards nothing", &[OLD_IS_REACHABLE, EQUAL_DEFAULTS, PEER_TOO],
        &[CUT, CUT_REPLIES], &[]),
]);

/// The gateway is dead from the start, and the target is the time to connect.
#[rustfmt::skip]
pub const CONNECTING: Row = within(1000, &[
    change("connecting, first gateway unknown", &[EQUAL_DEFAULTS, SILENCE], &[], &[]),
    change("connecting, first gateway just gone silent",
        &[OLD_IS_REACHABLE, EQUAL_DEFAULTS, SILENCE], &[], &[]),
    change("connecting, first gateway forwards nothing",
        &[OLD_IS_REACHABLE, EQUAL_DEFAULTS, CUT], &[], &[]),
    change("connecting, first gateway reports no route",
        &[OLD_IS_REACHABLE, EQUAL_DEFAULTS, "old route add unreachable $PEER"], &[], &[]),
    change("connecting, gateway of both ends just gone silent",
        &[OLD_IS_REACHABLE, EQUAL_DEFAULTS, PEER_TOO, SILENCE, UNPLUG_FAR], &[], &[]),
    change("connecting, gateway of both ends forwards nothing",
        &[OLD_IS_REACHABLE, EQUAL_DEFAULTS, PEER_TOO, CUT, CUT_REPLIES], &[], &[]),
]);

/// The new router would serve, but the kernel would never give it to this flow.
#[rustfmt::skip]
pub const FORBIDDEN: Row = Row { target: None, changes: &[
    change("a higher IPv4 metric", &[HIGHER_METRIC], &[REVIVE], &[])
        .repairing(&[SILENCE]).only(&[V4]),
    change("a higher IPv6 metric, while the router answers", &[HIGHER_METRIC], &[UNCUT], &[])
        .repairing(&[CUT]).only(&[V6]),
    change("a shorter prefix", &[MULTIPATH, "subject route add $PEER via $OLD"], &[REVIVE], &[])
        .repairing(&[SILENCE]).only(&[V4]),
    change("another table", &[
        MULTIPATH,
        "subject route add default via $OLD table 7",
        "subject rule add ipproto tcp $PORT table 7",
    ], &[REVIVE], &[]).repairing(&[SILENCE]),
]};
