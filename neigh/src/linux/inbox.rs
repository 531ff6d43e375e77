//! Gathers every source of notices, and an alarm, behind one epoll descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use clock::Instant;
use rustix::event::{PollFd, PollFlags, epoll, poll};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::feed::{Feed, Topic};
use super::{Linux, netlink};
use crate::Cache;
use crate::kernel::Notice;

pub(crate) struct Inbox {
    epoll: OwnedFd,
    feeds: Vec<Feed>,
    alarm: OwnedFd,
    alarm_at: Option<Instant>,
    buffer: Vec<u8>,
    notices: Vec<Notice>,
}

impl Inbox {
    pub(crate) fn open(linux: &Linux) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let topics = [Topic::Interfaces, Topic::Routes, Topic::Neighbours].into_iter();
        let topics = topics.chain(linux.ipsec.is_some().then_some(Topic::IpsecPolicies));
        let feeds = topics.map(Feed::open).collect::<io::Result<Vec<_>>>()?;
        let alarm = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let [epoll, alarm] = [epoll, alarm].map(descriptors::set_aside);
        let prober = linux.prober.iter().flat_map(|it| it.descriptors());
        for fd in feeds.iter().map(Feed::as_fd).chain(prober).chain([alarm.as_fd()]) {
            epoll::add(&epoll, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        let buffer = vec![0; netlink::DATAGRAM];
        Ok(Self { epoll, feeds, alarm, alarm_at: None, buffer, notices: Vec::new() })
    }

    /// Whether each feed is readable, and then each of the prober's sockets.
    fn ready(&self, linux: &Linux) -> Vec<bool> {
        // rustix's `epoll::wait` leaves a register unset, which valgrind reports to our users.
        // After a failure they are still readable, so we are called again.
        let any_is_ready =
            |fds: &mut [PollFd]| poll(fds, Some(&Timespec::default())).is_ok_and(|count| count > 0);
        let probers = linux.prober.iter().flat_map(|it| it.descriptors());
        let sources = self.feeds.iter().map(Feed::as_fd).chain(probers);
        let mut watched: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        if any_is_ready(&mut [PollFd::new(&self.epoll, PollFlags::IN)]) {
            any_is_ready(&mut watched);
        }
        watched.iter().map(|it| !it.revents().is_empty()).collect()
    }

    /// Gives the cache what has arrived. If nothing has, this is one system call.
    pub(crate) fn deliver(&mut self, cache: &mut Cache<Linux>, now: Instant) {
        let ready = self.ready(cache.kernel());
        let (feeds, probers) = ready.split_at(self.feeds.len());
        for (feed, &is_ready) in self.feeds.iter_mut().zip(feeds) {
            feed.resume(now, &mut self.notices);
            if is_ready || feed.behind_since.is_some() {
                feed.read(&mut self.buffer, now, &mut self.notices);
            }
        }
        if let Some(prober) = cache.kernel().prober.as_ref().filter(|_| probers.contains(&true)) {
            prober.read(&mut self.buffer, &mut self.notices);
        }
        for notice in self.notices.drain(..) {
            cache.kernel_mut().note(&notice);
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
        let wait =
            at.map_or(Duration::ZERO, |at| (at - Instant::now()).max(Duration::from_nanos(1)));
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
