//! Event channels: waiting on them, moving between them, and closing them.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::prelude::*;

#[test]
fn a_channel_is_readable_exactly_while_it_has_events() -> Result<()> {
    alone(|| {
        let channel = Channel::new()?;
        check(ffi!(libc::fcntl(channel.fd(), libc::F_SETFL, libc::O_NONBLOCK)))?;
        assert_eq!(errno(channel.get()), libc::EAGAIN);
        let (kept, dropped) = (channel.resolve(LOOPBACK)?, channel.resolve(LOOPBACK)?);
        // More events than the descriptor's buffer has room to announce.
        (0..1000).try_for_each(|_| kept.resolve_route().and(dropped.resolve_route()))?;
        dropped.destroy()?;
        for _ in 0..1000 {
            assert_eq!(channel.expect(RDMA_CM_EVENT_ROUTE_RESOLVED)?.id.0.raw(), kept.0.raw());
        }
        assert!(!is_readable(channel.fd(), A_WHILE));
        assert_eq!(errno(channel.get()), libc::EAGAIN);
        Ok(kept.destroy()?)
    })
}

#[test]
fn closing_a_channel_does_not_fail_the_thread_that_waits_on_it() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let (fd, (tell, told)) = (a.events.fd(), std::sync::mpsc::channel());
        let waiter = thread::spawn(move || {
            let _ = tell.send(ffi!(libc::gettid()));
            a.events.get().map(drop)
        });
        let call = format!("/proc/self/task/{}/syscall", told.recv()?);
        let blocked = format!("{} {fd:#x} ", libc::SYS_recvfrom);
        let is_blocked = || Ok(std::fs::read_to_string(&call)?.starts_with(&blocked));
        uwarp_tests::wait_until("the thread to block", is_blocked)?;

        check(ffi!(libc::close(fd)))?;
        // The event wakes the thread, which then finds its descriptor gone.
        b.id().disconnect()?;
        b.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
        thread::sleep(A_WHILE);
        if waiter.is_finished() {
            waiter.join().expect("it does not panic")?;
        }
        Ok(())
    })
}

#[test]
fn an_event_thread_that_saw_the_last_ids_event_still_gets_it() -> Result<()> {
    alone(|| {
        let channel = Channel::new()?;
        check(ffi!(libc::fcntl(channel.fd(), libc::F_SETFL, libc::O_NONBLOCK)))?;
        let id = channel.resolve(LOOPBACK)?;
        id.resolve_route().and(id.resolve_route())?;
        let saw_it = std::sync::Barrier::new(2);
        thread::scope(|scope| {
            let events = scope.spawn(|| {
                let first = errno(channel.get());
                saw_it.wait();
                thread::sleep(Duration::from_millis(10));
                [first, errno(channel.get())]
            });
            saw_it.wait();
            id.destroy()?;
            assert_eq!(events.join().unwrap(), [0, 0]);
            Ok(())
        })
    })
}

#[test]
fn a_signal_interrupts_the_wait_for_an_event() -> Result<()> {
    extern "C" fn ignore(_: i32) {}
    alone(|| {
        let action = libc::sigaction { sa_sigaction: ignore as *const () as usize, ..zeroed() };
        check(ffi!(libc::sigaction(libc::SIGUSR1, &raw const action, std::ptr::null_mut())))?;
        let channel = Channel::new()?;
        let waiter = thread::spawn(move || errno(channel.get()));
        eventually("the interruption", || {
            ffi!(libc::pthread_kill(
                std::os::unix::thread::JoinHandleExt::as_pthread_t(&waiter),
                libc::SIGUSR1
            ));
            Ok(waiter.is_finished().then_some(()))
        })?;
        assert_eq!(waiter.join().unwrap(), libc::EINTR);
        Ok(())
    })
}

#[test]
fn a_migrating_listener_takes_its_unread_requests_along() -> Result<()> {
    alone(|| {
        let (old, new) = (Channel::new()?, Channel::new()?);
        let (listener, mut a, mut b) = (old.listen(LOOPBACK)?, end()?, end()?);
        a.dial(LOOPBACK, &[])?;
        assert!(is_readable(old.fd(), PATIENCE));
        listener.migrate(&new)?;
        assert!(!is_readable(old.fd(), A_WHILE));
        old.close();
        b.answer(&new, &[])?;
        a.events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
        a.greet(&b)?;
        reach(LOOPBACK, &new)?;
        Ok(listener.destroy()?)
    })
}

#[test]
fn closing_a_channel_ends_the_ids_left_in_it() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        a.events.listen(LOOPBACK)?;
        a.events.close();
        b.events.listen(LOOPBACK)?;
        b.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
    })
}

#[test]
fn an_event_thread_is_blocked_again_before_the_last_id_is_gone() -> Result<()> {
    static IS_BACK: AtomicBool = AtomicBool::new(false);
    alone(|| {
        let channel = &*Box::leak(Box::new(Channel::new()?));
        let id = channel.id()?;
        let (taken, wait) = std::sync::mpsc::channel();
        thread::spawn(move || {
            taken.send(channel.get().is_ok()).unwrap();
            thread::sleep(Duration::from_millis(5));
            IS_BACK.store(true, Ordering::SeqCst);
            channel.get()
        });
        id.resolve_address(None, LOOPBACK)?;
        assert!(wait.recv()?);
        id.destroy()?;
        assert!(IS_BACK.load(Ordering::SeqCst));
        Ok(())
    })
}

/// Has a thread take an id's event and `settle`, and counts the sleeps of the destroy that follows.
fn sleeps_of_the_last_destroy(settle: fn(&Channel)) -> Result<i64> {
    let channel = &*Box::leak(Box::new(Channel::new()?));
    let (id, (tell, told)) = (channel.id()?, std::sync::mpsc::channel());
    thread::spawn(move || {
        tell.send(channel.get().map(|_| ffi!(libc::gettid()))).unwrap();
        settle(channel);
    });
    id.resolve_address(None, LOOPBACK)?;
    let status = format!("/proc/self/task/{}/status", told.recv()??);
    let rests =
        || Ok(std::fs::read_to_string(&status).map_or(true, |it| it.contains("(sleeping)")));
    uwarp_tests::wait_until("the thread to rest", rests)?;
    let before = uwarp_tests::Usage::sleeps();
    id.destroy()?;
    Ok(uwarp_tests::Usage::sleeps() - before)
}

#[test]
fn the_last_id_does_not_wait_for_a_thread_that_polls_has_ended_or_has_other_work() -> Result<()> {
    alone(|| {
        let polls = |channel: &Channel| _ = is_readable(channel.fd(), PATIENCE);
        // A lock may cost a sleep or two, and a blocked thread gets five in which to wake.
        assert!(sleeps_of_the_last_destroy(polls)? < 4);
        assert!(sleeps_of_the_last_destroy(|_| ())? < 4);
        assert!(sleeps_of_the_last_destroy(|_| thread::park())? < 10);
        Ok(())
    })
}
