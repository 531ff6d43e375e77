//! Plays a scenario: moves time from event to event, lets the faults strike, and judges the end.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clock::Instant;
use fastrand::Rng;
use tcp_offload::Segment;

use super::ledger::Ledger;
use super::network::Direction;
use super::node::Node;
use super::program::Ending;
use super::scenario::{Fate, Fault, Outage, SURVIVED_OUTAGE, Scenario};
use super::traffic::Ledgers;
use super::wire::Wire;
use crate::{CmEvent, Status};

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
    /// A listener that closes refuses the connections that are half-open.
    listener_closes: bool,
}

pub(super) struct Outcome {
    /// Every request succeeded.
    pub(super) fulfilled: bool,
    /// When each of the initiator's requests completed.
    pub(super) completed_at: Vec<Duration>,
    /// That of the initiator's last data.
    pub(super) segment_size: Option<usize>,
}

pub(super) struct World {
    nodes: [Rc<Node>; 2],
    /// Each end's requests, and the way that its frames take.
    ledgers: Ledgers,
    directions: [Direction; 2],
    old_responder: bool,
    faults: Vec<(u64, usize, Fault)>,
    outage: Option<(usize, Outage, Instant)>,
    excuses: Excuses,
    arrivals: u64,
    /// The initiator's port, once it has one for the real connection.
    port: Option<u16>,
    /// For each end, the completions that have been checked, and the messages that they stand for.
    checked: [(usize, usize); 2],
    /// How many things had completed or ended, when that last changed.
    progress: (usize, Instant),
    rng: Rng,
    start: Instant,
    now: Instant,
    trace: bool,
}

impl World {
    pub(super) fn new(scenario: Scenario, mut rng: Rng, trace: bool) -> Self {
        let addresses: [SocketAddr; 2] = match scenario.ipv6 {
            false => ["192.0.2.1:0", "198.51.100.1:7471"],
            true => ["[2001:db8:1::1]:0", "[2001:db8:2::1]:7471"],
        }
        .map(|text| text.parse().unwrap());
        // Some deadlines lie on a grid, so a seed replays only from the same place on it.
        let (now, ends) =
            (Instant::now().round_down(clock::Nanos::millis(1000)), scenario.ends.each_ref());
        let ledgers = ends.map(|end| Rc::new(RefCell::new(Ledger::new(end.requests.clone()))));
        let nodes = [0, 1].map(|side| {
            let ledgers = [side, 1 - side].map(|index| Rc::clone(&ledgers[index]));
            Node::new((&scenario, side), addresses, ledgers, rng.fork(), now)
        });
        let excuses = Excuses {
            fatal_fault: ends.iter().flat_map(|end| &end.requests).any(|it| it.refused),
            listener_closes: scenario.false_starts.contains(&Fate::Relistened),
            ..Excuses::default()
        };
        Self {
            nodes,
            ledgers,
            directions: ends.map(|end| Direction::new(Wire::new(end.quality, now))),
            old_responder: scenario.old_responder,
            faults: scenario.faults,
            outage: None,
            excuses,
            arrivals: 0,
            port: None,
            checked: [(0, 0); 2],
            progress: (0, now),
            rng,
            start: now,
            now,
            trace,
        }
    }

    pub(super) fn run(mut self) -> Outcome {
        for _ in 0..MOST_STEPS {
            if self.nodes.iter().all(|node| node.is_over()) {
                return self.judge();
            }
            self.step();
        }
        panic!("the run does not end, after {:?}", self.now - self.start);
    }

    fn note(&self, side: usize, what: std::fmt::Arguments) {
        if self.trace {
            println!("{:>11.6} {} {what}", (self.now - self.start).as_secs_f64(), ["A", "B"][side]);
        }
    }

    fn step(&mut self) {
        let [a, b] = self.directions.each_ref().map(|it| it.wire.next_arrival());
        let repair = self.outage.map(|(.., until)| until);
        let [c, d] = self.nodes.each_ref().map(|node| node.next_action());
        self.now = self.now.max([a, b, repair].into_iter().flatten().fold(c.min(d), Instant::min));
        self.nodes.iter().for_each(|node| node.machine.set_time(self.now));
        if let Some((side, outage, _)) = self.outage.take_if(|(.., until)| *until <= self.now) {
            self.set_outage(side, outage, false);
        }
        while self.outage.is_none()
            && let Some((_, side, fault)) = self.faults.pop_if(|(at, ..)| *at <= self.arrivals)
        {
            self.strike(side, fault);
        }
        // The responder first, so that it listens before the first SYN.
        for side in [1, 0] {
            self.deliver(side);
            self.ledgers[1 - side].borrow_mut().scribble();
            self.nodes[side].act();
            self.send(side);
        }
        if let Some(id) = self.nodes[0].program.borrow().id() {
            self.port = id.endpoints().local.map(|address| address.port());
        }
        (0..2).for_each(|side| self.check_completions(side));
        self.watch_progress();
    }

    fn send(&mut self, side: usize) {
        let sent = std::mem::take(&mut self.nodes[side].machine.state().sent);
        for (transmit, payload) in sent {
            if !payload.is_empty() {
                self.note(
                    side,
                    format_args!("sends {:?} by {}", transmit.payload, transmit.segment_size),
                );
            }
            let [out, back] = self.directions.get_disjoint_mut([side, 1 - side]).unwrap();
            out.send((&self.nodes[side], back), (transmit, payload), &mut self.rng, self.now);
        }
    }

    fn deliver(&mut self, side: usize) {
        loop {
            let [back, towards] = self.directions.get_disjoint_mut([side, 1 - side]).unwrap();
            let to = (&*self.nodes[side], back);
            let Some(arrived) = towards.deliver(to, self.old_responder, &mut self.rng, self.now)
            else {
                return;
            };
            let Some(Segment { tuple, seq, ack, flags, window, options, .. }) = arrived else {
                continue;
            };
            let (port, seq, ack, sack) = (tuple.local.port(), seq.0, ack.0, options.sack[0]);
            self.note(
                side,
                format_args!("gets :{port} {seq} ack {ack} window {window} {flags:?} {sack:?}"),
            );
            self.arrivals += 1;
            self.nodes[side].program.borrow_mut().frame_arrived(self.now);
        }
    }

    /// Whether both programs are connected, and the responder has heard the initiator's first FPDU.
    fn is_running(&self) -> bool {
        let tap = self.port.and_then(|port| self.directions[0].taps.get(&port));
        let heard = tap.is_some_and(|tap| {
            tap.handshake_length().is_some_and(|it| (it as u64) < tap.acknowledged)
        });
        heard && self.are_both_connected()
    }

    fn are_both_connected(&self) -> bool {
        let programs = self.nodes.each_ref().map(|node| node.program.borrow());
        programs.iter().all(|program| program.established && program.ending.is_none())
    }

    fn strike(&mut self, side: usize, fault: Fault) {
        self.note(side, format_args!("suffers {fault:?}"));
        match fault {
            Fault::Path(change) => self.nodes[side].machine.cache().kernel_mut().change(change),
            Fault::Outage(outage, length) => {
                let fatal = length > SURVIVED_OUTAGE;
                let length =
                    if self.is_running() || fatal { length } else { length.min(HANDSHAKE_OUTAGE) };
                self.excuses.fatal_fault |= fatal;
                self.outage = Some((side, outage, self.now + length));
                self.set_outage(side, outage, true);
            }
            Fault::Narrowing { mtu, reported } => {
                self.directions[side].narrowing = Some((mtu, reported))
            }
            Fault::Corruption if self.nodes.iter().any(|node| node.setup.policy.crc) => {
                (self.excuses.fatal_fault, self.excuses.endless_wait) = (true, true);
                self.directions[side].corrupting = self.port;
            }
            // Without a CRC nothing could catch it.
            Fault::Corruption => {}
            Fault::Disconnect => self.disconnect(side),
            Fault::Starvation => {
                self.excuses.endless_wait = true;
                self.nodes
                    .iter()
                    .for_each(|node| node.program.borrow_mut().traffic.stop_receiving());
            }
        }
    }

    fn set_outage(&mut self, side: usize, outage: Outage, on: bool) {
        let mut cache = self.nodes[side].machine.cache();
        match outage {
            Outage::OneWay => self.directions[side].cut = on,
            Outage::BothWays => self.directions.iter_mut().for_each(|it| it.cut = on),
            Outage::Gateway => cache.kernel_mut().dead = on,
            Outage::Carrier => cache.kernel_mut().set_carrier(!on),
        }
        self.progress.1 = self.now;
    }

    fn disconnect(&mut self, side: usize) {
        self.note(side, format_args!("disconnects"));
        self.excuses.disconnect |= self.nodes[side].program.borrow_mut().disconnect();
    }

    /// A Send or Write that has succeeded must be with the peer's TCP by now.
    fn check_completions(&mut self, side: usize) {
        let (ledger, (index, messages)) = (self.ledgers[side].borrow(), &mut self.checked[side]);
        for (&status, request) in ledger.completions.iter().zip(&ledger.requests).skip(*index) {
            *messages += request.messages();
            if status == Status::Success && !request.is_answered() {
                let tap = self.directions[side].taps.get_mut(&self.port.unwrap()).unwrap();
                let end = tap.end_of(*messages, self.nodes[1 - side].setup.policy.markers);
                let reached = end.is_some_and(|end| end <= tap.acknowledged);
                assert!(reached, "request {index} has not reached the peer");
            }
            *index += 1;
        }
    }

    fn check_endings(&self) {
        let Excuses { disconnect, fatal_fault, listener_closes, .. } = self.excuses;
        for program in self.nodes.iter().map(|node| node.program.borrow()) {
            let failure = program.traffic.pair.failures.take();
            assert!(fatal_fault || failure.is_none(), "the queue pair failed: {failure:?}");
            let excused = match &program.ending {
                None | Some(Ending::NeverConnected) => true,
                Some(Ending::Event(CmEvent::ConnectError { .. })) => false,
                Some(Ending::Event(CmEvent::Rejected { .. })) => disconnect || listener_closes,
                Some(_) => disconnect,
            };
            assert!(excused || fatal_fault, "the connection failed: {:?}", program.ending);
        }
    }

    fn watch_progress(&mut self) {
        self.check_endings();
        let ended = self.nodes.each_ref().map(|node| node.program.borrow().ending.is_some());
        if ended[0] {
            self.nodes[1].program.borrow_mut().give_up(self.now);
        }
        let ledgers = self.ledgers.each_ref().map(|ledger| ledger.borrow());
        let completions =
            ledgers.iter().map(|it| it.completions.len() + it.receive_completions.len());
        // On the worst paths one large message takes minutes.
        let taps = self.directions.iter().flat_map(|direction| direction.taps.values());
        let delivered = taps.map(|tap| tap.acknowledged as usize);
        let count = completions.chain(ended.map(usize::from)).chain(delivered).sum();
        if count != self.progress.0 {
            self.progress = (count, self.now);
        }
        let waited = self.now - self.progress.1;
        let patience = PATIENCE + self.outage.map_or(Duration::ZERO, |_| 2 * SURVIVED_OUTAGE);
        assert!(waited < patience, "stuck since {:?}", self.progress.1 - self.start);
        let gives_up = self.excuses.endless_wait && waited > PROGRAM_TIMEOUT;
        let can_end = !self.excuses.disconnect && self.are_both_connected();
        let ends = can_end && (gives_up || ledgers.iter().all(|ledger| ledger.is_fulfilled()));
        drop(ledgers);
        if ends {
            let side = self.rng.usize(..2);
            self.disconnect(side);
        }
    }

    fn judge(self) -> Outcome {
        let Excuses { fatal_fault, endless_wait, .. } = self.excuses;
        for (ledger, peer) in self.ledgers.iter().zip(self.nodes.iter().rev()) {
            let closed = peer.program.borrow().ending == Some(Ending::Local);
            let (ledger, listening) = (ledger.borrow(), !(fatal_fault || endless_wait || closed));
            ledger.audit();
            assert!(
                !listening || ledger.successes_took_effect(),
                "a close lost what had succeeded"
            );
        }
        let times = std::mem::take(&mut self.nodes[0].program.borrow_mut().traffic.completed_at);
        for node in self.nodes {
            let (network, budget) = (Arc::downgrade(&node.network), node.budget.clone());
            let allowance = node.setup.budget;
            drop(node);
            assert_eq!(network.strong_count(), 0, "something keeps the device alive");
            assert_eq!(budget.available(), allowance, "held bytes leaked");
        }
        Outcome {
            fulfilled: self.ledgers.iter().all(|ledger| ledger.borrow().is_fulfilled()),
            completed_at: times.into_iter().map(|at| at - self.start).collect(),
            segment_size: self.directions[0].segment_size,
        }
    }
}
