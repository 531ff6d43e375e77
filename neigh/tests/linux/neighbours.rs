//! Changes to the next hop's MAC and to ours.

use std::net::UdpSocket;
use std::time::Duration;

use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use uwarp_neigh::{Cause, Dst, Path, Reason, Tracker};

use crate::lab::{NEW_MAC, each_version, far_mac, flow_to, ip, sysctl, wait_for};

const PAST_THE_RATE_LIMIT: Duration = Duration::from_millis(100);

#[test]
fn hears_an_announcement_though_the_kernel_has_no_entry() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        lab.far_away(|| {
            sysctl(v.pick("ipv4/conf/far0/arp_notify", "ipv6/conf/far0/ndisc_notify"), 1)
        });
        assert_eq!(ip(&format!("neigh show {}", dst.next_hop)), "");
        lab.far_ip(&format!("link set far0 address {NEW_MAC}"));
        lab.expect(id, Dst { next_hop_mac: NEW_MAC, ..dst }, Cause::NeighbourMac);
    });
}

#[test]
fn finds_an_unannounced_mac_on_suspicion() {
    each_version(|lab, v| {
        ip(&format!("neigh add {} dev eth0 lladdr {} nud reachable", v.host(0, 2), far_mac(0)));
        let (id, dst) = lab.connect_routed(v);
        lab.far_ip(&format!("link set far0 address {NEW_MAC}"));
        lab.expect_silence();
        lab.tracker.suspect(id, lab.now);
        lab.expect(id, Dst { next_hop_mac: NEW_MAC, ..dst }, Cause::NeighbourMac);
    });
}

#[test]
fn routine_probes_keep_an_idle_flows_neighbour_true() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        // The answer to one unicast probe puts the next check off for a long time.
        lab.advance(Duration::from_secs(21));
        lab.advance(Duration::from_secs(4));
        lab.expect_silence();
        lab.far_ip(&format!("link set far0 address {NEW_MAC}"));
        lab.advance(Duration::from_secs(21));
        (0..4).for_each(|_| lab.advance(PAST_THE_RATE_LIMIT));
        lab.expect(id, Dst { next_hop_mac: NEW_MAC, ..dst }, Cause::NeighbourMac);
    });
}

#[test]
fn obeys_a_permanent_entry_until_it_is_deleted() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        ip(&format!("neigh replace {} dev eth0 lladdr {NEW_MAC} nud permanent", dst.next_hop));
        lab.expect(id, Dst { next_hop_mac: NEW_MAC, ..dst }, Cause::NeighbourMac);
        lab.advance(PAST_THE_RATE_LIMIT);
        lab.tracker.suspect(id, lab.now);
        lab.advance(PAST_THE_RATE_LIMIT);
        lab.expect_silence();
        assert!(ip(&format!("neigh show {}", dst.next_hop)).contains("09:09 PERMANENT"));
        ip(&format!("neigh del {} dev eth0", dst.next_hop));
        lab.expect(id, dst, Cause::NeighbourMac);
    });
}

#[test]
fn a_flush_of_the_table_interrupts_nothing() {
    each_version(|lab, v| {
        ip(&format!("neigh add {} dev eth0 lladdr {} nud reachable", v.host(0, 2), far_mac(0)));
        lab.connect_routed(v);
        ip("neigh flush dev eth0");
        lab.expect_silence();
        lab.advance(Duration::from_secs(4));
        lab.expect_silence();
    });
}

#[test]
fn announces_our_new_mac() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        let far_entry = format!("neigh show {} dev far0", dst.source);
        assert!(lab.far_ip(&far_entry).contains(&dst.source_mac.to_string()));
        ip(&format!("link set eth0 address {NEW_MAC}"));
        lab.expect(id, Dst { source_mac: NEW_MAC, ..dst }, Cause::OwnMac);
        wait_for(|| lab.far_ip(&far_entry).contains(&NEW_MAC.to_string()));
    });
}

#[test]
fn gives_up_on_a_silent_neighbour_and_returns_when_it_answers() {
    each_version(|lab, v| {
        let id = lab.tracker.track(flow_to(v.host(0, 9)), lab.now);
        assert!(
            matches!(lab.tracker.path(id), Path::Resolving { source, .. } if source == v.host(0, 1))
        );
        lab.advance(Duration::from_secs(4));
        lab.expect_broken(id, Reason::NoAnswer);
        lab.far_ip(&format!("address add {} dev far0", v.address(0, 9)));
        wait_for(|| {
            lab.advance(PAST_THE_RATE_LIMIT);
            lab.tracker.path(id).dst().is_some_and(|dst| dst.next_hop_mac == far_mac(0))
        });
    });
}

#[test]
fn answers_at_once_if_the_kernel_knows_the_neighbour() {
    each_version(|lab, v| {
        let socket = UdpSocket::bind((v.host(0, 1), 0)).unwrap();
        socket.send_to(b"", (v.host(0, 2), 9)).unwrap();
        wait_for(|| ip(&format!("neigh show {}", v.host(0, 2))).contains("lladdr"));
        let id = lab.tracker.track(flow_to(v.host(0, 2)), lab.now);
        assert_eq!(lab.tracker.path(id).dst().map(|dst| dst.next_hop_mac), Some(far_mac(0)));
    });
}

#[test]
fn resolves_through_the_kernel_without_privilege() {
    each_version(|lab, v| {
        let mut sets = capabilities(None).unwrap();
        let all = std::mem::replace(&mut sets.effective, CapabilitySet::empty());
        set_capabilities(None, sets).unwrap();
        lab.tracker = Tracker::new().unwrap();
        let (_, dst) = lab.connect(flow_to(v.host(0, 2)));
        sets.effective = all;
        set_capabilities(None, sets).unwrap();
        assert_eq!(dst.next_hop_mac, far_mac(0));
        assert!(ip(&format!("neigh show {}", v.host(0, 2))).contains("lladdr"));
    });
}
