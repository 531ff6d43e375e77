//! Has loom try every interleaving of a caller and the background thread, to show that the
//! progress ownership loses no wake-up.

use std::time::Duration;

use clock::Instant;
use loom::sync::Arc;
use loom::sync::atomic::{self, AtomicBool, Ordering::Relaxed};
use loom::thread;
use ownership::{Ownership, Role, Wake};

// The engine's own file, built on loom's atomics.
#[path = "../src/runtime/progress/ownership.rs"]
mod ownership;

const HOUR: Duration = Duration::from_secs(3600);

struct Model {
    ownership: Ownership,
    /// Stands for the run queues and the timers.
    has_work: AtomicBool,
    start: Instant,
}

/// How the thread went to sleep.
struct Asleep {
    role: Role,
    saw_work: bool,
}

impl Model {
    /// Callers have been spinning, and the thread has this role.
    fn new(role: Role) -> Arc<Self> {
        let start = Instant::now();
        let ownership = Ownership::new(start);
        while ownership.polled() == Wake(false) {}
        if role == Role::Standby {
            ownership.watch();
        }
        assert_eq!(ownership.take_role(role), role);
        Arc::new(Self { ownership, has_work: AtomicBool::new(false), start })
    }

    /// The thread wakes, takes a role and goes back to sleep.
    fn turn(&self, wanted: Role) -> Asleep {
        self.ownership.woke();
        let role = self.ownership.take_role(wanted);
        self.ownership.will_sleep_until(self.start + HOUR);
        Asleep { role, saw_work: self.has_work.load(Relaxed) }
    }

    fn leave_work(&self, deadline: Option<Duration>) -> Wake {
        self.has_work.store(true, Relaxed);
        self.ownership.work_due(deadline.map(|time| self.start + time))
    }
}

fn spawn(model: &Arc<Model>, caller: fn(&Model) -> Wake) -> thread::JoinHandle<Wake> {
    let model = Arc::clone(model);
    thread::spawn(move || caller(&model))
}

#[test]
fn a_thread_that_is_not_parked_sees_new_work_or_is_woken_for_it() {
    let callers: [fn(&Model) -> Wake; 2] =
        [|it| it.leave_work(None), |it| it.leave_work(Some(HOUR / 2))];
    for (from, to) in
        [(Role::Active, Role::Active), (Role::Parked, Role::Active), (Role::Standby, Role::Standby)]
    {
        for caller in callers {
            loom::model(move || {
                let model = Model::new(from);
                let caller = spawn(&model, caller);
                let asleep = model.turn(to);
                assert!(caller.join().unwrap().0 || asleep.saw_work);
            });
        }
    }
}

#[test]
fn the_thread_never_stays_parked_under_a_caller_that_sleeps() {
    for from in [Role::Active, Role::Parked] {
        loom::model(move || {
            let model = Model::new(from);
            let caller = spawn(&model, |it| it.ownership.caller_will_sleep());
            let asleep = model.turn(Role::Parked);
            assert!(caller.join().unwrap().0 || asleep.role == Role::Active);
        });
    }
}

#[test]
fn a_stream_lets_the_thread_park_until_its_caller_sleeps() {
    loom::model(|| {
        let model = Model::new(Role::Active);
        model.ownership.callers_left();
        assert_eq!(model.turn(Role::Parked).role, Role::Active);
        assert_eq!(model.ownership.caller_streams(), Wake(true));
        assert_eq!(model.turn(Role::Parked).role, Role::Parked);
        let caller = spawn(&model, |it| it.ownership.caller_will_sleep());
        let asleep = model.turn(Role::Parked);
        assert!(caller.join().unwrap().0 || asleep.role == Role::Active);
    });
}

#[test]
fn work_that_was_left_for_a_poll_is_not_lost_when_the_park_ends() {
    let endings: [fn(&Ownership); 2] =
        [Ownership::callers_left, |it| assert_eq!(it.caller_will_sleep(), Wake(true))];
    for end_park in endings {
        loom::model(move || {
            let model = Model::new(Role::Parked);
            let poster = spawn(&model, |it| it.leave_work(None));
            end_park(&model.ownership);
            let asleep = model.turn(Role::Parked);
            assert_eq!(asleep.role, Role::Active);
            assert!(poster.join().unwrap().0 || asleep.saw_work);
        });
    }
}

#[test]
fn the_thread_never_stays_off_the_port_after_the_last_watcher_has_left() {
    for from in [Role::Parked, Role::Standby] {
        loom::model(move || {
            let model = Model::new(from);
            if !model.ownership.is_watched() {
                model.ownership.watch();
            }
            let caller = spawn(&model, |it| it.ownership.unwatch());
            let asleep = model.turn(Role::Standby);
            assert!(caller.join().unwrap().0 || asleep.role == Role::Active);
        });
    }
}
