//! The program at one end: it posts its requests and receives, each in its own time.

use std::time::Duration;

use clock::Instant;
use fastrand::Rng;

use super::ledger::Rnic;
use crate::session::Session;

#[derive(Clone, Copy, Debug)]
pub(super) struct Habits {
    /// The most requests that it has outstanding.
    pub(super) depth: usize,
    /// The longest pause before a request, and before a receive.
    pub(super) posting: Duration,
    pub(super) receiving: Duration,
}

pub(super) struct Application {
    habits: Habits,
    post_at: Instant,
    /// `None` once it posts no more receives.
    receive_at: Option<Instant>,
}

/// Most work comes in bursts, with no pause.
fn pause(longest: Duration, rng: &mut Rng) -> Duration {
    if rng.u8(..3) == 0 { longest.mul_f32(rng.f32()) } else { Duration::ZERO }
}

impl Application {
    pub(super) fn start(habits: Habits, rng: &mut Rng, now: Instant) -> Self {
        let receive_at = Some(now + habits.receiving.mul_f32(rng.f32()));
        Self { habits, post_at: now + pause(habits.posting, rng), receive_at }
    }

    pub(super) fn stop_receiving(&mut self) {
        self.receive_at = None;
    }

    fn next_post(&self, Rnic { ours, .. }: &Rnic) -> Option<Instant> {
        let room = ours.posted - ours.completions.len() < self.habits.depth;
        (room && ours.posted < ours.requests.len()).then_some(self.post_at)
    }

    fn next_receive(&self, Rnic { theirs, .. }: &Rnic) -> Option<Instant> {
        self.receive_at.filter(|_| theirs.receives_posted < theirs.receivers.len())
    }

    pub(super) fn next_action(&self, rnic: &Rnic) -> Option<Instant> {
        self.next_post(rnic).into_iter().chain(self.next_receive(rnic)).min()
    }

    pub(super) fn act(
        &mut self,
        session: &mut Session,
        rnic: &mut Rnic,
        rng: &mut Rng,
        now: Instant,
    ) {
        while self.next_receive(rnic).is_some_and(|at| at <= now) {
            rnic.theirs.receives_posted += 1;
            self.receive_at = Some(now + pause(self.habits.receiving, rng));
            if session.stream().is_some_and(|stream| stream.is_stalled()) {
                session.resume(rnic, now);
            }
        }
        while self.next_post(rnic).is_some_and(|at| at <= now)
            && let Some(stream) = session.stream()
        {
            let index = rnic.ours.posted;
            stream.post(rnic.ours.requests[index].work(index));
            rnic.ours.posted += 1;
            self.post_at = now + pause(self.habits.posting, rng);
        }
    }
}
