//! Bonds, carriers, and addresses on the move.

use uwarp_neigh::kernel::Notice;
use uwarp_neigh::{Cause, Dst, Event, IfIndex, Interface, Mtu, Reason};

use crate::script::*;

const OTHER: IfIndex = IfIndex(5);

#[test]
fn a_failover_reaches_the_flows_on_the_bond_and_above_it() {
    let (mut s, id) = Script::new();
    let failover = [changed(id, DST, Cause::Failover)];
    assert_eq!(s.notify(Notice::Failover(ETH)), failover);
    s.notify(Notice::Interface(ethernet(OTHER)));
    assert_eq!(s.notify(Notice::Failover(OTHER)), []);
    s.notify(Notice::Interface(Interface { parent: Some(OTHER), ..ethernet(ETH) }));
    assert_eq!(s.notify(Notice::Failover(OTHER)), failover);
    s.notify(Notice::Interface(ethernet(ETH)));
    s.notify(Notice::Interface(Interface { master: Some(ETH), ..ethernet(OTHER) }));
    assert_eq!(s.notify(Notice::Failover(OTHER)), failover);
}

#[test]
fn a_move_of_our_address_is_reported_and_announced_though_the_dst_holds() {
    let (mut s, id) = Script::new();
    s.notify(Notice::Interface(ethernet(OTHER)));
    assert_eq!(s.notify(Notice::Address(our_address(OTHER))), []);
    let events = s.notify(Notice::AddressGone(our_address(ETH)));
    assert_eq!(events, [changed(id, DST, Cause::AddressMoved)]);
    assert_eq!(s.wait(ms(60_000)), []);
    assert_eq!(s.kernel().announced, [(OTHER, mac(1), OURS); 3]);
}

#[test]
fn an_address_on_two_interfaces_moves_when_the_first_goes_down() {
    let (mut s, _) = Script::new();
    s.notify(Notice::Interface(ethernet(OTHER)));
    s.notify(Notice::Address(our_address(OTHER)));
    s.notify(Notice::Interface(Interface { up: false, ..ethernet(ETH) }));
    assert_eq!(s.kernel().announced, [(OTHER, mac(1), OURS)]);
}

#[test]
fn an_address_is_gone_after_ten_seconds_on_end_and_that_is_said_once() {
    let (mut s, id) = Script::new();
    let gone = Notice::AddressGone(our_address(ETH));
    assert_eq!(s.notify(gone.clone()), [lost(id, Reason::SourceNotLocal)]);
    assert_eq!(s.wait(ms(9999)), []);
    assert_eq!(s.notify(Notice::Address(our_address(ETH))), [changed(id, DST, Cause::Restored)]);
    assert_eq!(s.kernel().announced, [(ETH, mac(1), OURS)]);
    s.notify(gone);
    assert_eq!(s.wait(ms(9999)), []);
    assert_eq!(s.wait(ms(1)), [Event::SourceGone(id)]);
    assert_eq!(s.wait(ms(60_000)), []);
}

#[test]
fn a_carrier_that_returns_unannounced_is_found_within_as_long_as_it_was_away() {
    for away in [1, 5, 300, 900].map(ms) {
        let (mut s, id) = Script::new();
        let down = Notice::Interface(Interface { up: false, ..ethernet(ETH) });
        assert_eq!(s.notify(down), [lost(id, Reason::LinkDown)]);
        assert_eq!(s.wait(away), []);
        s.kernel().interfaces = Some(vec![ethernet(ETH)]);
        assert_eq!(s.wait(away), [changed(id, DST, Cause::Restored)], "{away:?}");
    }
}

#[test]
fn a_carrier_that_stays_away_is_left_to_its_notice() {
    let (mut s, id) = Script::new();
    s.notify(Notice::Interface(Interface { up: false, ..ethernet(ETH) }));
    s.wait(ms(2000));
    s.kernel().interfaces = Some(vec![ethernet(ETH)]);
    assert_eq!(s.wait(ms(5000)), []);
    assert_eq!(s.notify(Notice::Interface(ethernet(ETH))), [changed(id, DST, Cause::Restored)]);
}

#[test]
fn a_mac_set_while_the_link_is_down_is_announced_when_it_comes_up() {
    let (mut s, id) = Script::new();
    let renamed = Interface { mac: mac(8), ..ethernet(ETH) };
    let events = s.notify(Notice::Interface(Interface { up: false, ..renamed.clone() }));
    assert_eq!(events, [lost(id, Reason::LinkDown)]);
    s.wait(ms(5000));
    assert_eq!(s.kernel().announced, []);
    let events = s.notify(Notice::Interface(renamed));
    assert_eq!(events, [changed(id, Dst { source_mac: mac(8), ..DST }, Cause::OwnMac)]);
    assert_eq!(s.kernel().announced, [(ETH, mac(8), OURS)]);
}

#[test]
fn our_address_is_announced_when_the_link_comes_back() {
    let (mut s, id) = Script::new();
    s.notify(Notice::Interface(Interface { up: false, ..ethernet(ETH) }));
    assert_eq!(s.notify(Notice::Interface(ethernet(ETH))), [changed(id, DST, Cause::Restored)]);
    assert_eq!(s.kernel().announced, [(ETH, mac(1), OURS)]);
}

#[test]
fn with_arp_off_frames_go_to_our_own_mac_as_the_kernels_do() {
    let (mut s, _) = Script::new();
    s.notify(Notice::Interface(Interface { arp: false, ..ethernet(ETH) }));
    let id = s.track(on_link(3));
    assert_eq!(s.cache.path(id).dst().map(|dst| dst.next_hop_mac), Some(mac(1)));
    assert_eq!((s.wait(ms(60_000)), &s.kernel().probes), (vec![], &vec![]));
}

#[test]
fn a_listing_that_fails_is_tried_again() {
    let (mut s, id) = Script::new();
    s.kernel().interfaces = None;
    assert_eq!(s.notify(Notice::InterfacesUnknown), []);
    s.kernel().interfaces = Some(vec![Interface { mtu: Mtu(9000), ..ethernet(ETH) }]);
    assert_eq!(s.wait(ms(20)), [changed(id, Dst { mtu: Mtu(9000), ..DST }, Cause::Mtu)]);
}
