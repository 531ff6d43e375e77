//! Timeouts, signals and cancellation, while frames that cause no event keep waking the waiter.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use libc::{EINTR, EPOLLIN, SIGUSR1};

use super::calls::{Call, Counter, Set};
use crate::prelude::*;

/// Runs `work` with a channel that gets no event, in a set, while Writes land beside it.
fn amid_writes(work: impl FnOnce(&Set, &[i32]) -> Result<()>) -> Result<()> {
    let (a, b) = connected()?;
    let (fds, is_done) = ([b.completions.fd()], AtomicBool::new(false));
    let set = Set::of(&fds, EPOLLIN)?;
    b.received.arm(false)?;
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let deadline = Instant::now() + PATIENCE;
            while !is_done.load(SeqCst) && Instant::now() < deadline {
                a.perform(Work::write(&[a.memory.sge(0..50_000)], b.memory.remote(0)))?;
                thread::sleep(Duration::from_micros(50));
            }
            Ok(())
        });
        let outcome = work(&set, &fds);
        is_done.store(true, SeqCst);
        outcome.and(writer.join().expect("no thread panics"))
    })
}

#[test]
fn a_wait_with_no_event_lasts_its_whole_timeout() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_millis(20);
    alone(|| {
        amid_writes(|set, fds| {
            for call in Call::HOOKED {
                let start = Instant::now();
                assert!(
                    call.wait(set, fds, TIMEOUT)?.is_empty() && start.elapsed() >= TIMEOUT,
                    "{call:?}"
                );
            }
            let (mut read, mut left) = (zeroed(), libc::timeval { tv_sec: 0, tv_usec: 5000 });
            ffi!(libc::FD_SET(fds[0], &raw mut read));
            assert_eq!(
                ffi!(libc::select(
                    fds[0] + 1,
                    &raw mut read,
                    null_mut(),
                    null_mut(),
                    &raw mut left
                )),
                0
            );
            assert_eq!((left.tv_sec, left.tv_usec), (0, 0));
            Ok(())
        })
    })
}

static SIGNALS: AtomicUsize = AtomicUsize::new(0);

/// Counts `SIGUSR1`, and returns the set that holds only it.
fn catch_signal() -> libc::sigset_t {
    extern "C" fn count(_: c_int) {
        SIGNALS.fetch_add(1, SeqCst);
    }
    let mut action = libc::sigaction {
        sa_sigaction: (count as *const ()).addr(),
        sa_flags: libc::SA_RESTART,
        ..zeroed()
    };
    ffi!(libc::sigaddset(&raw mut action.sa_mask, SIGUSR1));
    assert_eq!(ffi!(libc::sigaction(SIGUSR1, &raw const action, null_mut())), 0);
    action.sa_mask
}

/// Waits until a thread has gone to sleep in `ppoll`, as a hooked wait does.
fn await_sleep(thread: libc::pid_t) -> Result<()> {
    let (path, sleeping) =
        (format!("/proc/self/task/{thread}/syscall"), format!("{} ", libc::SYS_ppoll));
    eventually("a sleep", || {
        Ok(std::fs::read_to_string(&path)?.starts_with(&sleeping).then_some(()))
    })
}

#[test]
fn one_signal_ends_a_wait_whatever_the_waiter_is_doing() -> Result<()> {
    alone(|| {
        catch_signal();
        let (handle, id) = ffi!((libc::pthread_self(), libc::gettid()));
        amid_writes(|set, fds| {
            for (round, call) in Call::HOOKED.repeat(10).into_iter().enumerate() {
                thread::scope(|scope| {
                    scope.spawn(|| {
                        await_sleep(id).unwrap();
                        thread::sleep(Duration::from_micros(300));
                        ffi!(libc::pthread_kill(handle, SIGUSR1));
                    });
                    assert_eq!(errno(call.wait(set, fds, PATIENCE / 2)), EINTR, "{call:?}");
                });
                assert_eq!(SIGNALS.load(SeqCst), round + 1);
            }
            Ok(())
        })
    })
}

#[test]
fn a_wait_has_the_signal_mask_that_it_was_given_and_restores_the_threads_own() -> Result<()> {
    alone(|| {
        let (blocked, none) = (catch_signal(), zeroed());
        amid_writes(|set, fds| {
            ffi!(libc::pthread_sigmask(libc::SIG_BLOCK, &raw const blocked, null_mut()));
            for (round, call) in Call::MASKING.into_iter().enumerate() {
                ffi!(libc::raise(SIGUSR1));
                assert!(call.wait_masked(set, fds, A_WHILE / 10, &raw const blocked)?.is_empty());
                assert_eq!(SIGNALS.load(SeqCst), round);
                assert_eq!(errno(call.wait_masked(set, fds, PATIENCE / 2, &raw const none)), EINTR);
                assert_eq!(SIGNALS.load(SeqCst), round + 1);
            }
            let mut mask = zeroed();
            ffi!(libc::pthread_sigmask(libc::SIG_BLOCK, null_mut(), &raw mut mask));
            let is_blocked = |signal| ffi!(libc::sigismember(&raw const mask, signal)) == 1;
            assert!(is_blocked(SIGUSR1) && !is_blocked(libc::SIGUSR2));
            Ok(())
        })
    })
}

/// UCX has such a thread beside the one that polls.
#[test]
fn a_waiter_sleeps_through_the_frames_of_a_thread_that_polls() -> Result<()> {
    const WRITES: u32 = 20_000;
    alone(|| {
        let ((a, b), done) = (connected()?, Counter::new()?);
        let fds = [b.completions.fd(), done.fd()];
        let set = Set::of(&fds, EPOLLIN)?;
        b.received.arm(false)?;
        for call in [Call::Epoll, Call::Poll] {
            let sleeps = thread::scope(|scope| {
                let waiter = scope.spawn(|| {
                    assert_eq!(call.wait(&set, &fds, PATIENCE).unwrap(), [done.fd()]);
                    uwarp_tests::Usage::sleeps()
                });
                let write = || {
                    a.qp.post(Work::write(&[a.memory.sge(0..8)], b.memory.remote(0)))?;
                    while a.sent.poll()?.is_none() {}
                    Ok(())
                };
                let outcome: Result<()> = (0..WRITES).try_for_each(|_| write());
                done.add();
                outcome.map(|()| waiter.join().expect("no thread panics"))
            })?;
            assert!(done.take());
            assert!(sleeps < (WRITES / 20).into(), "{call:?} woke {sleeps} times");
        }
        Ok(())
    })
}

#[test]
fn a_cancelled_waiter_leaves_the_frames_to_others() -> Result<()> {
    static SLEEPER: AtomicUsize = AtomicUsize::new(0);
    // Cancellation unwinds the thread, which the declarations in `libc` do not allow.
    type Start = extern "C-unwind" fn(*mut c_void) -> *mut c_void;
    unsafe extern "C-unwind" {
        fn pthread_create(
            handle: *mut libc::pthread_t,
            attributes: *const libc::pthread_attr_t,
            start: Start,
            argument: *mut c_void,
        ) -> c_int;
        fn epoll_wait(
            set: c_int,
            events: *mut libc::epoll_event,
            room: c_int,
            timeout: c_int,
        ) -> c_int;
    }
    extern "C-unwind" fn sleep(set: *mut c_void) -> *mut c_void {
        SLEEPER.store(ffi!(libc::gettid()) as usize, SeqCst);
        ffi!(epoll_wait(set.addr() as c_int, &mut zeroed(), 1, -1));
        null_mut()
    }
    alone(|| {
        let (a, b) = connected()?;
        let set = Set::of(&[b.completions.fd()], EPOLLIN)?;
        let (mut handle, mut result) = (0, null_mut());
        check(ffi!(pthread_create(&raw mut handle, null_mut(), sleep, set.fd() as *mut c_void)))?;
        await_sleep(eventually(
            "the thread",
            || Ok(Some(SLEEPER.load(SeqCst)).filter(|&id| id > 0)),
        )? as _)?;
        check(ffi!(libc::pthread_cancel(handle)))?;
        check(ffi!(libc::pthread_join(handle, &raw mut result)))?;
        assert_eq!(result.addr(), usize::MAX, "the thread was not cancelled");

        b.received.arm(false)?;
        b.qp.receive(0, &[])?;
        a.qp.post(Work::send(&[]))?;
        assert_eq!(Call::RawEpoll.wait(&set, &[], PATIENCE)?.len(), 1);
        Ok(())
    })
}
