//! Which gateways the real tables offer a flow whose own is dead.

use std::time::Duration;

use uwarp_neigh::{Path, Reason};

use crate::lab::{Lab, Version, each_version, flow_to, ip, sysctl, wait_for};

/// Plays `ip` commands in which `DEAD` and `LIVE` are gateways on links 0 and 1, and says whether
/// flows of many ports all come to use the live one. If not, they must all come to have no path.
fn fails_over(lab: &mut Lab, v: Version, script: &str) -> bool {
    let (dead, live) = (format!("{} dev eth0", v.host(0, 9)), format!("{} dev eth1", v.host(1, 2)));
    for line in script.lines().map(|line| line.replace("DEAD", &dead).replace("LIVE", &live)) {
        let flag = if line.contains("group") { "" } else { v.flag() };
        ip(&format!("{flag} {}", line.replace("PEER", &v.host(2, 7).to_string())));
    }
    sysctl(&format!("{}/fib_multipath_hash_policy", v.pick("ipv4", "ipv6")), 1);
    lab.settle();
    let flows = (40_000..40_016).map(|local_port| uwarp_neigh::Flow {
        local: Some(v.host(0, 1)),
        local_port,
        ..flow_to(v.host(2, 7))
    });
    let ids: Vec<_> = flows.map(|flow| lab.tracker.track(flow, lab.now)).collect();
    let mut paths = Vec::new();
    wait_for(|| {
        lab.advance(Duration::from_millis(50));
        paths = ids.iter().map(|id| lab.tracker.path(*id)).collect();
        !paths.iter().any(|path| matches!(path, Path::Resolving { .. }))
    });
    let moved = paths.iter().all(|path| path.dst().is_some_and(|it| it.next_hop == v.host(1, 2)));
    assert!(moved || paths.iter().all(|it| *it == Path::Broken(Reason::NoAnswer)), "{paths:?}");
    moved
}

#[test]
fn an_equal_route_or_member_is_offered() {
    for script in [
        "route add default via DEAD\nroute append default via LIVE",
        "route add PEER nexthop via DEAD nexthop via LIVE",
        "nexthop add id 1 via DEAD\nnexthop add id 2 via LIVE
         nexthop add id 3 group 1/2\nroute add default nhid 3",
        "route add default table 1000 nexthop via DEAD nexthop via LIVE
         rule add ipproto tcp dport 7471 table 1000",
    ] {
        each_version(|lab, v| assert!(fails_over(lab, v, script), "{script}"));
    }
}

#[test]
fn another_prefix_or_table_is_not_offered() {
    for script in [
        "route add PEER via DEAD\nroute add default via LIVE",
        "route add default via DEAD\nroute add default via LIVE table 7",
        "route add default via DEAD table 7\nroute add default via LIVE\nrule add table 7",
    ] {
        each_version(|lab, v| assert!(!fails_over(lab, v, script), "{script}"));
    }
}

#[test]
fn a_higher_metric_is_offered_only_to_an_ipv6_host() {
    let script = "route add default via DEAD metric 1\nroute add default via LIVE metric 2";
    each_version(|lab, v| assert_eq!(fails_over(lab, v, script), v == Version::V6));
    let mut router = Lab::new();
    sysctl("ipv6/conf/all/forwarding", 1);
    assert!(!fails_over(&mut router, Version::V6, script));
}

#[test]
fn equal_default_routes_do_not_take_turns() {
    let (mut lab, v) = (Lab::new(), Version::V4);
    ip(&format!("route add default via {}", v.host(0, 2)));
    ip(&format!("route append default via {}", v.host(0, 3)));
    let (_, dst) = lab.connect(flow_to(v.host(2, 7)));
    assert_eq!(dst.next_hop, v.host(0, 2));
    for _ in 0..10 {
        lab.advance(Duration::from_secs(1));
        lab.expect_silence();
    }
}
