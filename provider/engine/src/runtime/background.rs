//! What the background thread does between two sleeps: changes of path always, and frames and
//! timers when no caller polls. Its driver does the sleeping.

use std::sync::Arc;
use std::time::Duration;

use clock::Instant;

use super::network::{Network, Remaining};
use super::progress::{Parking, Role, Survey};
use crate::connection::ACK_DELAY;

const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// A watcher may be stuck in a signal handler, or have left its sleep by `longjmp`.
const LONGEST_STANDBY: Duration = Duration::from_millis(100);
/// Timers fired between two looks at the frames, whose ring would otherwise overflow.
const TIMER_BATCH: usize = 32;

/// What ends the thread's sleep, besides a wake-up and news of a path.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sleep {
    pub(crate) until: Instant,
    pub(crate) on_frames: bool,
    /// On the kernel sockets, which a caller that sleeps on a packet socket does not see.
    pub(crate) on_sockets: bool,
}

pub(crate) struct Background {
    network: Arc<Network>,
    parking: Parking,
    role: Role,
    remaining: Remaining,
    timers_left: bool,
}

impl Background {
    pub(crate) fn new(network: Arc<Network>) -> Self {
        let (role, remaining) = (Role::Active, Remaining::Nothing);
        Self { network, parking: Parking::default(), role, remaining, timers_left: false }
    }

    /// The work after a sleep. `path_news` says that the kernel has announced something.
    pub(crate) fn work(&mut self, path_news: bool) {
        self.network.scheduler().ownership.woke();
        self.choose_role();
        let network = &*self.network;
        self.remaining = match self.role {
            Role::Parked if network.scheduler().callers.any_present() => Remaining::Nothing,
            Role::Parked | Role::Standby => network.progress(),
            Role::Active => network.progress_in_turn(),
        };
        if path_news {
            network.follow_paths();
        }
        self.timers_left = network.timeouts().fire(TIMER_BATCH);
    }

    fn choose_role(&mut self) {
        let scheduler = self.network.scheduler();
        let (ownership, now) = (&scheduler.ownership, scheduler.now());
        if !ownership.is_parked() {
            self.parking.unpark();
        }
        if self.parking.parked_until().is_some_and(|until| now < until) {
            return;
        }
        let survey = self.survey(now);
        if !survey.callers_came && !survey.watched && ownership.callers_spin() {
            ownership.callers_left();
        }
        self.role = ownership.take_role(self.parking.choose(survey, now));
    }

    fn survey(&self, now: Instant) -> Survey {
        let scheduler = self.network.scheduler();
        let (callers, watched) = (&scheduler.callers, scheduler.ownership.is_watched());
        if !scheduler.ownership.callers_spin() {
            return Survey { watched, ..Survey::default() };
        }
        // An event loop comes back to its wait by itself, however long it has been away.
        let returns = callers.take_returning() || callers.any_streaming(now);
        let polling = callers.any_polling();
        let unattended = !(polling || returns || watched) && self.network.has_work();
        Survey {
            callers_came: callers.take_polled() || polling || returns,
            watched,
            unattended_since: scheduler.run_queues.last_poll().filter(|_| unattended),
        }
    }

    /// Announces a sleep that ends by `limit`. From here on, whoever adds work wakes the thread.
    pub(crate) fn plan_sleep(&self, limit: Option<Instant>) -> Sleep {
        let scheduler = self.network.scheduler();
        let (now, parked) = (scheduler.now(), self.role == Role::Parked);
        let own = match self.remaining {
            _ if parked => self.parking.parked_until(),
            Remaining::Work => Some(now),
            Remaining::Acks => Some(now + ACK_DELAY),
            Remaining::Nothing => self.parking.refuses_until(),
        };
        let longest = if self.role == Role::Standby { LONGEST_STANDBY } else { LONGEST_SLEEP };
        let own = own.into_iter().chain(limit).fold(now + longest, Instant::min);
        let with_work = || {
            if !parked && self.remaining == Remaining::Nothing && !scheduler.run_queues.is_empty() {
                return now;
            }
            let timer = (!parked || self.timers_left).then(|| scheduler.next_timer()).flatten();
            timer.map_or(own, |timer| timer.min(own))
        };
        let announced = with_work();
        scheduler.ownership.will_sleep_until(announced);
        Sleep {
            until: with_work().min(announced),
            on_frames: self.role == Role::Active,
            on_sockets: !parked,
        }
    }
}
