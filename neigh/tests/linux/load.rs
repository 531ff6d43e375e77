//! Changes that come in floods, or while we are looking.

use std::net::Ipv6Addr;
use std::thread;
use std::time::Duration;

use clock::Instant;
use uwarp_neigh::{Cause, Dst, FlowId, Path};

use crate::interfaces::readable;
use crate::lab::Version::{V4, V6};
use crate::lab::{DEADLINE, Lab, NEW_MAC, each_version, flow_to, ip, ip_batch};

fn bystander(number: u32) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0xff, (number >> 16) as u16, number as u16, 0, 0, 0)
}

fn many_routes(count: u32) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("route add {}/80 dev eth1", bystander(number)))
}

/// Runs the tracker by its descriptor and the real clock until the flow has this dst.
fn run_live(lab: &mut Lab, id: FlowId, dst: Dst) {
    let start = Instant::now();
    while lab.tracker.path(id) != Path::Ready(dst) {
        assert!(start.elapsed() < DEADLINE && readable(&lab.tracker, DEADLINE));
        lab.tracker.process(Instant::now());
    }
}

#[test]
fn finds_a_route_change_whose_notice_overflowed() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        ip_batch(many_routes(5000));
        ip(&format!("{} route replace default via {}", v.flag(), v.host(0, 3)));
        lab.expect(id, Dst { next_hop: v.host(0, 3), ..dst }, Cause::Route);
        // The subscription is whole again afterwards.
        lab.advance(Duration::from_millis(200));
        ip(&format!("{} route replace default via {}", v.flag(), dst.next_hop));
        lab.expect(id, dst, Cause::Route);
    });
}

#[test]
fn finds_a_route_change_amid_100_000_others() {
    let mut lab = Lab::new();
    let (id, dst) = lab.connect_routed(V4);
    let change = format!("route replace default via {}", V4.host(0, 3));
    let mut commands: Vec<_> = many_routes(100_000).collect();
    commands.insert(90_000, change);
    let loader = thread::spawn(|| ip_batch(commands));
    run_live(&mut lab, id, Dst { next_hop: V4.host(0, 3), ..dst });
    loader.join().unwrap();
}

#[test]
fn finds_a_new_mac_whose_notice_overflowed() {
    let mut lab = Lab::new();
    let (id, dst) = lab.connect_routed(V6);
    // Permanent entries do not count against the limit that all namespaces share.
    let entry =
        |address| format!("neigh replace {address} dev eth0 lladdr {NEW_MAC} nud permanent");
    ip_batch((0..2000).map(|number| entry(bystander(number).into())).chain([entry(dst.next_hop)]));
    lab.expect(id, Dst { next_hop_mac: NEW_MAC, ..dst }, Cause::NeighbourMac);
}

#[test]
fn finds_a_link_change_whose_notice_overflowed() {
    let mut lab = Lab::new();
    let (id, dst) = lab.connect_routed(V4);
    let noise = (0..2000).map(|number| format!("link set eth1 mtu {}", 1400 + number % 2));
    ip_batch(noise.chain([format!("link set eth0 address {NEW_MAC}")]));
    lab.expect(id, Dst { source_mac: NEW_MAC, ..dst }, Cause::OwnMac);
}

#[test]
fn keeps_up_with_changes_that_race_with_its_questions() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        let other = lab.connect(flow_to(v.host(0, 3))).1;
        for _ in 0..20 {
            for (verb, next_hop) in [("add", other.next_hop), ("del", dst.next_hop)] {
                let command = format!("route {verb} {} via {}", v.host(2, 7), other.next_hop);
                let changer = thread::spawn(move || ip(&command));
                run_live(lab, id, Dst { next_hop, ..dst });
                changer.join().unwrap();
            }
        }
    });
}
