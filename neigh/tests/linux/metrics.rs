//! Route metrics, and the sysctls and interface limits that stand behind them.

use std::time::Duration;

use uwarp_neigh::{Cause, EcnPolicy, Metrics};

use crate::lab::{each_version, flow_to, ip, sysctl};

const SWEEP: Duration = Duration::from_secs(5);

#[test]
fn a_routes_metrics_override_the_hosts_and_reach_a_live_flow() {
    each_version(|lab, v| {
        sysctl("ipv4/tcp_ecn", 0);
        let (id, dst) = lab.connect_routed(v);
        let mut expected: Metrics = lab.tracker.metrics(id);
        assert_eq!((expected.hop_limit, expected.ecn), (Some(64), Some(EcnPolicy::Off)));

        let route = format!("{} route replace default via {}", v.flag(), dst.next_hop);
        ip(&format!(
            "{route} hoplimit 9 advmss 1000 window 50000 initcwnd 4 cwnd lock 30 rto_min 70ms \
             features ecn congctl reno"
        ));
        lab.expect(id, dst, Cause::Route);
        let plain = expected;
        (expected.hop_limit, expected.ecn) = (Some(9), Some(EcnPolicy::Request));
        (expected.advertised_mss, expected.receive_window) = (Some(1000), Some(50_000));
        (expected.initial_cwnd, expected.max_cwnd) = (Some(4), Some(30));
        expected.min_rto = Some(Duration::from_millis(70));
        assert_eq!(lab.tracker.metrics(id), expected);

        ip(&format!("{route} cwnd 30"));
        lab.expect(id, dst, Cause::Route);
        assert_eq!(lab.tracker.metrics(id), plain, "an unlocked cwnd is no limit");
    });
}

#[test]
fn the_sweep_finds_new_sysctls_and_gso_limits() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        sysctl(v.pick("ipv4/ip_default_ttl", "ipv6/conf/eth0/hop_limit"), 33);
        sysctl("ipv4/tcp_ecn", 1);
        ip("link set eth0 gso_max_size 20000 gso_max_segs 7");
        lab.advance(SWEEP);
        lab.expect(id, dst, Cause::Route);
        let found = lab.tracker.metrics(id);
        assert_eq!((found.hop_limit, found.ecn), (Some(33), Some(EcnPolicy::Request)));
        assert_eq!((found.gso_max_size, found.gso_max_segments), (Some(20_000), Some(7)));
    });
}

#[test]
fn a_new_flow_does_not_wait_for_the_sweep() {
    each_version(|lab, v| {
        sysctl("ipv4/tcp_ecn", 2);
        let (old, _) = lab.connect_routed(v);
        assert_eq!(lab.tracker.metrics(old).ecn, Some(EcnPolicy::Accept));
        sysctl("ipv4/tcp_ecn", 0);
        lab.now += Duration::from_millis(5);
        let new = lab.tracker.track(flow_to(v.host(2, 8)), lab.now);
        assert_eq!(lab.tracker.metrics(new).ecn, Some(EcnPolicy::Off));
    });
}
