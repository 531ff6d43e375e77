//! What a wait reports, in the cases that random calls would seldom reach.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::time::Duration;

use libc::{EPOLLET, EPOLLIN, EPOLLOUT};

use super::Bell;
use super::calls::{Call, Counter, Set};
use crate::prelude::*;

/// A channel in a set, with an event that is in memory.
fn kept() -> Result<(Bell, Set)> {
    let bell = Bell::new()?;
    let set = Set::of(&[bell.fd()], EPOLLIN)?;
    bell.ring_until_kept(&set)?;
    Ok((bell, set))
}

#[test]
fn an_event_in_memory_reaches_a_caller_that_bypasses_the_hooks() -> Result<()> {
    alone(|| {
        for call in Call::UNHOOKED {
            let (bell, set) = kept()?;
            assert_eq!(call.wait(&set, &[bell.fd()], PATIENCE)?, [bell.fd()]);
        }
        let (bell, set) = kept()?;
        let copy = ffi!(BorrowedFd::borrow_raw(bell.fd())).try_clone_to_owned()?;
        assert_eq!(Call::Poll.wait(&set, &[copy.as_raw_fd()], PATIENCE)?.len(), 1);
        let mut record = 0usize;
        assert_eq!(ffi!(libc::read(copy.as_raw_fd(), (&raw mut record).cast(), 8)), 8);
        assert_eq!(record, bell.0.received.0.raw().addr());
        Ok(())
    })
}

/// Repeats `step` while the timer moves the channel's events from memory to its descriptor.
fn until_published(bell: &Bell, set: &Set, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let start = std::time::Instant::now();
    while Call::RawPoll.wait(set, &[bell.fd()], Duration::ZERO)?.is_empty() {
        assert!(start.elapsed() < PATIENCE, "the event stayed in memory");
        (0..32).try_for_each(|_| step())?;
    }
    Ok(())
}

#[test]
fn an_event_is_reported_once_by_each_wait_while_it_leaves_memory() -> Result<()> {
    alone(|| {
        let (bell, counter) = (Bell::new()?, Counter::new()?);
        let fds = [bell.fd(), counter.fd()];
        let set = Set::of(&fds, EPOLLIN)?;
        counter.add();
        for call in [Call::Epoll, Call::Poll, Call::Select].repeat(100) {
            bell.ring_until_kept(&set)?;
            until_published(&bell, &set, || {
                let ready = call.wait(&set, &fds, Duration::ZERO)?;
                assert!(ready.len() == 2 && ready[0] != ready[1], "{call:?} gave {ready:?}");
                Ok(())
            })?;
            assert!(bell.take()?);
        }
        Ok(())
    })
}

#[test]
fn events_that_leave_memory_together_make_one_edge() -> Result<()> {
    alone(|| {
        let bell = Bell::new()?;
        let set = Set::of(&[bell.fd()], EPOLLIN | EPOLLET)?;
        for _ in 0..50 {
            bell.ring_until_kept(&set)?;
            (0..20).try_for_each(|_| bell.ring())?;
            let mut edges = Call::RawEpoll.wait(&set, &[], PATIENCE)?.len();
            edges += Call::Epoll.wait(&set, &[], Duration::from_millis(2))?.len();
            assert_eq!(edges, 1);
            while bell.take()? {}
        }
        Ok(())
    })
}

#[test]
fn destroying_a_queue_withdraws_its_events_from_memory() -> Result<()> {
    alone(|| {
        let (bell, set) = kept()?;
        bell.0.qp.destroy()?;
        bell.0.received.destroy()?;
        assert!(Call::Epoll.wait(&set, &[], A_WHILE)?.is_empty() && !bell.take()?);
        Ok(())
    })
}

#[test]
fn with_room_for_one_event_every_ready_descriptor_gets_its_turn() -> Result<()> {
    alone(|| {
        let (bells, counters) = ([Bell::new()?, Bell::new()?], [Counter::new()?, Counter::new()?]);
        let fds = [bells.each_ref().map(Bell::fd), counters.each_ref().map(Counter::fd)].concat();
        let set = Set::of(&fds, EPOLLIN)?;
        bells.iter().try_for_each(|bell| bell.ring_until_kept(&set))?;
        counters.iter().for_each(Counter::add);
        let mut turns = [0; 4];
        for _ in 0..400 {
            let ready = set.next()?;
            let index = fds.iter().position(|fd| [*fd] == *ready).expect("one is ready");
            turns[index] += 1;
            if let Some(bell) = bells.get(index) {
                assert!(bell.take()?);
                bell.ring()?;
            }
        }
        assert!(turns.iter().all(|&count| count >= 40), "{turns:?}");
        Ok(())
    })
}

#[test]
fn no_event_descriptor_is_writable() -> Result<()> {
    alone(|| {
        let (bell, unused) = (Bell::new()?, CompletionChannel::new()?);
        for fd in [bell.fd(), unused.fd(), bell.0.events.fd(), ffi!((*context()).async_fd)] {
            let set = Set::of(&[fd], EPOLLIN | EPOLLOUT)?;
            assert!(Call::RawEpoll.wait(&set, &[], Duration::ZERO)?.is_empty());
            let mut entry = libc::pollfd { fd, events: libc::POLLIN | libc::POLLOUT, revents: 0 };
            assert_eq!(ffi!(libc::poll(&raw mut entry, 1, 1)), 0);
            let mut write = zeroed();
            ffi!(libc::FD_SET(fd, &raw mut write));
            assert_eq!(
                ffi!(libc::select(fd + 1, null_mut(), &raw mut write, null_mut(), &mut zeroed())),
                0
            );
        }
        // What takes over a number is writable again, even if no hook saw the change.
        let (counter, fd) = (Counter::new()?, unused.fd());
        assert_eq!(ffi!(libc::syscall(libc::SYS_dup3, counter.fd(), fd, 0)), i64::from(fd));
        assert_eq!(
            ffi!(libc::poll(&mut libc::pollfd { fd, events: libc::POLLOUT, revents: 0 }, 1, 0)),
            1
        );
        Ok(())
    })
}

#[test]
fn bad_arguments_get_the_kernels_errors() -> Result<()> {
    alone(|| {
        let (bell, set) = kept()?;
        assert_eq!(errno(check(ffi!(libc::epoll_wait(set.fd(), &mut zeroed(), 0, 0)))), EINVAL);
        let modify = ffi!(libc::epoll_ctl(set.fd(), libc::EPOLL_CTL_MOD, bell.fd(), null_mut()));
        assert_eq!(errno(check(modify)), EFAULT);
        assert_eq!(errno(set.control(99, bell.fd(), EPOLLIN)), EINVAL);
        let mut entry = libc::pollfd { fd: bell.fd(), events: libc::POLLIN, revents: 0 };
        let too_long = libc::timespec { tv_sec: 0, tv_nsec: 1_000_000_000 };
        assert_eq!(
            errno(check(ffi!(libc::ppoll(&raw mut entry, 1, &raw const too_long, null_mut())))),
            EINVAL
        );
        let closed = Counter::new()?.fd();
        assert_eq!(errno(Call::Select.wait(&set, &[bell.fd(), closed], A_WHILE)), libc::EBADF);
        Ok(())
    })
}
