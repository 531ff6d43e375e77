//! Leaving a dead gateway, going back to it, and staying put when something else is to blame.

use std::net::IpAddr;

use uwarp_neigh::Explanation::{self, *};
use uwarp_neigh::kernel::{Entry, Notice, Trust};
use uwarp_neigh::{Cause, Dst, Event, Feedback, FlowId, Path};

use crate::script::*;

const SECOND: IpAddr = on_link(3);
const THIRD: IpAddr = on_link(4);

/// A flow whose transport sends every millisecond, and gives feedback as TCP would.
struct Sender {
    s: Script,
    id: FlowId,
    /// The gateway that its frames go to.
    via: IpAddr,
    in_doubt: bool,
    /// The gateways that drop frames, though they may answer probes.
    dropping: Vec<IpAddr>,
    peer_stopped: bool,
    round_trip: u64,
    /// How many milliseconds it has spent unanswered.
    stalled: u64,
    tried: Vec<IpAddr>,
}

impl Sender {
    fn new(offered: &[(IpAddr, u32)]) -> Self {
        let (mut s, id) = Script::new();
        s.kernel().offered = offered.to_vec();
        s.kernel().alive.insert(THIRD, mac(4));
        let (dropping, tried) = (Vec::new(), Vec::new());
        let (via, in_doubt, peer_stopped) = (GATEWAY, false, false);
        Self { s, id, via, in_doubt, dropping, peer_stopped, round_trip: 0, stalled: 0, tried }
    }

    fn with_two_gateways() -> Self {
        Self::new(&[(GATEWAY, 0), (SECOND, 0)])
    }

    fn silence(&mut self, gateway: IpAddr) {
        self.s.kernel().alive.remove(&gateway);
        self.dropping.push(gateway);
    }

    fn revive(&mut self) {
        self.s.kernel().alive.insert(GATEWAY, mac(2));
        self.dropping.retain(|it| *it != GATEWAY);
    }

    /// Returns each move that it makes in this time.
    fn run(&mut self, milliseconds: u64) -> Vec<(IpAddr, Explanation)> {
        let mut moves = Vec::new();
        for _ in 0..milliseconds {
            if self.peer_stopped || self.dropping.contains(&self.via) {
                (self.stalled, self.in_doubt) = (self.stalled + 1, true);
                self.tell(Feedback::Stalled { round_trip: ms(self.round_trip) });
            } else if std::mem::take(&mut self.in_doubt) {
                self.tell(Feedback::Confirmed);
            }
            for event in self.s.wait(ms(1)) {
                if let Event::Changed { flow, path: Path::Ready(dst), cause } = event
                    && flow == self.id
                {
                    self.via = dst.next_hop;
                    moves.push((self.via, self.s.cache.explain(flow, cause)));
                }
            }
            while let Some(trial) = self.s.cache.poll_trial() {
                (self.via, self.in_doubt) = (trial.dst.next_hop, true);
                self.tried.extend(trial.tentative.then_some(self.via));
            }
        }
        moves
    }

    fn tell(&mut self, feedback: Feedback) {
        self.s.cache.feedback(self.id, feedback, self.s.now);
    }
}

fn through(host: u8) -> Dst {
    Dst { next_hop: on_link(host), next_hop_mac: mac(host), ..DST }
}

#[test]
fn a_silent_gateway_is_left_within_40_ms_for_the_best_one_that_answers() {
    let mut f = Sender::with_two_gateways();
    f.silence(GATEWAY);
    assert_eq!(f.run(40), [(SECOND, GatewaySilent)]);
    assert_eq!(f.run(100_000), []);

    let mut f = Sender::new(&[(GATEWAY, 0), (SECOND, 0), (THIRD, 0)]);
    f.silence(GATEWAY);
    f.silence(SECOND);
    assert_eq!(f.run(50), [(THIRD, GatewaySilent)]);
}

#[test]
fn a_second_death_is_survived_too() {
    let mut f = Sender::new(&[(GATEWAY, 0), (SECOND, 0), (THIRD, 0)]);
    f.silence(GATEWAY);
    assert_eq!(f.run(5000), [(SECOND, GatewaySilent)]);
    f.silence(SECOND);
    assert_eq!(f.run(50), [(THIRD, GatewaySilent)]);
    f.revive();
    assert_eq!(f.run(1100), []);
    f.silence(THIRD);
    assert_eq!(f.run(50), [(GATEWAY, GatewaySilent)]);
}

#[test]
fn a_gateway_that_forwards_nothing_is_left_after_two_trials() {
    let mut f = Sender::with_two_gateways();
    f.dropping.push(GATEWAY);
    assert_eq!(f.run(300), [(SECOND, GatewayNotForwarding)]);
    assert_eq!(f.tried, [SECOND, SECOND]);
}

#[test]
fn trials_pass_over_a_second_gateway_that_forwards_nothing() {
    let mut f = Sender::new(&[(GATEWAY, 0), (SECOND, 0), (THIRD, 0)]);
    f.dropping.extend([GATEWAY, SECOND]);
    assert_eq!(f.run(700), [(THIRD, GatewayNotForwarding)]);
}

#[test]
fn a_stopped_peer_moves_nothing_whenever_it_wakes() {
    for pause in (5..1500).step_by(15) {
        let mut f = Sender::with_two_gateways();
        f.peer_stopped = true;
        let during = f.run(pause);
        f.peer_stopped = false;
        assert_eq!((during, f.run(400), f.via), (vec![], vec![], GATEWAY), "after {pause} ms");
    }
}

#[test]
fn a_slow_path_gets_longer_before_a_trial() {
    let mut f = Sender::with_two_gateways();
    (f.round_trip, f.peer_stopped) = (400, true);
    assert_eq!((f.run(790), f.tried.len()), (vec![], 0));
    assert_eq!((f.run(30), f.tried.len()), (vec![], 1));
}

#[test]
fn a_gateway_that_was_only_slow_to_answer_is_taken_back_at_once_if_the_other_is_no_good() {
    let mut f = Sender::with_two_gateways();
    f.dropping.push(SECOND);
    f.silence(GATEWAY);
    assert_eq!(f.run(60), [(SECOND, GatewaySilent)]);
    f.revive();
    assert_eq!(f.run(200), [(GATEWAY, GatewayRecovered)]);
}

#[test]
fn a_higher_metric_is_taken_only_when_the_lower_one_is_silent() {
    let mut f = Sender::new(&[(GATEWAY, 1), (SECOND, 2)]);
    f.dropping.push(GATEWAY);
    assert_eq!((f.run(5000), f.tried.len()), (vec![], 0));
    f.silence(GATEWAY);
    assert_eq!(f.run(100), [(SECOND, GatewaySilent)]);
}

#[test]
fn the_flow_goes_back_after_a_hold_that_doubles_with_each_relapse() {
    let mut f = Sender::with_two_gateways();
    for hold in [2000, 4000, 8000] {
        f.silence(GATEWAY);
        assert_eq!(f.run(100), [(SECOND, GatewaySilent)]);
        f.revive();
        assert_eq!(f.run(hold), []);
        assert_eq!(f.run(hold / 4 + 200), [(GATEWAY, GatewayRecovered)]);
    }
}

#[test]
fn a_gateway_that_flaps_is_not_gone_back_to() {
    let mut f = Sender::with_two_gateways();
    f.silence(GATEWAY);
    f.run(100);
    let stalled = f.stalled;
    for _ in 0..20 {
        f.revive();
        assert_eq!(f.run(1000), []);
        f.silence(GATEWAY);
        assert_eq!(f.run(1000), []);
    }
    assert_eq!(f.stalled, stalled);
}

#[test]
fn trying_a_gateway_that_still_forwards_nothing_costs_little() {
    let mut f = Sender::with_two_gateways();
    f.dropping.push(GATEWAY);
    f.run(300);
    f.stalled = 0;
    assert_eq!(f.run(60_000), []);
    assert!((1..100).contains(&f.stalled), "{} ms", f.stalled);
    f.revive();
    assert_eq!(f.run(10_100), [(GATEWAY, GatewayRecovered)]);
}

#[test]
fn a_detour_ends_when_the_tables_stop_offering_it() {
    let mut f = Sender::with_two_gateways();
    f.dropping.push(GATEWAY);
    f.run(300);
    f.s.kernel().offered.pop();
    assert_eq!(f.s.notify(Notice::RoutesUnknown), [changed(f.id, DST, Cause::Route)]);
    assert_eq!(f.s.cache.explain(f.id, Cause::Route), Plain(Cause::Route));
}

#[test]
fn a_new_choice_of_the_kernels_ends_a_detour() {
    let mut f = Sender::new(&[(GATEWAY, 0), (SECOND, 0), (THIRD, 0)]);
    f.silence(GATEWAY);
    f.run(100);
    f.s.kernel().gateway = Some(THIRD);
    f.s.cache.notify(Notice::RoutesUnknown, f.s.now);
    assert_eq!(f.run(1), [(THIRD, Plain(Cause::Route))]);
}

#[test]
fn idle_and_new_flows_profit_from_what_a_busy_one_has_found() {
    let mut f = Sender::with_two_gateways();
    let idle = f.s.track(REMOTE);
    f.silence(GATEWAY);
    f.run(40);
    let new = f.s.track(REMOTE);
    assert_eq!([idle, new].map(|id| f.s.cache.path(id)), [Path::Ready(through(3)); 2]);
}

#[test]
fn a_gateway_that_has_never_answered_is_given_up_within_300_ms() {
    let mut f = Sender::with_two_gateways();
    f.s.kernel().gateway = Some(on_link(9));
    let id = f.s.track(REMOTE);
    f.s.wait(ms(300));
    assert!(f.s.cache.path(id).dst().is_some());
}

#[test]
fn a_monitored_flow_needs_no_traffic_to_leave_and_to_go_back() {
    let mut f = Sender::with_two_gateways();
    f.s.cache.monitor(f.id, f.s.now);
    f.silence(GATEWAY);
    assert_eq!(f.s.wait(ms(1600)), [changed(f.id, through(3), Cause::Route)]);
    f.revive();
    assert_eq!(f.s.wait(ms(3000)), [changed(f.id, DST, Cause::Route)]);
    assert_eq!(f.s.cache.poll_trial(), None);
}

#[test]
fn a_gateway_with_a_fixed_entry_is_left_by_trials_and_never_probed() {
    let mut f = Sender::with_two_gateways();
    let entry = Entry { mac: mac(2), trust: Trust::Fixed };
    f.s.notify(Notice::Neighbour(hop(GATEWAY), Some(entry)));
    f.silence(GATEWAY);
    assert_eq!(f.run(300), [(SECOND, GatewayNotForwarding)]);
    assert!(f.s.kernel().probes.iter().all(|(target, _)| *target != GATEWAY));
}

#[test]
fn a_stand_in_cannot_redirect_the_flow() {
    let mut f = Sender::with_two_gateways();
    f.silence(GATEWAY);
    f.run(100);
    assert!(!f.s.cache.redirect(f.id, SECOND, THIRD, f.s.now));
}

#[test]
fn a_stall_finds_a_new_mac_within_2_ms() {
    let mut f = Sender::with_two_gateways();
    f.s.kernel().alive.insert(GATEWAY, mac(9));
    f.tell(Feedback::Stalled { round_trip: ms(0) });
    let moved = Dst { next_hop_mac: mac(9), ..DST };
    assert_eq!(f.s.wait(ms(2)), [changed(f.id, moved, Cause::NeighbourMac)]);
}

#[test]
fn constant_stalls_cost_the_gateway_few_probes_and_the_link_none() {
    let mut f = Sender::new(&[]);
    f.peer_stopped = true;
    f.run(1000);
    let probes = &f.s.kernel().probes;
    assert!(probes.len() <= 32 && probes.iter().all(|(_, at)| at.is_some()), "{probes:?}");
}
