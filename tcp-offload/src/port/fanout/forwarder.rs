//! The thread that suspends a ring's hook while frames are few, and brings it those that come.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use descriptors::Inode;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::census::{self, Census};
use super::member::Member;
use super::patience::{BUSY, PERIOD, Patience};
use super::private;
use super::roster::{MOST_RANGES, Membership};
use crate::port::bpf::DROP;
use crate::port::hook::Hook;
use crate::port::ranges::PortRanges;
use crate::port::{Lookout, Sender};

/// Between two looks at something that no descriptor announces.
const MOMENT: Duration = Duration::from_millis(1);

/// The work of a thread that has a port share a hook with other processes while it is idle.
#[derive(Debug)]
pub struct Forwarder {
    hook: Arc<Hook>,
    ring: Lookout,
    descriptors: [(RawFd, Inode); 4],
}

struct Running {
    hook: Arc<Hook>,
    ring: Lookout,
    socket: OwnedFd,
    census: OwnedFd,
    wake: OwnedFd,
    end: OwnedFd,
}

enum Interruption {
    PlaceLost,
    Ended,
    Failed(io::Error),
}

impl From<io::Error> for Interruption {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

type Outcome<T> = Result<T, Interruption>;

/// The ports that a fanout group would take over, if joining one is of any use.
fn ports_to_share(hook: &Hook, census: BorrowedFd) -> Option<PortRanges> {
    census::is_crowded(census).then(|| hook.ports_to_forward(MOST_RANGES))?
}

impl Forwarder {
    /// Whether the namespace is crowded, and the port takes only frames that can be forwarded.
    pub fn is_of_use(sender: &Sender, census: &Census) -> bool {
        ports_to_share(&sender.hook(), census.as_fd()).is_some()
    }

    /// A forwarded frame does not make the port readable, so the forwarder adds to the eventfd
    /// `wake` for as long as one waits. It stops when `end` is readable or hangs up.
    pub fn new(
        (sender, ring): (&Sender, &Lookout),
        census: &Census,
        wake: BorrowedFd,
        end: BorrowedFd,
    ) -> io::Result<Self> {
        let name = |it: BorrowedFd| Inode::of(it).map(|inode| (it.as_raw_fd(), inode));
        let descriptors = [name(sender.as_fd())?, name(census.as_fd())?, name(wake)?, name(end)?];
        Ok(Self { hook: sender.hook(), ring: ring.clone(), descriptors })
    }

    /// Runs until its end, or until it is of no more use.
    ///
    /// # Safety
    ///
    /// The calling thread loses all its descriptors, and must never again use or drop one.
    pub unsafe fn run(self) -> io::Result<()> {
        let Self { hook, ring, descriptors } = self;
        // SAFETY: the caller gives the others up.
        let kept = unsafe { private::keep_only(descriptors.map(|(number, _)| number)) }?;
        // The program may have closed them meanwhile.
        if !kept.iter().zip(descriptors).all(|(kept, (_, inode))| inode.is_at(kept)) {
            std::mem::forget(kept);
            return Ok(());
        }
        let [socket, census, wake, end] = kept;
        match (Running { hook, ring, socket, census, wake, end }).serve() {
            Err(Interruption::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Running {
    fn serve(&self) -> Outcome<()> {
        let mut patience = Patience::new();
        loop {
            self.await_quiet(&mut patience, None)?;
            let Some(ports) = ports_to_share(&self.hook, self.census.as_fd()) else {
                return Ok(());
            };
            let Some(membership) = Membership::join(&ports)? else { continue };
            match self.stay(&membership, &mut patience) {
                Ok(()) | Err(Interruption::PlaceLost) => {}
                other => return other,
            }
        }
    }

    /// Keeps its place through busy times, since leaving costs the later members theirs. It returns
    /// when the process has ports that the group does not know.
    fn stay(&self, membership: &Membership, patience: &mut Patience) -> Outcome<()> {
        let (Membership { member, ports, .. }, ring) = (membership, self.socket.as_fd());
        let suspend = || self.hook.suspend(ring, ports, |filter| member.take(filter));
        while self.forward_during(member, &suspend)? {
            let (since, outcome) = (Instant::now(), self.forward_while_idle(membership));
            self.forward_during(member, &|| self.hook.resume(ring))?;
            member.take(&[DROP])?;
            self.forward(Some(member));
            outcome?;
            patience.resumed_after(since.elapsed());
            self.await_quiet(patience, Some(membership))?;
        }
        Ok(())
    }

    fn await_quiet(&self, patience: &mut Patience, membership: Option<&Membership>) -> Outcome<()> {
        let frames = || self.hook.counts(self.socket.as_fd()).frames;
        loop {
            let before = frames();
            self.spend_period(membership, |_| true)?;
            if patience.is_idle_after(frames() - before) {
                return Ok(());
            }
        }
    }

    fn forward_while_idle(&self, membership: &Membership) -> Outcome<()> {
        let is_idle = |frames| frames <= BUSY && self.hook.is_suspended();
        while self.spend_period(Some(membership), is_idle)? {}
        Ok(())
    }

    /// Forwards for a period, and says whether `may_go_on` let it, given the frames so far.
    fn spend_period(
        &self,
        membership: Option<&Membership>,
        may_go_on: impl Fn(u64) -> bool,
    ) -> Outcome<bool> {
        let member = membership.map(|it| &it.member);
        let earlier = membership.into_iter().flat_map(Membership::earlier);
        let alarms: Vec<_> = [self.end.as_fd()].into_iter().chain(earlier).collect();
        let (end, mut frames) = (Instant::now() + PERIOD, 0);
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            match self.wait(&alarms, member, left) {
                Some(0) => return Err(Interruption::Ended),
                Some(_) => return Err(Interruption::PlaceLost),
                None => frames += self.forward(member),
            }
            if !may_go_on(frames) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Goes on forwarding while another thread makes a call that takes milliseconds. Without
    /// such a thread, the frames wait.
    fn forward_during<T: Send>(&self, member: &Member, call: &(impl Fn() -> T + Sync)) -> T {
        let (report, outcome) = mpsc::channel();
        thread::scope(|scope| {
            let caller = thread::Builder::new().spawn_scoped(scope, || _ = report.send(call()));
            while caller.as_ref().is_ok_and(|caller| !caller.is_finished()) {
                self.wait(&[], Some(member), MOMENT);
                self.forward(Some(member));
            }
        });
        outcome.try_recv().unwrap_or_else(|_| call())
    }

    /// Sleeps until a frame comes or the time is up, and gives the first of `alarms` that has rung.
    fn wait(
        &self,
        alarms: &[BorrowedFd],
        member: Option<&Member>,
        time: Duration,
    ) -> Option<usize> {
        let is_unread = self.ring.inbox().has_frame();
        let all = alarms.iter().copied().chain(member.map(AsFd::as_fd));
        let mut all: Vec<_> = all.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        let time = Timespec::try_from(if is_unread { MOMENT } else { time }).ok();
        // An interrupted wait reports nothing, and the caller waits again.
        let _ = poll(&mut all, time.as_ref());
        all[..alarms.len()].iter().position(|alarm| !alarm.revents().is_empty())
    }

    /// Moves waiting frames to the ring's inbox, and counts them. A flood does not keep it here.
    fn forward(&self, member: Option<&Member>) -> u64 {
        let mut count = 0;
        while count <= BUSY
            && let Some(frame) = member.and_then(Member::receive)
        {
            if !self.ring.inbox().push(frame) {
                self.hook.count_drop();
            }
            count += 1;
        }
        if self.ring.inbox().has_frame() {
            let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
        }
        count
    }
}

/// Whatever ends the forwarder, the ring gets its frames again.
impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.hook.resume(self.socket.as_fd());
    }
}
