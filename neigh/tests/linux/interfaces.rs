//! Changes to interfaces and addresses, and the tracker's own descriptors.

use std::collections::BTreeSet;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use clock::Instant;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_getfd};
use uwarp_neigh::{Cause, Dst, Event, Path, Reason, Tracker};

use crate::lab::Version::V4;
use crate::lab::{DEADLINE, Lab, each_version, flow_to, ip, wait_for};

pub(crate) fn readable(tracker: &Tracker, within: Duration) -> bool {
    let timeout = Timespec::try_from(within).unwrap();
    let wait = || poll(&mut [PollFd::new(tracker, PollFlags::IN)], Some(&timeout));
    rustix::io::retry_on_intr(wait).unwrap() == 1
}

#[test]
fn waits_out_a_lost_carrier() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        lab.far_ip("link set far0 down");
        lab.expect_broken(id, Reason::LinkDown);
        lab.advance(Duration::from_secs(60));
        lab.far_ip("link set far0 up");
        lab.expect(id, dst, Cause::Restored);
    });
}

#[test]
fn reports_a_gap_that_ended_before_we_looked() {
    each_version(|lab, v| {
        let (flow, dst) = lab.connect_routed(v);
        lab.far_ip("link set far0 down");
        lab.far_ip("link set far0 up");
        let expected = Event::Changed { flow, path: Path::Ready(dst), cause: Cause::Restored };
        wait_for(|| {
            lab.settle();
            lab.events.contains(&expected)
        });
    });
}

#[test]
fn falls_back_on_another_route_when_a_link_goes_down() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        let backup = lab.through(dst, 1, v.host(1, 2));
        ip(&format!("{} route add default via {} metric 2000", v.flag(), backup.next_hop));
        lab.expect_silence();
        ip("link set eth0 down");
        lab.expect(id, backup, Cause::Route);
    });
}

#[test]
fn moves_to_an_interface_that_was_made_later() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect_routed(v);
        ip("link del eth1");
        lab.add_link(1);
        let moved = lab.through(dst, 1, v.host(1, 2));
        ip(&format!("{} route replace default via {}", v.flag(), moved.next_hop));
        lab.expect(id, moved, Cause::Route);
    });
}

#[test]
fn follows_and_announces_an_address_that_moves_to_a_macvlan() {
    each_version(|lab, v| {
        let (id, dst) = lab.connect(flow_to(v.host(0, 2)));
        ip("link add upper link eth0 up type macvlan");
        ip(&format!("address del {} dev eth0", v.address(0, 1)));
        lab.expect_broken(id, Reason::SourceNotLocal);
        ip(&format!("address add {} dev upper", v.address(0, 1)));
        let upper = lab.tracker.interface(lab.index("upper")).unwrap();
        let moved = Dst { interface: upper.index, source_mac: upper.mac, ..dst };
        lab.expect(id, moved, Cause::AddressMoved);
        let far_entry = format!("neigh show {} dev far0", dst.source);
        wait_for(|| lab.far_ip(&far_entry).contains(&moved.source_mac.to_string()));
        lab.advance(Duration::from_secs(11));
        lab.expect_silence();
    });
}

#[test]
fn reports_an_address_that_stays_away() {
    each_version(|lab, v| {
        let (id, _) = lab.connect(flow_to(v.host(0, 2)));
        ip(&format!("address del {} dev eth0", v.address(0, 1)));
        lab.expect_broken(id, Reason::SourceNotLocal);
        lab.advance(Duration::from_secs(11));
        assert_eq!(lab.events, [Event::SourceGone(id)]);
    });
}

#[test]
fn sends_on_a_bridge_and_lists_its_members() {
    each_version(|lab, v| {
        ip("link add br0 up type bridge mcast_snooping 0");
        ip("link set eth0 master br0");
        ip(&format!("address del {} dev eth0", v.address(0, 1)));
        ip(&format!("address add {} dev br0", v.address(0, 1)));
        lab.settle();
        assert_eq!(lab.events, [Event::Interfaces]);
        assert_eq!(lab.tracker.members().collect::<Vec<_>>(), [lab.index("eth0")]);
        assert_eq!(lab.connect(flow_to(v.host(0, 2))).1.interface, lab.index("br0"));
        ip("link set eth0 nomaster");
        lab.settle();
        assert!(lab.events.contains(&Event::Interfaces));
        assert_eq!(lab.tracker.members().count(), 0);
        assert!(lab.tracker.interfaces().any(|it| it.name == "eth0"));
    });
}

#[test]
fn serves_only_our_own_addresses_on_ethernet_and_loopback() {
    each_version(|lab, v| {
        ip("tuntap add tun0 mode tun");
        ip("link set tun0 up");
        ip(&format!("address add {} dev tun0", v.address(2, 1)));
        let mut serves = |ip| lab.tracker.serves((ip, 0).into()).map(|interface| interface.name);
        assert_eq!(serves(v.host(1, 1)), Ok("eth1".into()));
        assert_eq!(serves(v.pick("127.0.0.9", "::1").parse().unwrap()), Ok("lo".into()));
        assert_eq!(serves(v.host(1, 2)), Err(Reason::SourceNotLocal));
        assert_eq!(serves(v.host(2, 1)), Err(Reason::NotEthernet));
        assert_eq!(lab.tracker.route(&flow_to(v.host(2, 2))), Err(Reason::NotEthernet));
    });
}

#[test]
fn lists_every_descriptor_and_each_closes_on_exec() {
    fn is_send(_: &impl Send) {}
    let lab = Lab::new();
    is_send(&lab.tracker);
    let listed: BTreeSet<_> = lab.tracker.descriptors().into_iter().collect();
    let epoll = lab.tracker.as_fd().as_raw_fd();
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{epoll}")).unwrap();
    let polled = info.lines().filter_map(|it| it.strip_prefix("tfd:")?.split_whitespace().next());
    let known: BTreeSet<i32> = polled.map(|fd| fd.parse().unwrap()).chain([epoll]).collect();
    // Only the two sockets for questions, about routes and about IPsec, are not polled.
    assert!(listed.is_superset(&known) && listed.len() == known.len() + 2);
    for fd in listed {
        // SAFETY: the tracker holds the descriptor open.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        assert!(fcntl_getfd(fd).unwrap().contains(FdFlags::CLOEXEC));
    }
}

#[test]
fn the_descriptor_alone_drives_the_timers() {
    let mut lab = Lab::new();
    let id = lab.tracker.track(flow_to(V4.host(0, 9)), Instant::now());
    let mut wake_ups = 0;
    while lab.tracker.path(id) != Path::Broken(Reason::NoAnswer) {
        assert!(readable(&lab.tracker, DEADLINE));
        lab.tracker.process(Instant::now());
        wake_ups += 1;
    }
    assert!(wake_ups < 100, "the descriptor was readable {wake_ups} times");
}
