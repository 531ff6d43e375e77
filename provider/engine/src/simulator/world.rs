//! Plays a scenario: moves time from event to event, lets the faults strike, and judges the end.

use std::net::SocketAddr;
use std::time::Duration;

use clock::Instant;
use fastrand::Rng;
use iwarp::Status;
use tcp_offload::{Checksum, Ecn, Packet, Segment, Tuple};

use super::ledger::{Ledger, Rnic};
use super::network::Direction;
use super::node::Node;
use super::scenario::{Fault, Outage, SURVIVED_OUTAGE, Scenario};
use super::wire::Wire;
use crate::session::End;

/// A run in which nothing completes or ends for so long, outages aside, is stuck.
const PATIENCE: Duration = Duration::from_secs(100);
/// When a program with cause to wait for ever gives up.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(8);
/// The handshake's timeouts are shorter than a connection's, so it is spared longer outages.
const HANDSHAKE_OUTAGE: Duration = Duration::from_millis(300);
const MOST_STEPS: usize = 2_000_000;

/// What has happened that excuses a failure.
#[derive(Debug, Default)]
struct Excuses {
    disconnect: bool,
    /// A refused key, corruption or a long outage, any of which may draw a Terminate.
    fatal_fault: bool,
    /// A receive, or the rest of an FPDU whose length was corrupted, may never come.
    endless_wait: bool,
}

pub(super) struct Outcome {
    /// Every request succeeded.
    pub(super) fulfilled: bool,
    /// When each of the initiator's requests completed.
    pub(super) completed_at: Vec<Duration>,
    /// The initiator's, at the end.
    pub(super) segment_size: Option<usize>,
}

pub(super) struct World {
    nodes: [Node; 2],
    /// Each end's requests, and the way that its frames take.
    ledgers: [Ledger; 2],
    directions: [Direction; 2],
    faults: Vec<(u64, usize, Fault)>,
    outage: Option<(usize, Outage, Instant)>,
    excuses: Excuses,
    arrivals: u64,
    /// For each end, the completions that have been checked, and the messages that they stand for.
    checked: [(usize, usize); 2],
    completed_at: Vec<Duration>,
    /// How many things had completed or ended, when that last changed.
    progress: (usize, Instant),
    rng: Rng,
    start: Instant,
    now: Instant,
    trace: bool,
}

fn rnic(ledgers: &mut [Ledger; 2], side: usize) -> Rnic<'_> {
    let [ours, theirs] = ledgers.get_disjoint_mut([side, 1 - side]).unwrap();
    Rnic { ours, theirs }
}

impl World {
    pub(super) fn new(scenario: Scenario, mut rng: Rng, trace: bool) -> Self {
        let Scenario { ipv6, revision, ends, faults } = scenario;
        let addresses: [SocketAddr; 2] = match ipv6 {
            false => ["192.0.2.1:40000", "198.51.100.1:7471"],
            true => ["[2001:db8:1::1]:40000", "[2001:db8:2::1]:7471"],
        }
        .map(|text| text.parse().unwrap());
        let now = Instant::now();
        let mut nodes = [0, 1].map(|side| {
            let tuple = Tuple::new(addresses[side], addresses[1 - side]);
            Node::new(ends[side].clone(), tuple, rng.fork(), now)
        });
        nodes[0].connect(revision, now);
        let fatal_fault = ends.iter().flat_map(|end| &end.requests).any(|it| it.refused);
        Self {
            nodes,
            directions: ends.each_ref().map(|end| Direction::new(Wire::new(end.quality, now))),
            ledgers: ends.map(|end| Ledger::new(end.requests)),
            faults,
            outage: None,
            excuses: Excuses { fatal_fault, ..Excuses::default() },
            arrivals: 0,
            checked: [(0, 0); 2],
            completed_at: Vec::new(),
            progress: (0, now),
            rng,
            start: now,
            now,
            trace,
        }
    }

    pub(super) fn run(mut self) -> Outcome {
        self.act(0);
        for _ in 0..MOST_STEPS {
            if self.nodes.iter().all(Node::is_over) {
                return self.judge();
            }
            self.step();
        }
        panic!("the run does not end, after {:?}", self.now - self.start);
    }

    fn note(&self, side: usize, what: std::fmt::Arguments) {
        if self.trace {
            let time = (self.now - self.start).as_secs_f64();
            let info = self.nodes[side].session.as_ref().map(|session| session.tcp.info());
            let tcp = info.map(|it| format!("[{} srtt {:?} cwnd {}]", it.state, it.srtt, it.cwnd));
            println!("{time:>11.6} {} {what} {}", ["A", "B"][side], tcp.unwrap_or_default());
        }
    }

    fn next_action(&mut self, side: usize) -> Option<Instant> {
        self.nodes[side].next_action(&rnic(&mut self.ledgers, side))
    }

    fn step(&mut self) {
        let [a, b] = self.directions.each_ref().map(|it| it.wire.next_arrival());
        let repair = self.outage.map(|(.., until)| until);
        let times = [a, b, repair, self.next_action(0), self.next_action(1)];
        self.now = self.now.max(times.into_iter().flatten().min().expect("nothing is left to do"));
        self.nodes.iter_mut().for_each(|node| node.cache.kernel_mut().now = self.now);
        if let Some((side, outage, _)) = self.outage.take_if(|(.., until)| *until <= self.now) {
            self.set_outage(side, outage, false);
        }
        while self.outage.is_none()
            && let Some((_, side, fault)) = self.faults.pop_if(|(at, ..)| *at <= self.arrivals)
        {
            self.strike(side, fault);
        }
        for side in 0..2 {
            self.deliver(side);
            if self.next_action(side).is_some_and(|at| at <= self.now) {
                self.act(side);
            }
            self.check_completions(side);
        }
        self.watch_progress();
    }

    fn act(&mut self, side: usize) {
        let node = &mut self.nodes[side];
        for (transmit, payload) in node.act(&mut rnic(&mut self.ledgers, side), self.now) {
            if !payload.is_empty() {
                self.note(
                    side,
                    format_args!("sends {:?} by {}", transmit.payload, transmit.segment_size),
                );
            }
            let node = &mut self.nodes[side];
            self.directions[side].send(node, &transmit, payload, &mut self.rng, self.now);
        }
    }

    fn deliver(&mut self, side: usize) {
        while let Some(frame) = self.directions[1 - side].wire.arrived(self.now) {
            let Some(gateway) = self.nodes[side].cache.kernel().delivers() else { continue };
            let Ok(Packet::Tcp(mut segment)) = tcp_offload::parse(&frame.bytes, frame.checksum)
            else {
                continue;
            };
            segment.source_mac =
                if self.nodes[side].setup.asymmetric { Default::default() } else { gateway };
            if frame.marked && segment.ecn == Ecn::Capable {
                segment.ecn = Ecn::Congested;
            }
            let Segment { seq, ack, flags, window, payload, options, .. } = segment;
            let (seq, ack, length, sack) = (seq.0, ack.0, payload.len(), options.sack[0]);
            self.note(
                side,
                format_args!("gets {seq}+{length} ack {ack} window {window} {flags:?} {sack:?}"),
            );
            self.arrivals += 1;
            let reset =
                self.nodes[side].receive(&segment, &mut rnic(&mut self.ledgers, side), self.now);
            let back = &mut self.directions[side];
            if let Some(reset) = reset.filter(|_| !back.cut) {
                back.wire.carry(
                    reset.header().to_vec(),
                    Checksum::Trusted,
                    &mut self.rng,
                    self.now,
                );
            }
        }
    }

    fn strike(&mut self, side: usize, fault: Fault) {
        self.note(side, format_args!("suffers {fault:?}"));
        let streams = self.nodes.each_mut().map(|node| node.session.as_mut()?.stream());
        let running = streams.iter().all(|it| it.as_ref().is_some_and(|stream| stream.is_ready()));
        match fault {
            Fault::Path(change) => self.nodes[side].cache.kernel_mut().change(change),
            Fault::Outage(outage, length) => {
                let fatal = length > SURVIVED_OUTAGE;
                let length = if running || fatal { length } else { length.min(HANDSHAKE_OUTAGE) };
                self.excuses.fatal_fault |= fatal;
                self.outage = Some((side, outage, self.now + length));
                self.set_outage(side, outage, true);
            }
            Fault::Narrowing { mtu, reported } => {
                self.directions[side].narrowing = Some((mtu, reported))
            }
            Fault::Corruption if self.nodes.iter().any(|node| node.setup.policy.crc) => {
                (self.excuses.fatal_fault, self.excuses.endless_wait) = (true, true);
                self.directions[side].corrupting = true;
            }
            // Without a CRC nothing could catch it.
            Fault::Corruption => {}
            Fault::Disconnect => self.disconnect(side),
            Fault::Starvation => {
                self.excuses.endless_wait = true;
                let programs = self.nodes.iter_mut().flat_map(|node| &mut node.application);
                programs.for_each(|program| program.stop_receiving());
            }
        }
    }

    fn set_outage(&mut self, side: usize, outage: Outage, on: bool) {
        match outage {
            Outage::OneWay => self.directions[side].cut = on,
            Outage::BothWays => self.directions.iter_mut().for_each(|it| it.cut = on),
            Outage::Gateway => self.nodes[side].cache.kernel_mut().dead = on,
            Outage::Carrier => self.nodes[side].cache.kernel_mut().set_carrier(!on),
        }
        self.progress.1 = self.now;
    }

    fn disconnect(&mut self, side: usize) {
        self.note(side, format_args!("disconnects"));
        self.excuses.disconnect |= self.nodes[side].session.is_some();
        self.nodes[side].disconnect(&mut rnic(&mut self.ledgers, side), self.now);
    }

    /// A Send or Write that has succeeded must be with the peer's TCP by now.
    fn check_completions(&mut self, side: usize) {
        let (ledger, (index, messages)) = (&self.ledgers[side], &mut self.checked[side]);
        for (&status, request) in ledger.completions.iter().zip(&ledger.requests).skip(*index) {
            *messages += request.messages();
            if status == Status::Success && !request.is_answered() {
                let peer = &self.nodes[1 - side];
                let end = self.directions[side].tap.end_of(*messages, peer.setup.policy.markers);
                let received = peer.session.as_ref().map(|it| it.tcp.info().bytes_received);
                assert!(
                    end.is_some() && end <= received,
                    "request {index} has not reached the peer"
                );
            }
            self.completed_at.extend((side == 0).then(|| self.now - self.start));
            *index += 1;
        }
    }

    fn watch_progress(&mut self) {
        let ended = self.nodes.iter().filter_map(|node| node.ended.as_ref());
        for end in ended.clone() {
            let Excuses { disconnect, fatal_fault, .. } = self.excuses;
            let orderly = !matches!(end, End::Terminated(_) | End::Handshake(_));
            assert!(fatal_fault || (disconnect && orderly), "the connection failed: {end}");
        }
        let completions = |it: &Ledger| it.completions.len() + it.receive_completions.len();
        let count = ended.count() + self.ledgers.iter().map(completions).sum::<usize>();
        if count > self.progress.0 {
            self.progress = (count, self.now);
        }
        let waited = self.now - self.progress.1;
        assert!(waited < PATIENCE, "stuck since {:?}", self.progress.1 - self.start);
        if !self.excuses.disconnect && self.nodes.iter().all(|node| node.application.is_some()) {
            let gives_up = self.excuses.endless_wait && waited > PROGRAM_TIMEOUT;
            if gives_up || self.ledgers.iter().all(Ledger::is_fulfilled) {
                let side = self.rng.usize(..2);
                self.disconnect(side);
            }
        }
    }

    fn judge(self) -> Outcome {
        for ledger in &self.ledgers {
            assert_eq!(ledger.completions.len(), ledger.posted, "a request never completed");
            assert_eq!(
                ledger.receive_completions.len(),
                ledger.receives_taken,
                "nor did a receive"
            );
        }
        let Excuses { fatal_fault, endless_wait, .. } = self.excuses;
        for (ledger, peer) in self.ledgers.iter().zip(self.nodes.iter().rev()) {
            let listening =
                !(fatal_fault || endless_wait || matches!(peer.ended, Some(End::Local)));
            assert!(
                !listening || ledger.successes_took_effect(),
                "a close lost what had succeeded"
            );
        }
        let segment_size = self.nodes[0].session.as_ref().map(|it| it.tcp.segment_size());
        for mut node in self.nodes {
            assert_eq!(node.session.take().is_some(), node.ended.is_some(), "an unreported end");
            assert_eq!(node.config.budget.available(), node.setup.budget, "held bytes leaked");
        }
        let fulfilled = self.ledgers.iter().all(Ledger::is_fulfilled);
        Outcome { fulfilled, completed_at: self.completed_at, segment_size }
    }
}
