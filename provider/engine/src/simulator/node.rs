//! One host: a device on a simulated machine, with the two threads that drive it.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use clock::Instant;
use control::Settings;
use fastrand::Rng;
use tcp_offload::{Budget, Secret};

use super::first_hop::FirstHop;
use super::machine::{Machine, race};
use super::program::Program;
use super::scenario::{End, Scenario};
use super::traffic::{Doing, Ledgers};
use super::waiting::{WastedParks, check_sleep};
use crate::Device;
use crate::connection::Profile;
use crate::endpoint::{Endpoint, LINGER};
use crate::runtime::inspect::Inspector;
use crate::runtime::{Background, Network, Parts, Platform, Runtime, Sleep};
use crate::transport::FramePort;

/// The time from one poll to the next, while there is work.
const POLL_INTERVAL: Duration = Duration::from_micros(2);

pub(super) struct Node {
    pub(super) setup: End,
    pub(super) machine: Arc<Machine>,
    pub(super) network: Arc<Network>,
    pub(super) program: RefCell<Program>,
    pub(super) budget: Budget,
    thread: RefCell<Thread>,
    /// When the program and the thread run, now that something has woken them.
    program_due: RefCell<Option<Instant>>,
    wasted_parks: RefCell<WastedParks>,
    preemption: f32,
    rng: RefCell<Rng>,
}

struct Thread {
    background: Background,
    sleep: Sleep,
    /// When it runs, now that something has woken it.
    due: Option<Instant>,
}

impl Node {
    /// `addresses` are the initiator's and the responder's.
    pub(super) fn new(
        (scenario, side): (&Scenario, usize),
        addresses: [SocketAddr; 2],
        ledgers: Ledgers,
        mut rng: Rng,
        now: Instant,
    ) -> Rc<Self> {
        let setup = End { requests: Vec::new(), ..scenario.ends[side].clone() };
        let first_hop =
            FirstHop::new(addresses[side].ip(), setup.mtu, setup.quality.loss, rng.fork(), now);
        // Time stands still during a call, so a busy poll would never end.
        let settings = Settings { spin: false, ..Settings::default() };
        let machine = Machine::new(first_hop, now);
        let mut profile =
            Profile::new(&settings, Secret::new(rng.u128(..).to_le_bytes(), now), LINGER);
        let budget = Budget::new(setup.budget);
        (profile.mpa, profile.revision) = (setup.policy, scenario.revision);
        (profile.tcp.receive_window, profile.tcp.budget) = (setup.receive_window, budget.clone());

        let runtime = Arc::new(Runtime::new(settings.clone()));
        let network = runtime.simulate(Parts {
            platform: machine.clone(),
            port: machine.clone(),
            reader: Box::new(Arc::clone(&machine)),
            sockets: None,
            endpoint: Endpoint::new(Box::new(Arc::clone(&machine)), settings, rng.u16(..)),
            profile,
        });
        let device = (Device::of(runtime), Arc::clone(&network));
        let program =
            Program::new(device, (scenario, side), addresses[1], ledgers, rng.fork(), now);
        let background = Background::new(Arc::clone(&network));
        let thread = Thread { sleep: background.plan_sleep(None), background, due: None };
        Rc::new(Self {
            setup,
            machine,
            network,
            program: program.into(),
            budget,
            thread: thread.into(),
            program_due: None.into(),
            wasted_parks: RefCell::default(),
            preemption: scenario.preemption,
            rng: rng.into(),
        })
    }

    fn inspector(&self) -> Inspector<'_> {
        Inspector(&self.network)
    }

    /// Whether the program has ended, and the device has nothing left of it.
    pub(super) fn is_over(&self) -> bool {
        self.program.borrow().is_over()
            && self.machine.state().reserved.is_empty()
            && self.inspector().status().connections.is_empty()
    }

    fn is_polling(&self) -> bool {
        matches!(self.program.borrow().traffic.doing, Doing::Polling { .. })
    }

    /// Notes what has woken either thread, and says when one of them next runs.
    pub(super) fn next_action(&self) -> Instant {
        let (now, mut thread) = (self.machine.now(), self.thread.borrow_mut());
        let (program, mut program_due) = (self.program.borrow(), self.program_due.borrow_mut());
        let (has_frames, woken) = (self.machine.has_frame(), self.machine.state().woken);
        if woken || has_frames && thread.sleep.on_frames {
            thread.due.get_or_insert(now + self.setup.reaction);
        } else {
            check_sleep(thread.sleep, self.inspector(), has_frames, program.traffic.doing, now);
        }
        if program.has_news() || self.is_polling() && self.network.has_work() {
            let asleep = program.traffic.doing == Doing::Sleeping;
            program_due
                .get_or_insert(now + if asleep { self.setup.reaction } else { POLL_INTERVAL });
        }
        let others =
            [thread.due, self.machine.next_path_news(), *program_due, program.next_action()];
        others.into_iter().flatten().fold(thread.sleep.until, Instant::min)
    }

    fn thread_is_due(&self, now: Instant) -> bool {
        let thread = self.thread.borrow();
        let times = [Some(thread.sleep.until), thread.due, self.machine.next_path_news()];
        times.into_iter().flatten().any(|at| at <= now)
    }

    /// Runs the threads that are due, each of which the other may overtake.
    pub(super) fn act(self: &Rc<Self>) {
        let now = self.machine.now();
        let times = [*self.program_due.borrow(), self.program.borrow().next_action()];
        // A poller has been polling all along, which the thread must be able to see.
        if times.into_iter().flatten().any(|at| at <= now)
            || self.is_polling() && self.thread_is_due(now)
        {
            let node = Rc::clone(self);
            race(move || node.let_thread_overtake(), || self.run_program());
        }
        if self.thread_is_due(now) {
            let node = Rc::clone(self);
            race(move || node.let_program_overtake(), || self.run_thread());
        }
    }

    fn preempts(&self) -> bool {
        self.rng.borrow_mut().f32() < self.preemption && self.inspector().endpoint_is_unlocked()
    }

    fn let_thread_overtake(&self) {
        let sleep = self.thread.borrow().sleep;
        let woken = self.machine.state().woken || sleep.on_frames && self.machine.has_frame();
        if woken && self.preempts() && self.inspector().receiver_is_unlocked() {
            self.run_thread();
        }
    }

    fn let_program_overtake(&self) {
        if self.program.borrow().is_eager() && self.preempts() {
            self.run_program();
        }
    }

    fn run_program(&self) {
        let now = self.machine.now();
        self.program_due.take();
        self.wasted_parks.borrow_mut().program_acted(now);
        self.program.borrow_mut().act(now);
    }

    fn run_thread(&self) {
        let (now, thread) = (self.machine.now(), &mut *self.thread.borrow_mut());
        let (slept_through, found_work) = (thread.sleep.until <= now, self.network.has_work());
        (self.machine.state().woken, thread.due) = (false, None);
        thread.background.work(self.machine.next_path_news().is_some_and(|at| at <= now));
        thread.sleep = thread.background.plan_sleep(None);
        let parks = self.inspector().is_parked();
        if slept_through || !parks {
            self.wasted_parks.borrow_mut().thread_ran(found_work, parks, now);
        }
    }
}
