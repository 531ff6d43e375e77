//! Probing, and whose word counts.

use uwarp_neigh::kernel::{Entry, Notice, Trust};
use uwarp_neigh::{Cause, Dst, Path, Reason};

use crate::script::*;

const MOVED: Dst = Dst { next_hop_mac: mac(9), ..DST };

fn entry(last: u8, trust: Trust) -> Notice {
    Notice::Neighbour(hop(GATEWAY), Some(Entry { mac: mac(last), trust }))
}

#[test]
fn our_probe_outweighs_an_entry_that_the_kernel_merely_repeats() {
    let (mut s, id) = Script::new();
    s.kernel().alive.insert(GATEWAY, mac(9));
    assert_eq!(s.suspect(id), [changed(id, MOVED, Cause::NeighbourMac)]);
    assert_eq!(s.kernel().probes, [(GATEWAY, None)]);
    assert_eq!(s.notify(Notice::NeighboursUnknown), []);
    assert_eq!(s.notify(entry(2, Trust::Stale)), []);
    assert_eq!(s.notify(entry(2, Trust::Reachable)), []);
    assert_eq!(s.wait(ms(60_000)), []);
}

#[test]
fn constant_suspicion_is_rate_limited_but_never_dropped() {
    let (mut s, id) = Script::new();
    for _ in 0..400 {
        assert_eq!((s.suspect(id), s.wait(ms(1))), (vec![], vec![]));
    }
    assert_eq!(s.kernel().probes.len(), 11);
    s.kernel().alive.insert(GATEWAY, mac(9));
    assert_eq!(s.suspect(id), []);
    assert_eq!(s.wait(ms(40)), [changed(id, MOVED, Cause::NeighbourMac)]);
}

#[test]
fn an_answer_that_nobody_asked_for_changes_nothing() {
    let (mut s, _) = Script::new();
    assert_eq!(s.notify(Notice::Answer(hop(GATEWAY), Some(mac(9)))), []);
}

#[test]
fn a_fixed_entry_is_neither_probed_nor_overridden() {
    let (mut s, id) = Script::new();
    assert_eq!(s.notify(entry(9, Trust::Fixed)), [changed(id, MOVED, Cause::NeighbourMac)]);
    assert_eq!(s.suspect(id), []);
    assert_eq!(s.notify(Notice::Announcement(hop(GATEWAY), mac(2))), []);
    assert_eq!(s.wait(ms(600_000)), []);
    assert_eq!(s.kernel().probes, []);
}

#[test]
fn a_deleted_entrys_mac_serves_until_the_neighbour_has_been_silent_for_three_seconds() {
    let (mut s, id) = Script::new();
    s.kernel().alive.clear();
    assert_eq!(s.notify(Notice::Neighbour(hop(GATEWAY), None)), []);
    assert_eq!(s.wait(ms(2999)), []);
    assert_eq!(s.wait(ms(100)), [lost(id, Reason::NoAnswer)]);
}

#[test]
fn a_neighbour_that_returns_within_a_minute_is_found_in_40_ms() {
    for away in [500, 60_000] {
        let (mut s, id) = Script::new();
        s.kernel().alive.clear();
        s.suspect(id);
        s.wait(ms(away));
        s.kernel().alive.insert(GATEWAY, mac(2));
        assert_eq!(s.wait(ms(40)), [changed(id, DST, Cause::Restored)]);
    }
}

#[test]
fn a_neighbour_that_stays_away_is_probed_once_a_second() {
    let (mut s, id) = Script::new();
    s.kernel().alive.clear();
    s.suspect(id);
    s.wait(ms(80_000));
    s.kernel().probes.clear();
    s.wait(ms(10_000));
    assert_eq!(s.kernel().probes.len(), 10);
}

#[test]
fn a_new_flow_to_a_silent_neighbour_gets_a_wait_of_its_own() {
    let (mut s, _) = Script::new();
    let first = s.track(on_link(9));
    assert_eq!(s.wait(ms(5000)), [lost(first, Reason::NoAnswer)]);
    let second = s.track(on_link(9));
    assert!(matches!(s.cache.path(second), Path::Resolving { .. }));
    assert_eq!(s.wait(ms(2900)), []);
    assert_eq!(s.wait(ms(500)), [lost(second, Reason::NoAnswer)]);
}

#[test]
fn a_mac_outlives_its_last_flow_for_the_next_one() {
    let (mut s, _) = Script::new();
    let first = s.track(on_link(3));
    s.wait(ms(0));
    s.cache.untrack(first);
    s.wait(ms(1000));
    let second = s.track(on_link(3));
    assert_eq!(s.cache.path(second).dst().map(|dst| dst.next_hop_mac), Some(mac(3)));
    assert_eq!(s.kernel().probes.len(), 1);
}

#[test]
fn dead_neighbours_do_not_delay_a_live_one() {
    let (mut s, id) = Script::new();
    (10..250).for_each(|host| _ = s.track(on_link(host)));
    s.now += ms(10);
    s.cache.notify(entry(9, Trust::Stale), s.now);
    s.cache.process(s.now);
    assert_eq!(s.cache.poll_event(), Some(changed(id, MOVED, Cause::NeighbourMac)));
}

#[test]
fn a_deleted_entry_is_probed_at_once_however_recent_the_last_doubt() {
    let (mut s, id) = Script::new();
    assert_eq!((s.suspect(id), s.wait(ms(1))), (vec![], vec![]));
    s.kernel().alive.insert(GATEWAY, mac(9));
    let events = s.notify(Notice::Neighbour(hop(GATEWAY), None));
    assert_eq!(events, [changed(id, MOVED, Cause::NeighbourMac)]);
}
