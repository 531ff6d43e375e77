//! Changes to routes, rules and nexthop objects.

use std::net::SocketAddrV6;
use std::time::Duration;

use uwarp_neigh::{Cause, Dst, Flow, Mtu, Path, Reason};

use crate::lab::Version::{V4, V6};
use crate::lab::{Lab, each_version, far_mac, flow_to, ip, sysctl};

#[test]
fn resolves_a_peer_on_the_link() {
    each_version(|lab, v| {
        let (_, dst) = lab.connect(flow_to(v.host(1, 2)));
        assert_eq!((dst.interface, dst.source), (lab.index("eth1"), v.host(1, 1)));
        assert_eq!((dst.next_hop, dst.next_hop_mac), (v.host(1, 2), far_mac(1)));
        assert_eq!((dst.mtu, dst.local), (Mtu(1500), false));
        assert!(ip("link show eth1").contains(&format!("link/ether {}", dst.source_mac)));
    });
}

#[test]
fn follows_a_route_that_is_replaced_overridden_and_deleted() {
    each_version(|lab, v| {
        let (id, first) = lab.connect_routed(v);
        let second = lab.through(first, 0, v.host(0, 3));
        let third = lab.through(first, 1, v.host(1, 2));
        ip(&format!("{} route replace default via {}", v.flag(), second.next_hop));
        lab.expect(id, second, Cause::Route);
        ip(&format!("route add {} via {}", v.host(2, 8), third.next_hop));
        lab.expect_silence();
        ip(&format!("route add {} via {}", v.host(2, 7), third.next_hop));
        lab.expect(id, third, Cause::Route);
        ip(&format!("route del {}", v.host(2, 7)));
        lab.expect(id, second, Cause::Route);
        ip(&format!("{} route del default", v.flag()));
        lab.expect_broken(id, Reason::NoRoute);
        ip(&format!("{} route add default via {}", v.flag(), second.next_hop));
        lab.expect(id, second, Cause::Restored);
    });
}

#[test]
fn names_each_kind_of_refusing_route() {
    each_version(|lab, v| {
        let (id, _) = lab.connect_routed(v);
        for (kind, reason) in [
            ("unreachable", Reason::Unreachable),
            ("prohibit", Reason::Prohibited),
            ("blackhole", Reason::Blackhole),
        ] {
            ip(&format!("route replace {kind} {}", v.host(2, 7)));
            lab.expect_broken(id, reason);
        }
    });
}

#[test]
fn flows_that_start_in_a_burst_get_their_own_routes_where_ports_matter() {
    each_version(|lab, v| {
        let (_, first) = lab.connect_routed(v);
        let second = v.host(1, 2);
        let next_hops = |lab: &mut Lab| -> Vec<_> {
            let flow = |local_port| Flow { local_port, ..flow_to(v.host(2, 7)) };
            (4640..4704).map(|port| lab.tracker.route(&flow(port)).unwrap().gateway).collect()
        };
        assert!(next_hops(lab).iter().all(|&hop| hop == Some(first.next_hop)));

        ip(&format!("{} route add default via {second} table 7", v.flag()));
        ip(&format!("{} rule add ipproto tcp sport 4660 table 7", v.flag()));
        let moved = next_hops(lab).into_iter().map(|hop| hop == Some(second));
        assert!(moved.eq((4640..4704).map(|port| port == 4660)));
    });
}

#[test]
fn a_rule_moves_only_the_flows_that_it_matches() {
    each_version(|lab, v| {
        let (plain, dst) = lab.connect_routed(v);
        ip(&format!("{} route add default via {} table 7", v.flag(), v.host(1, 2)));
        let flow = flow_to(v.host(2, 7));
        for (selector, matching) in [
            (format!("from {}", v.host(1, 1)), Flow { local: Some(v.host(1, 1)), ..flow }),
            ("tos 0x10".into(), Flow { tos: 0x12, ..flow }),
            ("ipproto tcp sport 4660".into(), Flow { local_port: 4660, ..flow }),
            ("ipproto tcp dport 4660".into(), Flow { remote: (v.host(2, 7), 4660).into(), ..flow }),
        ] {
            let (id, before) = lab.connect(matching);
            let after = lab.through(before, 1, v.host(1, 2));
            ip(&format!("{} rule add {selector} table 7", v.flag()));
            lab.expect(id, after, Cause::Route);
            ip(&format!("{} rule del {selector} table 7", v.flag()));
            lab.expect(id, before, Cause::Route);
            lab.tracker.untrack(id);
            lab.expect_silence();
        }
        assert_eq!(lab.tracker.path(plain), Path::Ready(dst));
    });
}

#[test]
fn spreads_flows_over_ecmp_and_gathers_them_when_a_member_goes() {
    each_version(|lab, v| {
        sysctl(v.pick("ipv4/fib_multipath_hash_policy", "ipv6/fib_multipath_hash_policy"), 1);
        let (first, dst) = lab.connect_routed(v);
        let flows = (1..40).map(|local_port| Flow { local_port, ..flow_to(v.host(2, 7)) });
        let ids: Vec<_> = flows.map(|flow| lab.connect(flow).0).chain([first]).collect();
        let (old, new) = (v.host(0, 2), v.host(0, 3));
        ip(&format!("{} route replace default nexthop via {old} nexthop via {new}", v.flag()));
        lab.settle();
        let stayed = ids.iter().filter(|id| lab.tracker.path(**id) == Path::Ready(dst)).count();
        assert!(0 < stayed && stayed < ids.len(), "{stayed} flows stayed");
        ip(&format!("{} route replace default via {new}", v.flag()));
        for id in ids {
            lab.expect(id, Dst { next_hop: new, ..dst }, Cause::Route);
        }
    });
}

#[test]
fn follows_a_nexthop_object_that_no_route_notice_mentions() {
    each_version(|lab, v| {
        sysctl("ipv4/nexthop_compat_mode", 0);
        ip(&format!("nexthop add id 1 via {} dev eth0", v.host(0, 2)));
        ip(&format!("{} route add default nhid 1", v.flag()));
        let (id, dst) = lab.connect(flow_to(v.host(2, 7)));
        let moved = lab.through(dst, 1, v.host(1, 2));
        ip(&format!("nexthop replace id 1 via {} dev eth1", moved.next_hop));
        lab.expect(id, moved, Cause::Route);
    });
}

#[test]
fn an_ipv4_route_may_have_an_ipv6_gateway() {
    let mut lab = Lab::new();
    let (id, dst) = lab.connect_routed(V4);
    let moved = lab.through(dst, 1, V6.host(1, 2));
    ip(&format!("-4 route replace default via inet6 {} dev eth1", moved.next_hop));
    lab.expect(id, moved, Cause::Route);
}

#[test]
fn takes_the_least_of_the_mtus() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        ip("link set eth0 mtu 1450");
        lab.expect(id, Dst { mtu: Mtu(1450), ..dst }, Cause::Mtu);
        ip(&format!("{} route replace default via {} mtu 1400", v.flag(), dst.next_hop));
        lab.expect(id, Dst { mtu: Mtu(1400), ..dst }, Cause::Mtu);
        assert!(lab.tracker.too_big(id, Mtu(1300), lab.now));
        lab.expect(id, Dst { mtu: Mtu(1300), ..dst }, Cause::Mtu);
    });
}

#[test]
fn follows_a_redirect_only_if_the_host_accepts_them() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        lab.far_ip("address add fe80::3/64 dev far0 nodad");
        let better = v.pick(v.host(0, 3), "fe80::3".parse().unwrap());
        let accept = |value| {
            for interface in ["all", "eth0"] {
                let version = v.pick("ipv4", "ipv6");
                sysctl(&format!("{version}/conf/{interface}/accept_redirects"), value);
            }
        };
        accept(0);
        assert!(!lab.tracker.redirect(id, dst.next_hop, better, lab.now));
        accept(1);
        assert!(!lab.tracker.redirect(id, dst.next_hop, v.host(1, 2), lab.now));
        lab.expect_silence();
        assert!(lab.tracker.redirect(id, dst.next_hop, better, lab.now));
        lab.settle();
        lab.advance(Duration::from_millis(10));
        lab.expect(id, Dst { next_hop: better, ..dst }, Cause::Redirect);
    });
}

#[test]
fn a_peer_on_this_host_is_reached_by_loopback() {
    each_version(|lab, v| {
        let loopback = v.pick("127.1.2.3", "::1").parse().unwrap();
        for (remote, local) in [(v.host(0, 1), None), (loopback, None), (loopback, Some(loopback))]
        {
            let id = lab.tracker.track(Flow { local, ..flow_to(remote) }, lab.now);
            let dst = lab.tracker.path(id).dst().expect("ready at once");
            assert_eq!((dst.local, dst.interface), (true, lab.index("lo")));
        }
    });
}

#[test]
fn a_link_local_peer_is_sought_on_the_link_of_its_scope() {
    let mut lab = Lab::new();
    let peer = "fe80::2".parse().unwrap();
    for link in [0, 1] {
        lab.far_ip(&format!("address add {peer}/64 dev far{link} nodad"));
        let scope = lab.index(&format!("eth{link}"));
        let (_, dst) = lab.connect(Flow::to(SocketAddrV6::new(peer, 1, 0, scope.0).into()));
        assert_eq!((dst.interface, dst.next_hop_mac), (scope, far_mac(link)));
    }
    assert_eq!(lab.tracker.route(&flow_to(peer.into())), Err(Reason::NoScope));
}

#[test]
fn chooses_the_source_as_the_kernel_does_and_honours_a_given_one() {
    each_version(|lab, v| {
        let (gateway, preferred) = (v.host(0, 2), v.host(1, 1));
        ip(&format!("{} route add default via {gateway} src {preferred}", v.flag()));
        let mut source = |local| {
            lab.tracker.route(&Flow { local, ..flow_to(v.host(2, 7)) }).map(|route| route.source)
        };
        assert_eq!(source(None), Ok(preferred));
        assert_eq!(source(Some(v.host(0, 1))), Ok(v.host(0, 1)));
        assert_eq!(source(Some(v.host(0, 9))), Err(Reason::SourceNotLocal));
        assert_eq!(source(v.pick("127.0.0.1", "::1").parse().ok()), Err(Reason::NoRoute));
    });
}

#[test]
fn refuses_a_broadcast_address() {
    assert_eq!(Lab::new().tracker.route(&flow_to(V4.host(0, 255))), Err(Reason::NotUnicast));
}
