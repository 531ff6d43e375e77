//! The changes, in the language of a [`Scene`](super::Scene).

use std::time::Duration;

use lab::Family;
use neigh::Cause::{self, *};

use super::{Change, Row, Target};

/// The rows that any kernel can play. [`BONDS`] needs bonding and 802.1Q.
pub const ROWS: [Row; 12] = [
    ROUTES,
    NICS,
    MACS,
    ICMP,
    UNANNOUNCED,
    OUTAGES,
    STACKED,
    RESTACKED,
    MOVES,
    OVERFLOW,
    CHURN,
    BLACK_HOLE,
];

/// The old router drops the subject's packets without a word.
pub const CUT: &str = "old route add blackhole $PEER";
pub const REROUTE: &str = "subject route replace default via $NEW";
/// Routes by the addresses that redirects use.
pub const HEED_REDIRECTS: &str = "
    subject sysctl net.ipv4.conf.eth0.accept_redirects 1
    subject route replace default via $OLD_ON_LINK dev eth0";
pub const OLD_ANNOUNCES: &str = "
    old sysctl net.ipv4.conf.eth0.arp_notify 1
    old sysctl net.ipv6.conf.eth0.ndisc_notify 1";
/// A router ignores frames for a MAC that it has given up, so this is its own cut.
pub const OLD_CHANGES_MAC: &str = "old link set eth0 address 02:00:00:00:00:aa";

const TABLE_7: &str = "subject route add default via $NEW table 7";
pub(super) const NEXTHOPS: &str = "
    subject sysctl net.ipv4.nexthop_compat_mode 0
    subject route del default
    subject nexthop add id 1 via $OLD dev eth0
    subject nexthop add id 2 via $NEW dev eth0";
pub(super) const LINK_TO_NEW: &str = "
    subject link add eth1 up type veth peer name eth2 netns $NEW_PID
    subject address add $SPARE_OWN/$PREFIX dev eth1
    new link set eth2 up
    new address add $SPARE_GATEWAY/$PREFIX dev eth2
    new await eth2
    subject await eth1";
const SEND_ON_ETH1: &str = "subject route replace default via $SPARE_GATEWAY";
const REPLY_TO_ETH1: &str = "new route replace $OWN via $SPARE_OWN";
const CUT_REPLIES: &str = "new route add blackhole $OWN";
const SECOND_PORT: &str = "
    subject link add eth1 up type veth peer name spare netns $SWITCH_PID
    switch link set spare master br0 up
    switch await spare
    subject await eth1";
const OLD_SENDS_NO_ICMP: &str = "old nft 'add table inet t; \
    add chain inet t c { type filter hook output priority 0; }; \
    add rule inet t c icmp type destination-unreachable drop; \
    add rule inet t c icmpv6 type packet-too-big drop'";
const NARROW: &str = "old link set eth1 mtu 1300";
const LEAVE_ETH0: &str = "subject address flush dev eth0";
/// Puts the address on the interface `top`.
const USE_TOP: &str = "
    subject link set top up
    subject address add $OWN/$PREFIX dev top
    subject route replace default via $OLD dev top";
const AWAIT_TOP: &str = "subject await top";
const BRIDGE: &str = "
    subject link add top address 02:00:00:00:00:bb type bridge mcast_snooping 0
    subject link set eth0 master top";
/// Left to itself, the parent would answer ARP for the macvlan's address.
const MACVLAN: &str = "
    subject sysctl net.ipv4.conf.eth0.arp_ignore 1
    subject link add top link eth0 type macvlan mode bridge";
const BOND: &str = "
    subject link add bond0 type bond mode active-backup miimon 10
    subject link set eth0 down
    subject link set eth1 down
    subject link set eth0 master bond0
    subject link set eth1 master bond0
    subject await eth0
    subject await eth1";
const ETH0_IS_ACTIVE: &str = "subject link set bond0 type bond active_slave eth0";
const UNPLUG: &str = "switch link set port0 down";
/// As the router would in the course of a long outage.
const FORGET_US: &str = "new neigh flush dev eth0";

pub(super) const fn change(
    name: &'static str,
    set_up: &'static [&'static str],
    change: &'static [&'static str],
    causes: &'static [Cause],
) -> Change {
    Change { name, families: &Family::BOTH, set_up, lead_in: &[], outage: false, change, causes }
}

/// The old router is cut, and `change` leads to the new one.
macro_rules! reroute {
    ($name:literal, [$($set_up:expr),*], $change:expr) => {
        change($name, &[$($set_up),*], &[CUT, $change], &[Route])
    };
}

impl Change {
    pub(super) const fn after(self, lead_in: &'static [&'static str]) -> Self {
        Self { lead_in, ..self }
    }

    pub(super) const fn only(self, families: &'static [Family]) -> Self {
        Self { families, ..self }
    }

    pub(super) const fn repairing(self, fault: &'static [&'static str]) -> Self {
        Self { outage: true, ..self.after(fault) }
    }
}

pub(super) const fn within(milliseconds: u64, changes: &'static [Change]) -> Row {
    Row { target: Some(Target::Within(Duration::from_millis(milliseconds))), changes }
}

const fn after_kernel(milliseconds: u64, changes: &'static [Change]) -> Row {
    Row { target: Some(Target::AfterKernel(Duration::from_millis(milliseconds))), changes }
}

/// Shows what the machine itself adds to a stall.
pub const NOTHING: Change = change("no change", &[], &[], &[]);
pub const ROUTE_REPLACED: Change = reroute!("route replaced", [], REROUTE);

#[rustfmt::skip]
pub const ROUTES: Row = within(10, &[
    ROUTE_REPLACED,
    reroute!("route deleted", [REROUTE, "subject route add $PEER via $OLD"],
        "subject route del $PEER"),
    reroute!("more specific route", [], "subject route add $PEER via $NEW"),
    reroute!("rule by source", [TABLE_7], "subject rule add from $OWN table 7"),
    reroute!("rule by TOS", [TABLE_7], "subject rule add tos 0x10 table 7"),
    reroute!("rule by port", [TABLE_7], "subject rule add ipproto tcp $PORT table 7"),
    reroute!("ECMP route loses a member",
        ["subject route replace default nexthop via $OLD nexthop via $NEW"],
        "subject route replace default nexthop via $NEW"),
    reroute!("nexthop group loses a member",
        [NEXTHOPS, "subject ip nexthop add id 3 group 1/2", "subject route add default nhid 3"],
        "subject nexthop del id $OLD_NUMBER"),
    reroute!("nexthop object replaced", [NEXTHOPS, "subject route add default nhid 1"],
        "subject nexthop replace id 1 via $NEW dev eth0"),
    reroute!("IPv4 through an IPv6 gateway", [],
        "subject route replace default via inet6 $NEW_V6 dev eth0").only(&[Family::V4]),
]);

#[rustfmt::skip]
pub const NICS: Row = within(10, &[
    reroute!("route moves to another NIC", [LINK_TO_NEW], SEND_ON_ETH1),
    change("replies move to another NIC", &[LINK_TO_NEW], &[CUT_REPLIES, REPLY_TO_ETH1], &[]),
    change("both move to a new NIC", &[], &[CUT, REPLY_TO_ETH1, SEND_ON_ETH1], &[Route])
        .after(&[LINK_TO_NEW]),
]);

#[rustfmt::skip]
pub const MACS: Row = within(10, &[
    change("neighbour's MAC, announced", &[OLD_ANNOUNCES], &[OLD_CHANGES_MAC], &[NeighbourMac]),
    change("our own MAC", &[], &[
        "subject link set eth0 address 02:00:00:00:00:bb",
        "switch nft 'add table netdev t; \
            add chain netdev t c { type filter hook ingress device port0 priority 0; }; \
            add rule netdev t c ether saddr $OWN_MAC drop'",
    ], &[OwnMac]),
    change("neighbour table flushed",
        &["subject neigh replace $OLD lladdr $OLD_MAC dev eth0 nud reachable"],
        &[OLD_CHANGES_MAC, "subject neigh flush dev eth0"], &[NeighbourMac]),
    change("permanent entry replaced",
        &["subject neigh replace $OLD lladdr $OLD_MAC dev eth0 nud permanent"],
        &[CUT, "subject neigh replace $OLD lladdr $NEW_MAC dev eth0 nud permanent"],
        &[NeighbourMac]),
]);

#[rustfmt::skip]
pub const ICMP: Row = within(10, &[
    change("ICMP redirect", &[
        HEED_REDIRECTS,
        "old sysctl net.ipv4.conf.eth0.send_redirects 1",
        // The router redirects first, and then drops what it would have passed on.
        "old nft 'add table inet t; add chain inet t c { type filter hook forward priority 0; }; \
            add rule inet t c oif eth0 drop'",
    ], &["old route add $PEER via $NEW_ON_LINK dev eth0"], &[Redirect]),
    change("ICMP too-big", &[], &[NARROW], &[Mtu]),
    change("interface MTU", &[OLD_SENDS_NO_ICMP],
        &[NARROW, "subject link set eth0 mtu 1300", "new link set eth0 mtu 1300"], &[Mtu]),
]);

#[rustfmt::skip]
pub const UNANNOUNCED: Row = within(10, &[
    change("neighbour's MAC, unannounced", &[], &[OLD_CHANGES_MAC], &[NeighbourMac]),
]);

#[rustfmt::skip]
pub const OUTAGES: Row = within(50, &[
    change("link down", &["subject sysctl net.ipv6.conf.eth0.keep_addr_on_down 1"],
        &["subject link set eth0 up", REROUTE], &[Route, Restored])
        .repairing(&["subject link set eth0 down", CUT, FORGET_US]),
    change("carrier lost", &[], &["switch link set port0 up"], &[])
        .repairing(&[UNPLUG, FORGET_US]),
    change("no route", &[], &[REROUTE], &[Route]).repairing(&["subject route del default", CUT]),
    change("no route at the router", &[], &["old route del blackhole $PEER"], &[])
        .repairing(&[CUT]),
]);

#[rustfmt::skip]
pub const STACKED: Row = within(10, &[
    reroute!("route replaced, on a bridge", [LEAVE_ETH0, BRIDGE, USE_TOP, AWAIT_TOP], REROUTE),
    reroute!("route replaced, on a macvlan", [LEAVE_ETH0, MACVLAN, USE_TOP, AWAIT_TOP], REROUTE),
]);

#[rustfmt::skip]
pub const RESTACKED: Row = after_kernel(10, &[
    change("our macvlan's MAC", &[LEAVE_ETH0, MACVLAN, USE_TOP, AWAIT_TOP],
        &["subject link set top address 02:00:00:00:00:bb"], &[OwnMac]),
    change("our bridge takes another port", &[LEAVE_ETH0, BRIDGE, USE_TOP, AWAIT_TOP],
        &["subject link set eth0 nomaster", "subject link set eth1 master top"], &[])
        .after(&[SECOND_PORT]),
]);

#[rustfmt::skip]
pub const BONDS: Row = after_kernel(10, &[
    change("bond failover", &[
        LEAVE_ETH0, SECOND_PORT, BOND, "subject link set bond0 up", ETH0_IS_ACTIVE,
        "subject address add $OWN/$PREFIX dev bond0",
        "subject route replace default via $OLD dev bond0",
    ], &[UNPLUG], &[Failover, Restored]),
    change("bond failover under a VLAN", &[
        LEAVE_ETH0, SECOND_PORT, BOND, "subject link set bond0 up", ETH0_IS_ACTIVE,
        // The switch takes only tagged frames.
        "switch link set port0 nomaster
         switch link set spare nomaster
         switch link add link port0 up master br0 type vlan id 7
         switch link add link spare up master br0 type vlan id 7
         subject link add top link bond0 type vlan id 7",
        USE_TOP, AWAIT_TOP,
    ], &[UNPLUG], &[Failover, Restored]),
]);

#[rustfmt::skip]
pub const ADDRESS_MOVES: Change = change("address moves to another NIC", &[SECOND_PORT],
    &["subject address add $OWN/$PREFIX dev eth1", "subject route replace default via $OLD dev eth1"],
    &[AddressMoved, Route, Restored],
).repairing(&[LEAVE_ETH0, UNPLUG]);

#[rustfmt::skip]
pub const MOVES: Row = within(50, &[
    ADDRESS_MOVES,
    change("address moves to a new bridge", &[], &[USE_TOP], &[AddressMoved, Route, Restored])
        .repairing(&[LEAVE_ETH0, BRIDGE]),
]);

#[rustfmt::skip]
pub const OVERFLOW: Row = within(250, &[
    change("route replaced while 100,000 load", &[],
        &["subject routes 0 50000", CUT, REROUTE, "subject routes 50000 100000"], &[Route]),
]);

#[rustfmt::skip]
pub const CHURN: Row = within(10, &[
    change("MAC announced while 2,000 churn", &[OLD_ANNOUNCES],
        &["subject churn 2000", OLD_CHANGES_MAC, "subject churn 2000"], &[NeighbourMac]),
]);

#[rustfmt::skip]
pub const BLACK_HOLE: Row = Row { target: None, changes: &[
    change("large frames silently dropped", &[OLD_SENDS_NO_ICMP], &[NARROW], &[]),
]};
