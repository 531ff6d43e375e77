//! The hooks that let the provider serve a wait for completion events in the waiting thread.
//!
//! Each offers its call to the provider, in the call's most general form. The provider declines at
//! once unless one of its descriptors is involved.

use std::ffi::{c_int, c_void};
use std::ptr::null;

use libc::{epoll_event, fd_set, nfds_t, pollfd, sigset_t, timespec, timeval};

use crate::devices::{Opening, wait_hooks};
use crate::{fail, hooks, next};

/// The provider's answer when it declines.
const PASS: c_int = -2;

/// The provider's entry points. A null timeout means for ever.
#[repr(C)]
pub(crate) struct Hooks {
    epoll_ctl: unsafe extern "C" fn(c_int, c_int, c_int, *const epoll_event) -> c_int,
    epoll_wait: unsafe extern "C-unwind" fn(
        c_int,
        *mut epoll_event,
        c_int,
        *const timespec,
        *const sigset_t,
    ) -> c_int,
    poll: next::Ppoll,
    /// Leaves in the timeout what remains of it.
    select: unsafe extern "C-unwind" fn(
        c_int,
        &[*mut fd_set; 3],
        *mut timespec,
        *const sigset_t,
    ) -> c_int,
    get_cq_event: unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, *mut c_void) -> c_int,
    /// The number is about to be closed, or has just been given to something new.
    forget: extern "C" fn(c_int),
}

#[inline]
fn offer(ask: impl FnOnce(&Hooks) -> c_int) -> Option<c_int> {
    wait_hooks().map(ask).filter(|&answer| answer != PASS)
}

/// Exports functions that give an expression's answer, or else that of the function they hide. The
/// expression can call that function too, as `$next()`.
macro_rules! offered {
    ($next:ident; $(fn $name:ident($($arg:ident: $type:ty),*) = $answer:expr;)*) => {
        next::hidden! { $(fn $name($($type),*) -> c_int;)* }

        hooks! {$(
            fn $name($($arg: $type),*) -> c_int = {
                let $next = || hidden::$name.get().map_or_else(|| fail(libc::ENOSYS), |it| it($($arg),*));
                $answer.unwrap_or_else($next)
            };
        )*}
    };
}

// Programs built with `_FORTIFY_SOURCE` call the `_chk` forms, which abort if the list is too short.
offered! {
    next;

    fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: *const epoll_event) =
        offer(|it| (it.epoll_ctl)(set, operation, fd, event));
    fn epoll_wait(set: c_int, events: *mut epoll_event, room: c_int, timeout: c_int) =
        offer(|it| in_milliseconds(timeout, |timeout| (it.epoll_wait)(set, events, room, timeout, null())));
    fn epoll_pwait(set: c_int, events: *mut epoll_event, room: c_int, timeout: c_int, mask: *const sigset_t) =
        offer(|it| in_milliseconds(timeout, |timeout| (it.epoll_wait)(set, events, room, timeout, mask)));
    fn epoll_pwait2(set: c_int, events: *mut epoll_event, room: c_int, timeout: *const timespec, mask: *const sigset_t) =
        offer(|it| (it.epoll_wait)(set, events, room, timeout, mask));

    fn poll(fds: *mut pollfd, count: nfds_t, timeout: c_int) =
        offer(|it| in_milliseconds(timeout, |timeout| (it.poll)(fds, count, timeout, null())));
    fn __poll_chk(fds: *mut pollfd, count: nfds_t, timeout: c_int, size: usize) =
        fits(count, size).then(|| poll(fds, count, timeout));
    fn ppoll(fds: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t) =
        offer(|it| (it.poll)(fds, count, timeout, mask));
    fn __ppoll_chk(fds: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t, size: usize) =
        fits(count, size).then(|| ppoll(fds, count, timeout, mask));

    fn select(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *mut timeval) =
        offer(|it| in_microseconds(timeout.as_mut(), |timeout| (it.select)(count, &[read, write, except], timeout, null())));
    fn pselect(count: c_int, read: *mut fd_set, write: *mut fd_set, except: *mut fd_set, timeout: *const timespec, mask: *const sigset_t) =
        offer(|it| (it.select)(count, &[read, write, except], nullable(&mut timeout.as_ref().copied()), mask));

    // The provider must not take a new file for the set or the channel that had its number.
    fn close(fd: c_int) = Opening::at(forget(fd)).map(|opening| opening.close(next));
    fn dup2(from: c_int, to: c_int) = { forget_replaced(from, to); None };
    fn dup3(from: c_int, to: c_int, flags: c_int) = { forget_replaced(from, to); None };
    fn epoll_create(size: c_int) = Some(forget(next()));
    fn epoll_create1(flags: c_int) = Some(forget(next()));
}

hooks! {
    // A provider has no operation for this verb, which only reads the channel's descriptor.
    fn ibv_get_cq_event(channel: *mut c_void, cq: *mut c_void, context: *mut c_void) -> c_int =
        offer(|it| (it.get_cq_event)(channel, cq, context)).unwrap_or_else(|| {
            next::GET_CQ_EVENT.get().map_or_else(|| fail(libc::ENOSYS), |get| get(channel, cq, context))
        });
}

fn fits(count: nfds_t, size: usize) -> bool {
    count as usize <= size / size_of::<pollfd>()
}

fn forget(fd: c_int) -> c_int {
    wait_hooks().inspect(|hooks| (hooks.forget)(fd));
    fd
}

fn forget_replaced(from: c_int, to: c_int) {
    if from != to {
        forget(to);
    }
}

fn nullable(timeout: &mut Option<timespec>) -> *mut timespec {
    timeout.as_mut().map_or(std::ptr::null_mut(), std::ptr::from_mut)
}

fn in_milliseconds(timeout: c_int, wait: impl FnOnce(*mut timespec) -> c_int) -> c_int {
    let (tv_sec, tv_nsec) = ((timeout / 1000).into(), (timeout % 1000 * 1_000_000).into());
    wait(nullable(&mut (timeout >= 0).then_some(timespec { tv_sec, tv_nsec })))
}

/// Linux lets the microseconds exceed a second, and leaves in the timeout what remains of it.
fn in_microseconds(
    timeout: Option<&mut timeval>,
    wait: impl FnOnce(*mut timespec) -> c_int,
) -> c_int {
    let Some(timeout) = timeout else { return wait(std::ptr::null_mut()) };
    if timeout.tv_sec < 0 || timeout.tv_usec < 0 {
        return PASS;
    }
    let tv_sec = timeout.tv_sec.saturating_add(timeout.tv_usec / 1_000_000);
    let mut left = timespec { tv_sec, tv_nsec: timeout.tv_usec % 1_000_000 * 1000 };
    let answer = wait(&raw mut left);
    if answer != PASS {
        *timeout = timeval { tv_sec: left.tv_sec, tv_usec: left.tv_nsec / 1000 };
    }
    answer
}
