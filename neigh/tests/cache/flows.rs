//! Tracking, sharing of answers, and the cost of it all.

use uwarp_neigh::kernel::Notice;
use uwarp_neigh::{Cause, Dst, Flow, Mtu, Path, Reason};

use crate::script::*;

#[test]
fn a_notice_that_changes_nothing_raises_nothing() {
    let (mut s, _) = Script::new();
    assert_eq!(s.notify(Notice::RoutesUnknown), []);
    assert_eq!(s.notify(Notice::InterfacesUnknown), []);
    assert_eq!(s.notify(Notice::NeighboursUnknown), []);
    assert_eq!(s.wait(ms(600_000)), []);
}

#[test]
fn a_route_to_elsewhere_prompts_no_question() {
    let (mut s, _) = Script::new();
    s.kernel().questions = 0;
    for prefix in ["203.0.113.8/29", "203.0.113.6/32", "198.51.100.0/24", "::/0"] {
        s.notify(Notice::Route(prefix.parse().unwrap()));
    }
    assert_eq!(s.kernel().questions, 0);
    s.notify(Notice::Route("203.0.113.7/32".parse().unwrap()));
    assert_eq!(s.kernel().questions, 1);
}

#[test]
fn ten_thousand_flows_share_one_question_and_are_rebuilt_in_bounded_steps() {
    let (mut s, _) = Script::new();
    for local_port in 1..10_000 {
        s.cache.track(Flow { local_port, ..Flow::to((REMOTE, 7471).into()) }, s.now);
    }
    s.kernel().route_mtu = Some(Mtu(1400));
    s.kernel().questions = 0;
    s.cache.notify(Notice::RoutesUnknown, s.now);
    s.cache.process(s.now);
    let first_share = std::iter::from_fn(|| s.cache.poll_event()).count();
    assert!((1..=1024).contains(&first_share));
    assert_eq!(s.cache.poll_timeout(), Some(s.now));
    assert_eq!(first_share + s.wait(ms(0)).len(), 10_000);
    assert_eq!(s.kernel().questions, 1);
}

#[test]
fn finds_a_change_that_was_announced_before_it_was_made() {
    let (mut s, id) = Script::new();
    s.wait(ms(10_000));
    assert_eq!(s.notify(Notice::RoutesUnknown), []);
    s.kernel().gateway = None;
    assert_eq!(s.wait(ms(2)), [lost(id, Reason::NoRoute)]);
}

#[test]
fn a_sweep_finds_what_the_kernel_learns_in_silence() {
    let (mut s, id) = Script::new();
    s.wait(ms(10_000));
    s.kernel().route_mtu = Some(Mtu(1400));
    assert_eq!(s.wait(ms(5000)), [changed(id, Dst { mtu: Mtu(1400), ..DST }, Cause::Mtu)]);
}

#[test]
fn an_idle_flow_costs_a_few_questions_a_minute_and_no_flow_costs_nothing() {
    let (mut s, id) = Script::new();
    s.wait(ms(10_000));
    s.kernel().questions = 0;
    s.wait(ms(60_000));
    assert_eq!((s.kernel().questions, s.kernel().probes.len()), (12, 3));
    s.cache.untrack(id);
    s.wait(ms(20_000));
    assert_eq!((s.cache.poll_timeout(), s.kernel().probes.len()), (None, 3));
}

#[test]
fn an_untracked_id_has_no_events_and_never_names_another_flow() {
    let (mut s, old) = Script::new();
    s.kernel().route_mtu = Some(Mtu(1400));
    s.cache.notify(Notice::RoutesUnknown, s.now);
    s.cache.process(s.now);
    s.cache.untrack(old);
    let new = s.track(REMOTE);
    s.cache.untrack(old);
    assert_eq!(s.cache.poll_event(), None);
    assert_eq!(s.cache.path(old), Path::Broken(Reason::Untracked));
    assert!(s.cache.path(new).dst().is_some());
}

#[test]
fn a_flow_tracked_before_its_route_exists_gets_a_source_later() {
    let (mut s, first) = Script::new();
    s.cache.untrack(first);
    s.kernel().gateway = None;
    let id = s.track(REMOTE);
    assert_eq!(s.cache.path(id), Path::Broken(Reason::NoRoute));
    s.kernel().gateway = Some(GATEWAY);
    assert_eq!(s.notify(Notice::RoutesUnknown), [changed(id, DST, Cause::Resolved)]);
}

#[test]
fn mapped_and_wildcard_addresses_mean_what_they_do_to_a_socket() {
    let (mut s, _) = Script::new();
    let mapped = Flow::to("[::ffff:203.0.113.7]:1".parse().unwrap());
    for local in ["::", "::ffff:192.0.2.1"] {
        let id = s.cache.track(Flow { local: local.parse().ok(), ..mapped }, s.now);
        assert_eq!(s.cache.path(id), Path::Ready(DST));
    }
}

#[test]
fn refuses_a_flow_that_makes_no_sense() {
    let (mut s, _) = Script::new();
    for (remote, reason) in [
        ("0.0.0.0:1", Reason::NotUnicast),
        ("224.0.0.1:1", Reason::NotUnicast),
        ("[2001:db8::1]:1", Reason::MixedFamilies),
    ] {
        let flow = Flow { local: Some(OURS), ..Flow::to(remote.parse().unwrap()) };
        assert_eq!(s.cache.route(&flow), Err(reason));
    }
}
