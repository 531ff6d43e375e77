//! The runs: seeded ones, and a few that are set up by hand to measure something.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use neigh::Mtu;

use super::first_hop::{Change, Failure};
use super::scenario::{End, Fault, Outage, SURVIVED_OUTAGE, Scenario, Style};
use super::wire::Quality;
use super::workload::{LONGEST_MESSAGE, Request};
use super::world::{Outcome, World};

fn play_seed(seed: u64, trace: bool) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    if trace {
        let ends = scenario.ends.clone().map(|end| End { requests: Vec::new(), ..end });
        println!("{:?}", Scenario { ends, ..scenario.clone() });
    }
    World::new(scenario, rng, trace).run()
}

/// Returns in how many of the runs every request succeeded. The others had a fatal fault.
fn play_seeds(seeds: Range<u64>) -> usize {
    let alone = seeds.end - seeds.start == 1;
    let (mut fulfilled, mut failed) = (0, Vec::new());
    for seed in seeds {
        match std::panic::catch_unwind(|| play_seed(seed, alone)) {
            Ok(outcome) => fulfilled += usize::from(outcome.fulfilled),
            Err(_) => eprintln!("seed {} fails", failed.push_mut(seed)),
        }
    }
    assert!(failed.is_empty(), "{failed:?} fail; `make simulate FIRST_SEED=N SEEDS=1` traces one");
    fulfilled
}

#[test]
fn the_fixed_seeds_keep_every_promise() {
    let fulfilled = play_seeds(0..200);
    assert!((100..200).contains(&fulfilled), "{fulfilled} runs in 200 are no fair mix");
}

#[test]
#[ignore = "long: `make soak` runs it"]
fn soak() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().expect(name));
    let (first, count) = (number("FIRST_SEED", 0), number("SEEDS", 100_000));
    let fulfilled = play_seeds(first..first + count);
    println!("{count} seeds passed; in {fulfilled} every request succeeded");
}

#[test]
fn a_seed_always_plays_the_same() {
    for seed in 0..8 {
        assert_eq!(play_seed(seed, false).completed_at, play_seed(seed, false).completed_at);
    }
}

fn writes(count: usize, length: usize) -> Vec<Request> {
    (0..count).map(|index| Request::write(index, length)).collect()
}

fn play(scenario: Scenario) -> Vec<Duration> {
    let outcome = World::new(scenario, Rng::with_seed(0), false).run();
    assert!(outcome.fulfilled);
    outcome.completed_at
}

#[test]
fn the_window_fills_a_gigabit_path_with_a_round_trip_of_50_ms() {
    let (bits_per_second, delay) = (1_000_000_000, Duration::from_millis(25));
    let quality = Quality { bits_per_second, delay, queue: 6_250_000, ..Quality::default() };
    let times = play(Scenario::calm(quality, writes(256, LONGEST_MESSAGE), 64));
    // The second half takes five round trips.
    let bits = 128 * LONGEST_MESSAGE * 8;
    let share = bits as f64 / (times[255] - times[127]).as_secs_f64() / bits_per_second as f64;
    assert!(share > 0.95, "the Writes fill {share} of the path");
}

/// A transfer on a LAN, in which a fault strikes one end.
fn struck(side: usize, fault: Fault) -> Scenario {
    let (bits_per_second, delay) = (10_000_000_000, Duration::from_micros(20));
    let quality = Quality { bits_per_second, delay, queue: 1 << 20, ..Quality::default() };
    Scenario { faults: vec![(40, side, fault)], ..Scenario::calm(quality, writes(100, 4096), 4) }
}

/// The longest time between two completions, whichever end the fault strikes.
fn stall(fault: Fault) -> Duration {
    let at = |side| {
        let times = play(struck(side, fault));
        times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap()
    };
    at(0).max(at(1))
}

#[test]
fn a_change_of_path_stalls_a_transfer_only_briefly() {
    let limits = [
        (Fault::Path(Change::Route), 10),
        (Fault::Path(Change::AnnouncedMac), 10),
        (Fault::Path(Change::LearntMac), 10),
        (Fault::Path(Change::OwnMac), 10),
        (Fault::Path(Change::Mtu(Mtu(1000))), 10),
        (Fault::Narrowing { mtu: Mtu(1000), reported: true }, 10),
        (Fault::Narrowing { mtu: Mtu(1000), reported: false }, 250),
        (Fault::Path(Change::SilentMac), 10),
        (Fault::Path(Change::GatewayFails(Failure::Silent)), 50),
        (Fault::Path(Change::GatewayFails(Failure::Dropping)), 500),
    ];
    for (fault, milliseconds) in limits {
        let stall = stall(fault);
        assert!(stall.as_millis() < milliseconds, "{fault:?} stalls for {stall:?}");
    }
}

#[test]
fn a_new_connection_soon_finds_its_way_round_dead_gateways() {
    for failure in [Failure::Silent, Failure::Dropping] {
        for (sides, milliseconds) in [(&[0][..], 800), (&[1], 800), (&[0, 1], 1100)] {
            let fault = Fault::Path(Change::GatewayFails(failure));
            let faults = sides.iter().map(|side| (0, *side, fault)).collect();
            let first = play(Scenario { faults, ..struck(0, fault) })[0];
            assert!(first.as_millis() < milliseconds, "{first:?} with {failure:?} at {sides:?}");
        }
    }
}

#[test]
fn a_transfer_resumes_within_50_ms_of_the_end_of_an_outage() {
    for outage in [Outage::OneWay, Outage::BothWays, Outage::Gateway, Outage::Carrier] {
        for length in [Duration::from_millis(70), Duration::from_millis(3456), SURVIVED_OUTAGE] {
            let late = stall(Fault::Outage(outage, length)) - length;
            assert!(late.as_millis() < 50, "{late:?} after {outage:?} for {length:?}");
        }
    }
}

#[test]
fn segments_regain_their_full_size_after_an_outage() {
    for (ipv6, full_size) in [(false, 1448), (true, 1428)] {
        let outage = Fault::Outage(Outage::BothWays, Duration::from_millis(500));
        let mut scenario = Scenario { ipv6, ..struck(0, outage) };
        scenario.ends[1].policy.large_fpdus = false;
        let outcome = World::new(scenario, Rng::with_seed(0), false).run();
        assert_eq!(outcome.segment_size, Some(full_size));
    }
}

#[test]
fn spinning_on_memory_is_nearly_as_quick_as_sleeping() {
    let (bits_per_second, delay) = (10_000_000_000, Duration::from_micros(10));
    let quality = Quality { bits_per_second, delay, queue: 1 << 20, ..Quality::default() };
    let time = |style| {
        let mut scenario = Scenario::calm(quality, writes(2000, 8), 1);
        scenario.ends[0].habits.style = style;
        *play(scenario).last().unwrap()
    };
    let sleeping = time(Style::Sleep);
    for polls in [0, 1, 20] {
        let spinning = time(Style::Spin(polls));
        assert!(spinning < sleeping * 3 / 2, "{spinning:?} with {polls} polls, and {sleeping:?}");
    }
}
