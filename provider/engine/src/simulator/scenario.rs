//! What a seed stands for: two ends, the network between them, and the faults to come.

use std::time::Duration;

use fastrand::Rng;
use iwarp::{Policy, Revision};
use neigh::Mtu;

use super::first_hop::{Change, Failure};
use super::wire::Quality;
use super::workload::{LONGEST_MESSAGE, Request, Verb};

/// A connection outlives any outage shorter than this.
pub(super) const SURVIVED_OUTAGE: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    /// The network loses all that this end sends.
    OneWay,
    BothWays,
    /// This end's gateway falls silent.
    Gateway,
    Carrier,
}

/// Something that befalls one end.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Path(Change),
    Outage(Outage, Duration),
    /// The network drops this end's larger packets, and may say so.
    Narrowing {
        mtu: Mtu,
        reported: bool,
    },
    /// One of its bytes changes in a way that TCP's checksum does not show.
    Corruption,
    Disconnect,
    /// Neither program posts any more receives.
    Starvation,
}

/// How a program waits for its completions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Style {
    /// It polls, and sleeps once nothing has come for so long.
    Poll(Duration),
    /// It arms its queue and sleeps.
    Sleep,
    /// It polls so many times, and then watches memory without calling the engine.
    Spin(u8),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Habits {
    /// The most requests that it has outstanding.
    pub(super) depth: usize,
    /// The longest pause before a request, and before a receive.
    pub(super) posting: Duration,
    pub(super) receiving: Duration,
    pub(super) style: Style,
    /// The chance that it takes up another style after a completion.
    pub(super) fickleness: f32,
}

/// What becomes of a connection that the initiator tries before the one that carries its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Rejected,
    /// The responder destroys the request's id.
    Dropped,
    /// The responder rejects it, and closes its listener for a moment.
    Relistened,
    /// The responder accepts it, but once so many frames have reached the initiator, that destroys
    /// its id. It does so in the middle of the engine's work on the last of them, if it can.
    Abandoned(u64),
}

#[derive(Clone, Debug)]
pub(super) struct End {
    pub(super) policy: Policy,
    pub(super) read_depth: u8,
    pub(super) private_data: usize,
    pub(super) receive_window: u32,
    pub(super) budget: usize,
    pub(super) mtu: Mtu,
    /// How long a sleeping thread takes to wake, so that several frames make a batch.
    pub(super) reaction: Duration,
    /// Its frames arrive uncut, as they do over veth.
    pub(super) offload: bool,
    /// Frames reach it by a router other than its gateway, so they say nothing of that one's MAC.
    pub(super) asymmetric: bool,
    /// Of the wire that leads away from it.
    pub(super) quality: Quality,
    pub(super) habits: Habits,
    pub(super) requests: Vec<Request>,
}

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) ipv6: bool,
    pub(super) revision: Revision,
    /// The responder resets a connection that offers MPA revision 2.
    pub(super) old_responder: bool,
    pub(super) false_starts: Vec<Fate>,
    /// The initiator posts while it is still connecting.
    pub(super) posts_early: bool,
    /// The chance that a program and its background thread overtake each other, where they can.
    pub(super) preemption: f32,
    /// The initiator, then the responder.
    pub(super) ends: [End; 2],
    /// Each strikes the numbered end once so many frames have arrived. The first to strike is last.
    pub(super) faults: Vec<(u64, usize, Fault)>,
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Scenario {
    /// Nothing goes wrong, and the initiator makes these requests as fast as it can.
    pub(super) fn calm(quality: Quality, requests: Vec<Request>, depth: usize) -> Self {
        let tcp = tcp_offload::Config::default();
        let end = |requests| End {
            policy: Policy::default(),
            read_depth: 16,
            private_data: 0,
            receive_window: tcp.receive_window,
            budget: tcp.budget.available(),
            mtu: Mtu(1500),
            reaction: Duration::ZERO,
            offload: true,
            asymmetric: true,
            quality,
            habits: Habits {
                depth,
                posting: Duration::ZERO,
                receiving: Duration::ZERO,
                style: Style::Sleep,
                fickleness: 0.0,
            },
            requests,
        };
        let ends = [end(requests), end(Vec::new())];
        Self {
            ipv6: false,
            revision: Revision::Two,
            old_responder: false,
            false_starts: Vec::new(),
            posts_early: false,
            preemption: 0.0,
            ends,
            faults: Vec::new(),
        }
    }

    pub(super) fn draw(rng: &mut Rng) -> Self {
        let ipv6 = rng.bool();
        let delay = Duration::from_micros(pick(rng, &[2, 10, 50, 500, 5_000, 25_000]));
        let mut ends = [(); 2].map(|()| End::draw(delay, rng));
        if !ends.iter().any(|end| end.policy.crc) {
            // Such a Read is answered from where it lies, so a resent byte may rightly differ.
            ends.iter_mut().flat_map(|end| &mut end.requests).for_each(|it| it.volatile = false);
        }
        let false_starts: Vec<_> =
            (0..pick(rng, &[0, 0, 0, 1, 2, 4])).map(|_| Fate::draw(rng)).collect();
        // A window must be bound before the peer can invalidate it.
        let binds = ends[1].requests.iter().any(|it| it.verb == Verb::Send { invalidates: true });
        let posts_early = false_starts.is_empty() && !binds && rng.bool();
        let requests = || ends.iter().flat_map(|end| &end.requests);
        let frames: usize = requests().map(|request| 1 + request.length / 1200).sum();
        let count = pick(rng, &[0, 1, 1, 2, 3, 5]);
        let mut faults: Vec<_> = (0..count)
            .map(|_| {
                let horizon =
                    8 * (1 + false_starts.len() as u64) + frames as u64 / pick(rng, &[1, 1, 4, 16]);
                (rng.u64(..horizon), rng.usize(..2), Fault::draw(ipv6, count, rng))
            })
            .collect();
        faults.sort_by_key(|&(frame, ..)| std::cmp::Reverse(frame));
        let revision = pick(rng, &[Revision::One, Revision::Two, Revision::Two]);
        let (old_responder, preemption) = (rng.u8(..5) == 0, pick(rng, &[0.0, 0.1, 0.5]));
        Self { ipv6, revision, old_responder, false_starts, posts_early, preemption, ends, faults }
    }
}

impl Style {
    pub(super) fn draw(rng: &mut Rng) -> Self {
        match rng.u8(..3) {
            0 => Self::Poll(Duration::from_micros(pick(rng, &[50, 2_000, 100_000]))),
            1 => Self::Sleep,
            _ => Self::Spin(pick(rng, &[0, 1, 1, 20])),
        }
    }
}

impl Fate {
    fn draw(rng: &mut Rng) -> Self {
        match rng.u8(..6) {
            0 => Self::Rejected,
            1 => Self::Dropped,
            2 => Self::Relistened,
            _ => Self::Abandoned(rng.u64(..5)),
        }
    }
}

impl End {
    fn draw(delay: Duration, rng: &mut Rng) -> Self {
        let (most, longest) =
            pick(rng, &[(2, 64), (60, 64), (40, 3000), (24, 20_000), (6, LONGEST_MESSAGE)]);
        let mut requests: Vec<_> =
            (0..rng.usize(..=most)).map(|_| Request::draw(longest, rng)).collect();
        let refusable = |request: &&mut Request| {
            request.length > 0
                && matches!(request.verb, Verb::Write { immediate: None } | Verb::Read)
        };
        if rng.u8(..32) == 0 {
            requests.iter_mut().filter(refusable).take(1).for_each(|it| it.refused = true);
        }
        // Only a completion tells the program that there is room, or that all is done.
        let depth = pick(rng, &[1, 4, 64, 64]);
        requests.iter_mut().rev().step_by(depth).for_each(|it| it.signalled = true);
        let pause = |rng: &mut Rng| Duration::from_micros(pick(rng, &[0, 0, 30, 3_000, 300_000]));
        let chance = |rng: &mut Rng| pick(rng, &[0.0, 0.0, 0.0, 0.005, 0.03, 0.1]);
        Self {
            policy: Policy {
                crc: rng.bool(),
                markers: rng.u8(..4) == 0,
                large_fpdus: rng.u8(..4) > 0,
            },
            read_depth: pick(rng, &[0, 1, 2, 16, 128]),
            private_data: pick(rng, &[0, 1, 56, 255]),
            receive_window: pick(rng, &[3000, 20_000, 70_000, 8 << 20, 8 << 20]),
            budget: pick(rng, &[0, 70_000, 256 << 20, 256 << 20, 256 << 20]),
            mtu: Mtu(pick(rng, &[1280, 1499, 1500, 1500, 9000])),
            reaction: Duration::from_micros(pick(rng, &[0, 0, 5, 40, 2000])),
            offload: rng.u8(..3) == 0,
            asymmetric: rng.bool(),
            quality: Quality {
                bits_per_second: pick(rng, &[10, 1000, 1000, 25_000]) * 1_000_000,
                delay,
                queue: pick(rng, &[12_000, 100_000, 4 << 20]),
                loss: chance(rng),
                duplication: chance(rng),
                reordering: 2.0 * chance(rng),
                corruption: chance(rng) / 2.0,
                marking: chance(rng),
            },
            habits: Habits {
                depth,
                posting: pause(rng),
                receiving: pause(rng),
                style: Style::draw(rng),
                fickleness: pick(rng, &[0.0, 0.0, 0.05, 0.5]),
            },
            requests,
        }
    }
}

impl Fault {
    /// One of `count`, whose outages are survivable together unless one alone is not.
    fn draw(ipv6: bool, count: u32, rng: &mut Rng) -> Self {
        let mtu = Mtu(rng.u32(if ipv6 { 1280 } else { 576 }..1600));
        let outage =
            pick(rng, &[Outage::OneWay, Outage::BothWays, Outage::Gateway, Outage::Carrier]);
        let length = match rng.u8(..24) {
            0 => 2 * SURVIVED_OUTAGE,
            1..4 => (SURVIVED_OUTAGE / count).mul_f32(rng.f32()),
            _ => Duration::from_secs(4).mul_f32(rng.f32().powi(4)),
        };
        match rng.u8(..25) {
            0..2 => Self::Path(Change::Route),
            2 => Self::Path(Change::AnnouncedMac),
            3 => Self::Path(Change::LearntMac),
            4..6 => Self::Path(Change::SilentMac),
            6 => Self::Path(Change::OwnMac),
            7 => Self::Path(Change::Mtu(mtu)),
            8..13 => Self::Outage(outage, length),
            13..16 => Self::Narrowing { mtu, reported: rng.u8(..3) == 0 },
            16 => Self::Corruption,
            17..19 => Self::Disconnect,
            19..21 => Self::Path(Change::GatewayFails(Failure::Silent)),
            21..23 => Self::Path(Change::GatewayFails(Failure::Dropping)),
            23 => Self::Path(Change::GatewayRecovers),
            _ => Self::Starvation,
        }
    }
}
