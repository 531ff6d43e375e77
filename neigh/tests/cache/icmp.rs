//! Redirects and reports of a narrower path.

use uwarp_neigh::kernel::Notice;
use uwarp_neigh::{Cause, Dst, Mtu, Path};

use crate::script::*;

const REDIRECTED: Dst = Dst { next_hop: on_link(3), next_hop_mac: mac(3), ..DST };

#[test]
fn a_redirect_moves_the_flow_without_a_pause_and_expires() {
    let (mut s, id) = Script::new();
    assert!(s.cache.redirect(id, GATEWAY, on_link(3), s.now));
    assert_eq!(s.wait(ms(0)), [changed(id, REDIRECTED, Cause::Redirect)]);
    assert_eq!(s.wait(ms(299_000)), []);
    assert_eq!(s.wait(ms(6000)), [changed(id, DST, Cause::Route)]);
}

#[test]
fn a_redirect_from_a_stranger_or_to_an_unfit_gateway_changes_nothing() {
    let (mut s, id) = Script::new();
    assert!(!s.cache.redirect(id, on_link(4), on_link(3), s.now));
    for gateway in [GATEWAY, OURS, REMOTE, [224, 0, 0, 1].into(), "fe80::1".parse().unwrap()] {
        assert!(!s.cache.redirect(id, GATEWAY, gateway, s.now), "{gateway}");
    }
    assert_eq!(s.wait(ms(1000)), []);
}

#[test]
fn a_peer_on_the_link_cannot_redirect() {
    let (mut s, _) = Script::new();
    let id = s.track(GATEWAY);
    assert!(!s.cache.redirect(id, GATEWAY, on_link(3), s.now));
}

#[test]
fn a_redirect_to_a_dead_gateway_is_dropped_unnoticed() {
    let (mut s, id) = Script::new();
    assert!(s.cache.redirect(id, GATEWAY, on_link(9), s.now));
    assert_eq!(s.wait(ms(4000)), []);
    s.kernel().alive.insert(on_link(9), mac(9));
    assert_eq!(s.wait(ms(4000)), []);
    assert_eq!(s.cache.path(id), Path::Ready(DST));
}

#[test]
fn a_new_route_ends_what_was_learnt_about_the_old() {
    let (mut s, id) = Script::new();
    s.cache.redirect(id, GATEWAY, on_link(3), s.now);
    s.wait(ms(0));
    s.cache.too_big(id, Mtu(1000), s.now);
    s.kernel().gateway = Some(on_link(4));
    s.kernel().alive.insert(on_link(4), mac(4));
    let rerouted = Dst { next_hop: on_link(4), next_hop_mac: mac(4), ..DST };
    assert_eq!(s.notify(Notice::RoutesUnknown).last(), Some(&changed(id, rerouted, Cause::Route)));
}

#[test]
fn too_big_lowers_the_mtu_of_all_flows_to_the_peer_and_expires() {
    let (mut s, id) = Script::new();
    let sibling = s.track(REMOTE);
    s.track(GATEWAY);
    assert!(s.cache.too_big(id, Mtu(1000), s.now));
    assert!(!s.cache.too_big(id, Mtu(1200), s.now));
    let both = |dst| [changed(id, dst, Cause::Mtu), changed(sibling, dst, Cause::Mtu)];
    assert_eq!(s.wait(ms(599_000)), both(Dst { mtu: Mtu(1000), ..DST }));
    assert_eq!(s.wait(ms(6000)), both(DST));
}

#[test]
fn too_big_never_raises_the_mtu_nor_takes_it_below_the_floor() {
    let (mut s, id) = Script::new();
    for mtu in [0, 67, 1500, 9000] {
        assert!(!s.cache.too_big(id, Mtu(mtu), s.now), "{mtu}");
    }
    assert!(s.cache.too_big(id, Mtu(68), s.now));
    assert_eq!(s.wait(ms(0)), [changed(id, Dst { mtu: Mtu(576), ..DST }, Cause::Mtu)]);
}
