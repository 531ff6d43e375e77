//! Gathers every source of notices, and an alarm, behind one epoll descriptor.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::feed::{Feed, Topic};
use super::{Linux, netlink};
use crate::Cache;
use crate::kernel::Notice;

// A feed's epoll token is its position. These follow.
const PROBER: u64 = 3;
const ALARM: u64 = 4;

pub(crate) struct Inbox {
    epoll: OwnedFd,
    feeds: [Feed; 3],
    alarm: OwnedFd,
    alarm_at: Option<Instant>,
    buffer: Vec<u8>,
    notices: Vec<Notice>,
}

impl Inbox {
    pub(crate) fn open(linux: &Linux) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let feeds = [
            Feed::open(Topic::Interfaces)?,
            Feed::open(Topic::Routes)?,
            Feed::open(Topic::Neighbours)?,
        ];
        let alarm = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let prober = linux.prober.iter().flat_map(|it| it.descriptors()).map(|fd| (PROBER, fd));
        let sources = (0..).zip(feeds.iter().map(Feed::as_fd)).chain(prober);
        for (token, fd) in sources.chain([(ALARM, alarm.as_fd())]) {
            epoll::add(&epoll, fd, epoll::EventData::new_u64(token), epoll::EventFlags::IN)?;
        }
        let buffer = vec![0; netlink::DATAGRAM];
        Ok(Self { epoll, feeds, alarm, alarm_at: None, buffer, notices: Vec::new() })
    }

    /// Gives the cache what has arrived. If nothing has, this is one system call.
    pub(crate) fn deliver(&mut self, cache: &mut Cache<Linux>, now: Instant) {
        let mut space = [MaybeUninit::uninit(); 8];
        let ready = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()));
        let ready: &[epoll::Event] = ready.map_or(&[], |(ready, _)| ready);
        let is_ready = |token| ready.iter().any(|event| { event.data }.u64() == token);
        for (token, feed) in (0..).zip(&mut self.feeds) {
            feed.resume(now, &mut self.notices);
            if is_ready(token) || feed.behind_since.is_some() {
                feed.read(&mut self.buffer, now, &mut self.notices);
            }
        }
        if let Some(prober) = cache.kernel().prober.as_ref().filter(|_| is_ready(PROBER)) {
            prober.read(&mut self.buffer, &mut self.notices);
        }
        for notice in self.notices.drain(..) {
            if notice == Notice::RoutesUnknown {
                cache.kernel_mut().port_rules = None;
            }
            cache.notify(notice, now);
        }
    }

    pub(crate) fn poll_timeout(&self) -> Option<Instant> {
        self.feeds.iter().flat_map(|feed| [feed.resume_at, feed.behind_since]).flatten().min()
    }

    /// Makes the descriptor readable from `at` on, and not for any earlier setting.
    pub(crate) fn set_alarm(&mut self, at: Option<Instant>) {
        if at == self.alarm_at {
            return;
        }
        // A wait of zero turns the timer off.
        let wait = at.map_or(Duration::ZERO, |at| {
            at.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1))
        });
        let it_value = Timespec::try_from(wait).unwrap_or_default();
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        match time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &setting) {
            Ok(_) => self.alarm_at = at,
            Err(error) => log::warn!("cannot set the path tracker's timer: {error}"),
        }
    }

    /// Sets the alarm, unless it rings sooner as it is.
    pub(crate) fn hasten_alarm(&mut self, at: Option<Instant>) {
        self.set_alarm(self.alarm_at.into_iter().chain(at).min());
    }

    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.feeds.iter().map(Feed::as_fd).chain([self.epoll.as_fd(), self.alarm.as_fd()])
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
