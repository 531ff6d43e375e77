//! Whole transfers in virtual time. The times asserted are simulated, so no machine is too slow.

pub(crate) mod link;
mod pair;

use std::time::Duration;

use link::Path;
use pair::Pair;
use uwarp_tcp_offload::{Budget, Config, Error, Options, State};

use crate::common::{dst, ms};

const MIB: u64 = 1 << 20;
const MINUTE: Duration = Duration::from_secs(60);
const WAN: Path =
    Path { delay: ms(25), bits_per_second: 1_000_000_000, queue: ms(25), ..Path::LAN };

/// `TCP_SEEDS` sets how many seeds run.
#[test]
fn every_byte_arrives_once_on_any_path() {
    let seeds = std::env::var("TCP_SEEDS").map_or(150, |count| count.parse().unwrap());
    for seed in 0..seeds {
        assert!(std::panic::catch_unwind(|| run_seed(seed)).is_ok(), "seed {seed} failed");
    }
}

fn run_seed(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut pick = |choices: &[u64]| choices[random.usize(..choices.len())];
    let path = Path {
        delay: Duration::from_micros(pick(&[5, 100, 3000, 40_000])),
        bits_per_second: pick(&[10, 1000, 40_000]) * 1_000_000,
        queue: ms(pick(&[3, 30])),
        loss: pick(&[0, 1, 5, 15]) as f64 / 100.0,
        duplication: pick(&[0, 5]) as f64 / 100.0,
        reordering: pick(&[0, 3, 30]) as f64 / 100.0,
        lateness: Duration::from_micros(pick(&[50, 5000])),
        mtu: pick(&[1500, 1500, 1500, 1400]) as usize,
    };
    let budget = pick(&[0, 20_000, 64 * MIB, 64 * MIB]) as usize;
    let receive_window = pick(&[3000, 70_000, 8 * MIB]) as u32;
    let config = Config {
        receive_window,
        budget: Budget::new(budget),
        connect_timeout: MINUTE,
        ..Config::default()
    };
    let dropped_options = pick(&[0, 0, 0, 0, 1, 2, 3, 7]);
    let mut pair = Pair::with(path, seed, &config, |options| {
        options.sack_permitted &= dropped_options & 1 == 0;
        options.timestamps.take_if(|_| dropped_options & 2 != 0);
        options.window_scale.take_if(|_| dropped_options & 4 != 0);
    });
    pair.refusal = if seed.is_multiple_of(3) { 0.3 } else { 0.0 };
    pair.run_until(MINUTE, |pair| pair.ends[0].tcp.state() == State::Established);
    pair.ends.iter_mut().for_each(|end| end.source.grain = 4);

    for _ in 0..20 {
        let side = pick(&[0, 1]) as usize;
        let end = &mut pair.ends[side];
        match pick(&[0, 1, 2, 3, 4, 5, 6, 7]) {
            0 => end.sink.limit = end.sink.read + pick(&[0, 1, 5000]),
            1 => {
                end.sink.limit = end.sink.limit.saturating_add(pick(&[1, 100_000]));
                end.tcp.resume(&mut end.sink);
            }
            2 => end.tcp.set_dst(&dst(end.tcp.tuple()), pair.now),
            3 => pair.links[side].path.loss = 1.0,
            4 => pair.asleep_until[side] = pair.now + ms(pick(&[3, 70])),
            _ => end.source.end += pick(&[4, 64, 1448, 3000, 100_000]),
        }
        pair.run_for(Duration::from_micros(pick(&[10, 1000, 300_000])));
        pair.set_loss(path.loss);
    }

    for end in &mut pair.ends {
        end.sink.limit = u64::MAX;
        end.tcp.resume(&mut end.sink);
        end.tcp.close();
    }
    pair.run_until(30 * MINUTE, |pair| {
        pair.ends.iter().all(|end| end.tcp.state() == State::Closed)
    });
    for (end, other) in [(0, 1), (1, 0)].map(|(a, b)| (&pair.ends[a], &pair.ends[b])) {
        assert_eq!(
            (end.tcp.error(), end.sink.read),
            (None, other.source.end),
            "{path:?} {:?}",
            end.tcp.info()
        );
        assert!(end.tcp.is_read_finished());
    }
    assert_eq!(config.budget.available(), budget);
}

#[test]
fn fills_a_gigabit_path_of_fifty_milliseconds() {
    let mut pair = Pair::new(WAN, 0);
    pair.ends[0].source.end = u64::MAX / 2;
    pair.run_for(ms(900));
    let before = pair.ends[1].sink.read;
    pair.run_for(ms(300));
    let rate = (pair.ends[1].sink.read - before) as f64 * 8.0 / 0.3;
    assert!(rate > 0.93e9, "{rate} bit/s, {:?}", pair.ends[0].tcp.info());
}

#[test]
fn resends_little_more_than_was_lost() {
    for loss in [0.001, 0.01, 0.05] {
        let mut pair = Pair::new(Path::LAN, 2);
        pair.transfer(1);
        pair.set_loss(loss);
        let time = pair.transfer(10 * MIB);
        let (lost, resent) = (pair.links[0].dropped, pair.retransmissions());
        assert!(resent >= lost && resent <= lost * 13 / 10 + 2, "{resent} resent, {lost} lost");
        assert!(time < ms(500), "{time:?} at a loss of {loss}");
    }
}

#[test]
fn a_socket_that_is_often_full_costs_no_retransmission() {
    let mut pair = Pair::new(Path { queue: ms(100), ..Path::LAN }, 2);
    pair.refusal = 0.2;
    pair.transfer(10 * MIB);
    assert_eq!((pair.links[0].dropped, pair.retransmissions()), (0, 0));
}

#[test]
fn a_lost_message_is_repaired_within_two_milliseconds() {
    let mut pair = Pair::new(Path::LAN, 0);
    pair.transfer(64);
    pair.set_loss(1.0);
    pair.ends[0].source.end += 64;
    pair.run_for(Duration::from_micros(1));
    pair.set_loss(0.0);
    assert!(pair.transfer(0) < ms(2));
    assert_eq!(pair.retransmissions(), 1);
}

#[test]
fn a_sleeping_peer_costs_a_few_probes_and_no_window() {
    for nap in [4, 15, 80] {
        let mut pair = Pair::new(Path { queue: ms(100), ..Path::LAN }, 0);
        pair.transfer(MIB);
        let window = pair.ends[0].tcp.info().cwnd;
        pair.asleep_until[1] = pair.now + ms(nap);
        pair.transfer(4 * MIB);
        assert!(pair.retransmissions() <= 6, "{} resent in {nap} ms", pair.retransmissions());
        assert!(pair.ends[0].tcp.info().cwnd >= window);
    }
}

#[test]
fn reordering_soon_stops_causing_retransmissions() {
    let path =
        Path { delay: ms(1), reordering: 0.02, lateness: ms(1), queue: ms(100), ..Path::LAN };
    let mut pair = Pair::new(path, 0);
    pair.transfer(4 * MIB);
    let before = pair.retransmissions();
    pair.transfer(16 * MIB);
    assert!(pair.retransmissions() - before < 20, "{} resent", pair.retransmissions() - before);
}

#[test]
fn resumes_within_fifty_milliseconds_of_a_repair_that_nobody_announces() {
    for (directions, outage) in [(&[0][..], 700), (&[1], 5013), (&[0, 1], 60_000)] {
        let mut pair = Pair::new(Path::LAN, 0);
        pair.transfer(MIB);
        directions.iter().for_each(|&side| pair.links[side].path.loss = 1.0);
        pair.ends[0].source.end += 4 * MIB;
        pair.run_for(ms(outage));
        pair.set_loss(0.0);
        let before = pair.ends[0].tcp.acknowledged();
        pair.run_until(ms(45), |pair| pair.ends[0].tcp.acknowledged() > before);
        let rest = pair.transfer(0);
        assert!(rest < ms(15), "the rest took {rest:?}");
        pair.transfer(MIB);
        assert_eq!(pair.ends[0].tcp.segment_size(), 1448);
    }
}

#[test]
fn a_new_dst_resumes_at_full_speed() {
    let mut pair = Pair::new(Path::LAN, 0);
    pair.transfer(MIB);
    let usual = pair.transfer(2 * MIB);
    pair.set_loss(1.0);
    pair.ends[0].source.end += 2 * MIB;
    pair.run_for(ms(500));
    pair.set_loss(0.0);
    let tcp = &mut pair.ends[0].tcp;
    tcp.set_dst(&dst(tcp.tuple()), pair.now);
    assert!(pair.transfer(0) < usual * 5 / 4);
}

#[test]
fn finds_the_size_that_a_black_hole_lets_through_and_later_its_repair() {
    for mtu in [1492, 1300, 600] {
        let mut pair = Pair::new(Path { mtu, ..Path::LAN }, 0);
        assert!(pair.transfer(4 * MIB) < ms(250));
        let size = pair.ends[0].tcp.segment_size();
        assert!((mtu - 52 - 20..=mtu - 52).contains(&size), "{size} for an MTU of {mtu}");
        pair.links[0].path.mtu = 1500;
        pair.run_for(MINUTE);
        pair.transfer(MIB);
        assert_eq!(pair.ends[0].tcp.segment_size(), 1448);
    }
}

#[test]
fn a_stall_longer_than_the_timeout_is_survived() {
    let mut pair =
        Pair::with(Path::LAN, 0, &Config { receive_window: 1 << 20, ..Config::default() }, |_| {});
    pair.ends[1].sink.limit = 10;
    pair.ends[0].source.end = 3 * MIB;
    pair.run_for(5 * MINUTE);
    assert_eq!(pair.ends[0].tcp.info().send_window, 0);
    let end = &mut pair.ends[1];
    end.sink.limit = u64::MAX;
    end.tcp.resume(&mut end.sink);
    assert!(pair.transfer(0) < ms(10));
    assert_eq!(pair.retransmissions(), 0);
}

#[test]
fn a_silent_peer_is_survived_for_a_minute_and_given_up_after_the_timeout() {
    for pending in [0, 100] {
        let mut pair = Pair::new(Path::LAN, 0);
        pair.transfer(1);
        pair.set_loss(1.0);
        pair.ends[0].source.end += pending;
        let time = pair.run_until(2 * MINUTE, |pair| pair.ends[0].tcp.state() == State::Closed);
        assert!(time >= Config::default().timeout && time > MINUTE);
        assert_eq!(pair.ends[0].tcp.error(), Some(Error::TimedOut));
    }
}

#[test]
fn a_killed_idle_peer_is_noticed_within_five_seconds() {
    let mut pair = Pair::new(Path::LAN, 0);
    pair.transfer(1);
    pair.run_for(MINUTE);
    pair.set_loss(1.0);
    pair.ends[1].tcp.abort();
    pair.run_for(ms(1));
    pair.set_loss(0.0);
    pair.run_until(ms(5000), |pair| pair.ends[0].tcp.error() == Some(Error::Reset));
}

#[test]
fn a_peer_without_options_gets_fast_retransmits() {
    let path = Path { loss: 0.005, ..Path::LAN };
    let mut pair = Pair::with(path, 0, &Config::default(), |options| *options = Options::default());
    let time = pair.transfer(4 * MIB);
    assert!(pair.links[0].dropped > 5 && time < ms(150), "{time:?}");
    assert_eq!(pair.ends[1].tcp.segment_size(), 536);
}
