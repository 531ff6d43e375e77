//! The background thread: path changes always, and frames and timers when no caller polls.

use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use clock::Instant;

use super::Network;
use super::link::ACK_DELAY;
use super::park::Park;
use super::progress::Remaining;
use super::waiter::{Sources, Waiter};

const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// How long status clients are ignored after a failure to serve one, which would only recur.
const STATUS_PAUSE: Duration = Duration::from_millis(200);
/// Timers served between two looks at the frames, whose ring would otherwise overflow.
const TIMER_BATCH: usize = 32;

struct Thread {
    network: &'static Network,
    waiter: Waiter<'static>,
    park: Option<Park>,
    status_from: Instant,
    ready: Sources,
}

pub(super) fn run(network: &'static Network) {
    let waiter = Waiter::new([
        network.handover.as_fd(),
        network.paths_descriptor.as_fd(),
        network.status.as_fd(),
        network.sender.as_fd(),
        network.tripwire.as_fd(),
    ]);
    network.ring_descriptor.store(waiter.descriptor());
    let mut thread = Thread {
        network,
        waiter,
        park: None,
        status_from: Instant::now(),
        ready: Sources::empty(),
    };
    while !thread.ready.contains(Sources::TRIPWIRE) || network.check_descriptors() {
        if catch_unwind(AssertUnwindSafe(|| thread.turn())).is_err() {
            // Other connections still need the thread, but a fault that recurs must not spin.
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    // Its descriptor's number is the program's now.
    std::mem::forget(thread.waiter);
}

impl Thread {
    fn turn(&mut self) {
        let (network, ready) = (self.network, self.ready);
        self.choose_role(Instant::now());
        let remaining = match self.park {
            Some(_) if network.handover.is_visited() => Remaining::Nothing,
            Some(_) => network.progress(),
            None => network.progress_in_turn(),
        };

        // After the frames, whose ACKs may make a timeout needless.
        let now = Instant::now();
        if ready.contains(Sources::PATHS) {
            network.follow_paths(now);
        }
        let timers_left = (0..TIMER_BATCH).all(|_| network.serve_timer(now));
        if ready.contains(Sources::STATUS) && network.status.serve(|| network.report()).is_err() {
            self.status_from = now + STATUS_PAUSE;
        }
        network.serve_exit();
        self.ready = self.sleep(remaining, timers_left);
    }

    fn choose_role(&mut self, now: Instant) {
        let handover = &self.network.handover;
        let current = self.park.filter(|_| handover.is_parked());
        if current.is_some_and(|park| now < park.until) {
            return;
        }
        let next = current.map_or(Park::first(now), |park| park.next(now));
        self.park = handover.choose_role().then_some(next);
    }

    fn sleep(&mut self, remaining: Remaining, timers_left: bool) -> Sources {
        let network = self.network;
        let now = Instant::now();
        let mut wanted = Sources::all();
        let mut until = now + LONGEST_SLEEP;
        if now < self.status_from {
            wanted -= Sources::STATUS;
            until = self.status_from;
        }
        match (self.park, remaining) {
            (Some(park), _) => {
                wanted -= Sources::FRAMES;
                until = park.until;
            }
            (None, Remaining::Work) => until = now,
            (None, Remaining::Acks) => until = now + ACK_DELAY,
            (None, Remaining::Nothing) => {}
        }

        // From here on, whoever adds work wakes us; so this last look misses nothing.
        network.handover.will_sleep_until(until);
        if self.park.is_none() || timers_left {
            until = network.timers.lock().next().map_or(until, |timer| timer.min(until));
        }
        if self.park.is_none() && remaining == Remaining::Nothing && !network.lanes.is_empty() {
            until = now;
        }
        let ready = self.waiter.wait(wanted, until - now);
        network.handover.woke(ready.contains(Sources::WAKE));
        ready
    }
}
