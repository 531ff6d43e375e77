//! Two of our connections joined by two links.

use std::time::Duration;

use clock::Instant;
use uwarp_tcp_offload::{Checksum, Config, Connection, Options, Segment, State, reset_for};

use super::link::{Link, Path};
use crate::common::{Endpoint, dst, payload, secret, segment, v4, v6};

/// `links[n]` carries what `ends[n]` sends. End 0 connects.
pub(crate) struct Pair {
    pub(crate) now: Instant,
    pub(crate) ends: [Endpoint; 2],
    pub(crate) links: [Link; 2],
    /// An end does nothing before this time, like a process that waits for a processor.
    pub(crate) asleep_until: [Instant; 2],
    /// The chance that the socket has no room for a frame.
    pub(crate) refusal: f64,
    random: fastrand::Rng,
}

impl Pair {
    pub(crate) fn new(path: Path, seed: u64) -> Self {
        Self::with(path, seed, &Config::default(), |_| {})
    }

    /// `edit` changes the options of the first SYN, and so what both ends use.
    pub(crate) fn with(
        path: Path,
        seed: u64,
        config: &Config,
        edit: impl Fn(&mut Options),
    ) -> Self {
        let now = Instant::now();
        let tuple = if seed.is_multiple_of(2) { v4() } else { v6() };
        let mut client =
            Endpoint::new(Connection::connect(tuple, &dst(tuple), config, &secret(seed, now), now));
        let frame = client.wire_frames(now).remove(0);
        let mut syn: Segment = segment(&frame, Checksum::Verify);
        edit(&mut syn.options);
        let now = now + path.delay;
        let server = Connection::accept(&syn, &dst(syn.tuple), config, &secret(!seed, now), now);
        let links = [seed, !seed].map(|seed| Link::new(path, seed, now));
        let (ends, random) = ([client, Endpoint::new(server)], fastrand::Rng::with_seed(seed));
        Self { now, ends, links, asleep_until: [now; 2], refusal: 0.0, random }
    }

    /// Runs until `done`, and returns how long that took. Fails if it takes longer than `limit`.
    pub(crate) fn run_until(&mut self, limit: Duration, done: impl Fn(&Self) -> bool) -> Duration {
        let start = self.now;
        assert!(
            self.run(start + limit, &done),
            "stuck: {:#?}",
            self.ends.each_ref().map(|end| &end.tcp)
        );
        self.now - start
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        self.run(self.now + time, &|_| false);
    }

    /// Has end 0 send `bytes` more, and waits until they are acknowledged.
    pub(crate) fn transfer(&mut self, bytes: u64) -> Duration {
        self.ends[0].source.end += bytes;
        self.run_until(Duration::from_secs(60), |pair| {
            pair.ends[0].tcp.acknowledged().0 == pair.ends[0].source.end
        })
    }

    pub(crate) fn set_loss(&mut self, loss: f64) {
        self.links.iter_mut().for_each(|link| link.path.loss = loss);
    }

    pub(crate) fn retransmissions(&self) -> u64 {
        self.ends[0].tcp.info().retransmissions
    }

    fn run(&mut self, deadline: Instant, done: &impl Fn(&Self) -> bool) -> bool {
        loop {
            let next = [0, 1].map(|side| self.serve(side));
            if done(self) {
                return true;
            }
            let arrivals = [0, 1].map(|side| {
                self.links[1 - side].next_arrival().map(|at| at.max(self.asleep_until[side]))
            });
            let next = next.into_iter().chain(arrivals).flatten().min().unwrap_or(deadline);
            assert!(next > self.now || next == deadline, "a timer is stuck in the past");
            self.now = next.min(deadline);
            if next >= deadline {
                return false;
            }
        }
    }

    /// Returns when the end next needs to run.
    fn serve(&mut self, side: usize) -> Option<Instant> {
        if self.now < self.asleep_until[side] {
            return Some(self.asleep_until[side]);
        }
        let end = &mut self.ends[side];
        let mut output = Vec::new();
        while let Some(frame) = self.links[1 - side].receive(self.now) {
            let segment = segment(&frame, Checksum::Trusted);
            if end.tcp.state() == State::Closed {
                output.extend(reset_for(&segment, dst(segment.tuple).interface));
            }
            end.receive(&segment, self.now);
        }
        if self.links[1 - side]
            .next_arrival()
            .is_none_or(|at| at > self.now + Duration::from_micros(50))
        {
            end.tcp.ack_now();
        }
        let (frames, refused) = end.poll_while(self.now, || self.random.f64() >= self.refusal);
        output.extend(frames);
        for transmit in output {
            let (start, stop) = (transmit.payload.start.0, transmit.payload.end.0);
            assert!(
                start == stop || stop == end.source.end || stop.is_multiple_of(end.source.grain)
            );
            assert!(start == stop || start >= end.tcp.acknowledged().0);
            for frame in transmit.wire_frames(payload(&transmit)) {
                self.links[side].send(frame, self.now);
            }
        }
        let room_again = refused.then(|| self.now + Duration::from_micros(200));
        end.tcp.poll_timeout().into_iter().chain(room_again).min()
    }
}
