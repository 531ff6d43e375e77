//! One wait, whichever call it came by: look, poll for a moment, and then sleep on the program's
//! descriptors and the packet socket together.
//!
//! `pthread_cancel` and `longjmp` leave a sleep without returning. So it happens in frames that
//! have no destructors, and what must be undone belongs to the thread.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::OnceLock;
use std::time::Duration;

use clock::Instant;
use engine::{Device, FrameWatch};
use libc::{nfds_t, pollfd, sigset_t, timespec};

use super::PASS;
use super::marks;
use super::signals::Blocked;
use super::table::{self, KEPT, PUBLISHED, Table};
use crate::boundary::{Errno, Result, shield};

/// libc's `ppoll`, which unlike the system call is a cancellation point.
pub(crate) type Ppoll =
    unsafe extern "C-unwind" fn(*mut pollfd, nfds_t, *const timespec, *const sigset_t) -> c_int;

static PPOLL: OnceLock<Ppoll> = OnceLock::new();

pub(crate) fn sleep_with(ppoll: Ppoll) {
    PPOLL.get_or_init(|| ppoll);
}

unsafe extern "C-unwind" {
    pub(super) fn pthread_testcancel();
}

/// A wait that is shorter than this could overshoot its timeout by polling.
const LEAST_FOR_POLLING: Duration = Duration::from_micros(500);
/// Polls between two looks at the program's other descriptors, which cost a system call.
const POLLS_A_LOOK: u32 = 64;
/// Busy polls that may end in frames but no event, between two sleeps.
const FRAMES_A_SLEEP: usize = 32;
/// Each frame wakes every thread that sleeps on the packet socket, so others leave it to these.
const MOST_WATCHERS: usize = 4;
/// A longer timeout is cut to this, which keeps the arithmetic in range.
const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// What differs between `epoll_wait`, `poll` and `select`.
pub(super) trait Call {
    /// Lists the descriptors to sleep on, and says whether a completion channel is among them or in
    /// them. `None` leaves the call to libc.
    fn begin(&mut self, table: &mut Table, may_sleep: bool, fds: &mut Vec<pollfd>) -> Option<bool>;

    /// Gives the program whatever is ready, and counts it. `ask_kernel` is false when the kernel is
    /// known to have had nothing a moment ago.
    fn check(&mut self, fds: &mut [pollfd], ask_kernel: bool) -> Result<usize>;
}

/// What a thread holds during a wait.
#[derive(Default)]
struct Held {
    fds: Vec<pollfd>,
    watch: Option<FrameWatch<'static>>,
    /// The descriptors on which the table counts it as a sleeper.
    asleep_on: Vec<RawFd>,
    /// It counts as one that sleeps on the packet socket.
    is_watcher: bool,
}

thread_local! {
    static HELD: RefCell<Held> = RefCell::default();
}

impl Held {
    fn fall_asleep(&mut self) {
        self.asleep_on
            .extend(self.fds.iter().map(|it| it.fd).filter(|&fd| marks::get(fd).is_some()));
        let mut table = table::lock();
        table.count_sleeper(&self.asleep_on, 1);
        self.is_watcher = self.watch.is_some() && table.watchers < MOST_WATCHERS;
        table.watchers += usize::from(self.is_watcher);
        drop(table);
        self.watch.take_if(|_| !self.is_watcher);
    }

    fn wake(&mut self) {
        let was_watcher = std::mem::take(&mut self.is_watcher);
        if was_watcher || !self.asleep_on.is_empty() {
            let mut table = table::lock();
            table.count_sleeper(&self.asleep_on, -1);
            table.watchers = table.watchers.saturating_sub(was_watcher.into());
            self.asleep_on.clear();
        }
    }

    fn release(&mut self) {
        self.wake();
        self.watch = None;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release();
    }
}

enum Step {
    Pass,
    Return(usize),
    /// On these descriptors, and perhaps not for the whole timeout.
    Sleep(*mut pollfd, nfds_t, Option<Duration>),
}

struct Wait<'a, C> {
    call: &'a mut C,
    timeout: Option<Duration>,
    /// Set once the first look has found nothing.
    deadline: Option<Instant>,
    /// The program's signal mask for the sleep, if it gave one.
    mask: Option<&'a sigset_t>,
    signals: Option<Blocked>,
    device: Option<&'static Device>,
    /// How many descriptors the call listed.
    listed: usize,
    /// [`PUBLISHED`], before the kernel was last asked.
    published: u32,
}

/// Gives `Err` for a timeout that the kernel would refuse.
fn duration(timeout: &timespec) -> std::result::Result<Duration, ()> {
    let seconds = u64::try_from(timeout.tv_sec).map_err(drop)?;
    let nanoseconds =
        u32::try_from(timeout.tv_nsec).ok().filter(|&it| it < 1_000_000_000).ok_or(())?;
    Ok(Duration::new(seconds, nanoseconds).min(LONGEST))
}

fn to_timespec(time: Duration) -> timespec {
    timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}

/// Runs the wait, and leaves in `timeout` what remains of it.
pub(super) fn wait(
    call: &mut impl Call,
    timeout: &mut Option<timespec>,
    mask: Option<&sigset_t>,
) -> c_int {
    let (Some(ppoll), Ok(length)) = (PPOLL.get(), timeout.as_ref().map(duration).transpose())
    else {
        return PASS;
    };
    // SAFETY: no frame of ours has a destructor.
    unsafe { pthread_testcancel() };
    let mut wait = Wait {
        call,
        timeout: length,
        deadline: None,
        mask,
        signals: None,
        device: None,
        listed: 0,
        published: 0,
    };
    let earlier = Errno::last();
    let mut step = with_held(|held| wait.begin(held));
    while let Ok(Step::Sleep(fds, count, limit)) = step {
        let left = wait.time_left().into_iter().chain(limit).min().map(to_timespec);
        let (left, mask) = (left.as_ref(), wait.mask.or(wait.signals.as_ref().map(|it| &it.saved)));
        // SAFETY: the thread's list stays as it is until the next step, and the rest is borrowed.
        let woken =
            Errno::check(unsafe { ppoll(fds, count, nullable(left), nullable(mask)) }.into());
        step = with_held(|held| woken.and_then(|_| wait.resume(held)));
    }
    *timeout = wait.time_left().map(to_timespec).or(*timeout);
    wait.signals.as_ref().inspect(|signals| signals.restore());
    step.as_ref().err().unwrap_or(&earlier).set();
    match step {
        Ok(Step::Return(count)) => count as c_int,
        Ok(_) => PASS,
        Err(_) => -1,
    }
}

fn nullable<T>(value: Option<&T>) -> *const T {
    value.map_or(std::ptr::null(), std::ptr::from_ref)
}

/// Runs a step, and lets go of everything unless it ends in a sleep. A wait in a signal handler that
/// has interrupted a step, or in a thread's last destructors, is left to libc.
fn with_held(step: impl FnOnce(&mut Held) -> Result<Step>) -> Result<Step> {
    let run = |held: &RefCell<Held>| {
        let held = &mut *held.try_borrow_mut().ok()?;
        Some(shield(|| {
            held.wake();
            let outcome = step(held);
            if let Some(watch) = held.watch.take_if(|_| matches!(outcome, Ok(Step::Return(1..)))) {
                watch.end_with_events();
            }
            if !matches!(outcome, Ok(Step::Sleep(..))) {
                held.release();
            }
            outcome
        }))
    };
    HELD.try_with(run).ok().flatten().unwrap_or(Ok(Step::Pass))
}

impl<C: Call> Wait<'_, C> {
    fn time_left(&self) -> Option<Duration> {
        Some(self.deadline?.since(Instant::on_host()).into())
    }

    fn begin(&mut self, held: &mut Held) -> Result<Step> {
        let may_sleep = self.timeout != Some(Duration::ZERO);
        held.fds.clear();
        let mut table = table::lock();
        let Some(has_channel) = self.call.begin(&mut table, may_sleep, &mut held.fds) else {
            return Ok(Step::Pass);
        };
        (self.device, self.listed) = (Device::latest().filter(|_| has_channel), held.fds.len());
        drop(table);
        held.watch = self.device.filter(|_| may_sleep).and_then(Device::watch);
        self.device.inspect(|device| device.poll());
        let count = self.check(&mut held.fds, true)?;
        if count > 0 || !may_sleep && self.mask.is_none() {
            return Ok(Step::Return(count));
        }
        self.deadline = self.timeout.map(|timeout| Instant::on_host() + timeout);
        self.signals = Some(Blocked::new());
        self.idle(held)
    }

    /// Polls while frames keep coming, but goes to the kernel now and then for signals.
    fn idle(&mut self, held: &mut Held) -> Result<Step> {
        for _ in 0..FRAMES_A_SLEEP {
            held.watch.take_if(|watch| watch.is_needless());
            match self.poll_briefly(held)? {
                None => break,
                Some(0) => {}
                Some(count) => return Ok(Step::Return(count)),
            }
        }
        self.prepare_sleep(held)
    }

    fn check(&mut self, fds: &mut [pollfd], ask_kernel: bool) -> Result<usize> {
        let published = PUBLISHED.get();
        let is_news = std::mem::replace(&mut self.published, published) != published;
        self.call.check(&mut fds[..self.listed], ask_kernel || is_news)
    }

    /// Counts what is ready once frames or an event have come, or gives `None` if none did.
    fn poll_briefly(&mut self, held: &mut Held) -> Result<Option<usize>> {
        let is_long = self.time_left().is_none_or(|left| left >= LEAST_FOR_POLLING);
        let Some(watch) = held.watch.as_ref().filter(|_| is_long) else { return Ok(None) };
        let (outcome, polls, kept) = (Cell::new(Ok(0)), Cell::new(0), Cell::new(KEPT.get()));
        let this = RefCell::new((&mut *self, &mut held.fds));
        let has_come = watch.busy_poll(|| {
            let (wait, fds) = &mut *this.borrow_mut();
            let is_time_to_look = polls.replace(polls.get() + 1) % POLLS_A_LOOK == POLLS_A_LOOK - 1;
            let now_kept = KEPT.get();
            let is_news = kept.replace(now_kept) != now_kept || wait.published != PUBLISHED.get();
            if is_time_to_look || is_news {
                outcome.set(wait.check(fds, is_time_to_look));
            }
            outcome.get() != Ok(0)
        });
        match outcome.get()? {
            0 if has_come => self.check(&mut held.fds, false).map(Some),
            0 => Ok(None),
            count => Ok(Some(count)),
        }
    }

    fn prepare_sleep(&mut self, held: &mut Held) -> Result<Step> {
        let limit = held.watch.as_ref().and_then(FrameWatch::prepare_to_sleep);
        // From here on events are published, so this last check misses none.
        held.fall_asleep();
        if let count @ 1.. = self.check(&mut held.fds, false)? {
            return Ok(Step::Return(count));
        }
        let frames = held.watch.as_ref().map(|watch| watch.as_fd().as_raw_fd());
        held.fds.truncate(self.listed);
        held.fds.extend(frames.map(|fd| pollfd { fd, events: libc::POLLIN, revents: 0 }));
        Ok(Step::Sleep(held.fds.as_mut_ptr(), held.fds.len() as nfds_t, limit))
    }

    fn resume(&mut self, held: &mut Held) -> Result<Step> {
        let (theirs, frames) = held.fds.split_at(self.listed);
        let [is_ready, has_frames] =
            [theirs, frames].map(|fds| fds.iter().any(|it| it.revents != 0));
        self.device.filter(|_| has_frames).inspect(|device| device.poll());
        match self.check(&mut held.fds, is_ready)? {
            0 if self.deadline.is_none_or(|deadline| Instant::on_host() < deadline) => {
                self.idle(held)
            }
            count => Ok(Step::Return(count)),
        }
    }
}
