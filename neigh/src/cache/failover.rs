//! Chooses one flow's gateway among those that the host's tables offer it.
//!
//! A gateway that ignores probes is left at once. One that answers but forwards nothing looks just
//! like a stopped peer, so it is left only on proof: the peer answers a trial through another
//! gateway, fails to answer through the old one again, and answers a second trial.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use clock::Instant;

use super::neighbours::Liveness;
use crate::kernel::Hop;
use crate::{Explanation, Flow};

/// How long a preferred gateway may take to answer before a later one is taken.
const GRACE: Duration = Duration::from_millis(10);
/// A stall that lasts this long starts a trial. TCP has tried smaller frames by then.
const STALL_BEFORE_TRIAL: Duration = Duration::from_millis(125);
/// A trial outlasts that, so that a peer behind the same broken gateway can begin its own.
const TRIAL_LENGTH: Duration = Duration::from_millis(300);
/// How long the kernel's choice must have been healthy. It doubles with each relapse.
const HOLD: Duration = Duration::from_secs(2);
/// A gateway that fails within this time of our return has relapsed.
const PROBATION: Duration = Duration::from_secs(60);
/// A trial of the kernel's choice holds up working traffic, so it is short.
const RETURN_TRIAL_LENGTH: Duration = Duration::from_millis(10);

/// For this long, a gateway that was left for its silence may prove to have been only slow.
const SECOND_THOUGHTS: Duration = Duration::from_secs(1);

/// The gateways on offer, best first.
pub(super) type Gateways<'a> = &'a [(Hop, Liveness)];

/// The flow avoids the kernel's choice.
struct Detour {
    instead_of: Hop,
    via: Hop,
    /// When the flow moved, until the peer has answered this way.
    unproven_since: Option<Instant>,
    /// When to go back, while the kernel's choice answers.
    back_at: Option<Instant>,
    /// When the trial of the kernel's choice began, while it lasts.
    trial_since: Option<Instant>,
    failed_trials: u32,
}

/// The peer does not answer, and the gateways take turns.
struct Stall {
    /// When the present turn began.
    since: Instant,
    round_trip: Duration,
    /// The other gateway whose turn it is.
    trying: Option<Hop>,
    /// When the turn was found to be over.
    over_since: Option<Instant>,
    /// How often every gateway has failed.
    rounds: u32,
    /// The other gateway that has passed one trial.
    passed: Option<Hop>,
}

impl Stall {
    fn new(round_trip: Duration, now: Instant) -> Self {
        Self { since: now, round_trip, trying: None, over_since: None, rounds: 0, passed: None }
    }

    /// The longer a stall lasts, the more of it is spent on the flow's own gateway.
    fn turn_length(&self) -> Duration {
        match self.trying {
            Some(_) => TRIAL_LENGTH.max(self.round_trip * 4),
            None => STALL_BEFORE_TRIAL.max(self.round_trip * 2) * (1 << self.rounds.min(3)),
        }
    }
}

pub(super) struct Failover {
    flow: Flow,
    /// The kernel's choice.
    first: Hop,
    detour: Option<Detour>,
    stall: Option<Stall>,
    /// Since when the flow's own gateway has been dead.
    stranded_since: Option<Instant>,
    /// The transport gives feedback, and so can make a trial.
    can_try: bool,
    returned_at: Option<Instant>,
    relapses: u32,
    /// Why the flow has just moved.
    pub(super) news: Option<Explanation>,
}

impl Failover {
    pub(super) fn new(flow: Flow, first: Hop) -> Self {
        Self {
            flow,
            first,
            detour: None,
            stall: None,
            stranded_since: None,
            can_try: false,
            returned_at: None,
            relapses: 0,
            news: None,
        }
    }

    /// The flow's own gateway.
    pub(super) fn gateway(&self) -> Hop {
        self.detour.as_ref().map_or(self.first, |detour| detour.via)
    }

    /// The gateway that it avoids.
    pub(super) fn avoided(&self) -> Option<Hop> {
        self.detour.as_ref().map(|detour| detour.instead_of)
    }

    /// The gateway that it tries meanwhile.
    pub(super) fn trial(&self) -> Option<Hop> {
        match &self.detour {
            Some(detour) if detour.trial_since.is_some() => Some(detour.instead_of),
            _ => self.stall.as_ref()?.trying,
        }
    }

    /// Whether the flow has been stalled for long enough to need the other gateways.
    pub(super) fn is_searching(&self) -> bool {
        self.stall.as_ref().is_some_and(|stall| {
            stall.over_since.is_some() || stall.trying.is_some() || stall.rounds > 0
        })
    }

    /// Whether there is nothing to remember.
    pub(super) fn is_idle(&self) -> bool {
        let times = self.stranded_since.or(self.returned_at);
        self.detour.is_none() && self.stall.is_none() && times.is_none() && self.news.is_none()
    }

    /// When [`decide`](Self::decide) is next needed, if nothing else happens.
    pub(super) fn deadline(&self, now: Instant) -> Option<Instant> {
        let waiting = [self.stranded_since, self.stall.as_ref().and_then(|it| it.over_since)];
        let graces = waiting.into_iter().flatten().map(|since| since + GRACE);
        graces.chain(self.detour.as_ref().and_then(|it| it.back_at)).filter(|at| *at > now).min()
    }

    /// Takes in that an answer is overdue. Returns whether there is something to decide.
    pub(super) fn stalled(&mut self, round_trip: Duration, now: Instant) -> bool {
        self.can_try = true;
        if let Some(detour) = &mut self.detour
            && let Some(since) = detour.trial_since
        {
            let failed = now >= since + RETURN_TRIAL_LENGTH;
            if failed {
                (detour.trial_since, detour.back_at) = (None, None);
                detour.failed_trials += 1;
            }
            return failed;
        }
        let stall = self.stall.get_or_insert(Stall::new(round_trip, now));
        stall.round_trip = round_trip;
        let length = match stall.rounds {
            0 => stall.turn_length(),
            round => jitter(stall.turn_length(), &self.flow, round),
        };
        if now >= stall.since + length {
            stall.over_since.get_or_insert(now);
        }
        stall.over_since.is_some() || self.detour.is_some()
    }

    /// Takes in that the peer has answered. Returns whether there is something to decide.
    pub(super) fn confirmed(&mut self, now: Instant) -> bool {
        let busy = self.is_searching() || self.detour.is_some();
        match (self.trial(), self.stall.take()) {
            (None, _) => self.detour.iter_mut().for_each(|it| it.unproven_since = None),
            (Some(hop), None) => self.move_to(hop, Explanation::GatewayRecovered, now),
            (Some(hop), Some(stall)) if stall.passed == Some(hop) => {
                self.move_to(hop, Explanation::GatewayNotForwarding, now);
            }
            // The peer may just have woken up.
            (passed, Some(stall)) => {
                self.stall = Some(Stall { passed, ..Stall::new(stall.round_trip, now) });
            }
        }
        busy
    }

    /// The flow's path has changed, so what its stall has shown no longer holds.
    pub(super) fn restart(&mut self) {
        self.stall = None;
        if let Some(detour) = &mut self.detour
            && detour.trial_since.take().is_some()
        {
            detour.back_at = None;
        }
    }

    /// Takes in the kernel's choice, and forgets a detour that the tables no longer allow.
    pub(super) fn follow(&mut self, first: Hop, is_offered: impl Fn(Hop) -> bool) {
        let old = (self.gateway(), std::mem::replace(&mut self.first, first));
        // The kernel may name our gateway for a while, and then the dead one again.
        self.detour.take_if(|Detour { instead_of, via, .. }| {
            ![*instead_of, *via].contains(&first) || !is_offered(*instead_of) || !is_offered(*via)
        });
        if old != (self.gateway(), first) || self.trial().is_some_and(|hop| !is_offered(hop)) {
            self.restart();
        }
    }

    /// Moves the flow, or starts or ends a trial, if that is due.
    pub(super) fn decide(&mut self, gateways: Gateways, now: Instant) {
        if liveness(gateways, self.gateway()) == Liveness::Dead {
            let since = *self.stranded_since.get_or_insert(now);
            if let Choice::Take(hop) = choose(gateways.iter(), since, now) {
                self.move_to(hop, Explanation::GatewaySilent, now);
            }
        } else {
            self.stranded_since = None;
            self.take_turns(gateways, now);
        }
        self.consider_return(gateways, now);
    }

    fn take_turns(&mut self, gateways: Gateways, now: Instant) {
        let own = self.gateway();
        let Some(stall) = &mut self.stall else { return };
        let Some(over_since) = stall.over_since else { return };
        let passed = stall.passed.filter(|hop| liveness(gateways, *hop) != Liveness::Dead);
        stall.passed = passed.filter(|_| stall.trying.is_none());
        let tried = gateways.iter().position(|(hop, _)| Some(*hop) == stall.trying);
        let rest = gateways.iter().skip(tried.map_or(0, |index| index + 1));
        let rest = rest.filter(|(hop, _)| *hop != own && stall.passed.is_none_or(|it| it == *hop));
        stall.trying = match choose(rest, over_since, now) {
            Choice::Wait => return,
            Choice::Take(hop) => Some(hop),
            Choice::Nothing => None,
        };
        stall.rounds = stall.rounds.saturating_add(stall.trying.is_none().into());
        (stall.since, stall.over_since) = (now, None);
    }

    fn consider_return(&mut self, gateways: Gateways, now: Instant) {
        let Some(detour) = &mut self.detour else { return };
        if liveness(gateways, detour.instead_of) != Liveness::Alive {
            (detour.back_at, detour.trial_since) = (None, None);
            return;
        }
        let unproven = detour.unproven_since.is_some_and(|since| now < since + SECOND_THOUGHTS);
        if unproven && self.stall.is_some() && detour.via != self.first {
            return self.move_to(self.first, Explanation::GatewayRecovered, now);
        }
        let hold = HOLD * (1 << self.relapses.max(detour.failed_trials.min(2)).min(5));
        let back_at =
            *detour.back_at.get_or_insert(now + jitter(hold, &self.flow, detour.failed_trials));
        if now < back_at || self.stall.is_some() {
            return;
        }
        if detour.via == self.first {
            self.detour = None;
        } else if self.can_try {
            // A router that has just started answers probes before it has its routes.
            detour.trial_since.get_or_insert(now);
        } else {
            self.move_to(self.first, Explanation::GatewayRecovered, now);
        }
    }

    fn move_to(&mut self, via: Hop, why: Explanation, now: Instant) {
        let relapsed = self.returned_at.take().map(|at| now < at + PROBATION);
        if let Some(relapsed) = relapsed {
            self.relapses = if relapsed { self.relapses + 1 } else { 0 };
        }
        self.returned_at = (via == self.first).then_some(now);
        self.detour = (via != self.first).then_some(Detour {
            instead_of: self.first,
            via,
            unproven_since: (why == Explanation::GatewaySilent).then_some(now),
            back_at: None,
            trial_since: None,
            failed_trials: 0,
        });
        (self.stall, self.stranded_since, self.news) = (None, None, Some(why));
    }
}

fn liveness(gateways: Gateways, hop: Hop) -> Liveness {
    gateways.iter().find(|it| it.0 == hop).map_or(Liveness::Unknown, |it| it.1)
}

enum Choice {
    Take(Hop),
    Wait,
    Nothing,
}

/// The best of these gateways that answers. They were asked at `since`.
fn choose<'a>(
    gateways: impl Iterator<Item = &'a (Hop, Liveness)>,
    since: Instant,
    now: Instant,
) -> Choice {
    for (hop, liveness) in gateways {
        match liveness {
            Liveness::Alive => return Choice::Take(*hop),
            Liveness::Unknown if now < since + GRACE => return Choice::Wait,
            _ => {}
        }
    }
    Choice::Nothing
}

/// Adds up to a quarter, so that neither many flows nor the two ends of one keep in step.
fn jitter(time: Duration, flow: &Flow, attempt: u32) -> Duration {
    let mut hasher = DefaultHasher::new();
    (flow, attempt).hash(&mut hasher);
    time + time * (hasher.finish() % 256) as u32 / 1024
}
