//! A small RDMA client over the real libibverbs and librdmacm, for use in a [role](crate::Roles).
//!
//! Calls return the library's own errno. Nothing is destroyed on drop, so that a test decides the
//! order, and can exit with work in flight.

mod addressed;
mod cm;
mod crowd;
mod end;
mod memory;
mod queues;
pub mod transfer;
mod work;

use std::io;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::time::{Duration, Instant};

pub use addressed::{Name, Settings, address_of, paired, paired_with};
use anyhow::Result;
pub use cm::{Channel, Event, Id};
pub use crowd::Crowd;
pub use end::{End, PORT, Setup, alone, alone_under, connected, connected_with};
pub use memory::{ALL_ACCESS, Pd, Region, Remote, pattern};
pub use queues::{CompletionChannel, Cq, Qp, Srq};
use rdma_sys::*;
pub use work::Work;

/// Calls rdma-core with arguments that the surrounding code has just made or checked.
#[macro_export]
macro_rules! ffi {
    ($call:expr) => {{
        #[allow(clippy::macro_metavars_in_unsafe)]
        // SAFETY: a `Handle` gives out only live objects, and other pointers are to locals.
        let result = unsafe { $call };
        result
    }};
}

/// A pointer to a library object, which panics if it is used after the object's end.
pub struct Handle<T>(AtomicPtr<T>);

impl<T> std::fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl<T> Handle<T> {
    /// Takes the result of a call that returns an object, or null and an errno.
    pub fn new(object: *mut T) -> io::Result<Self> {
        if object.is_null() { Err(io::Error::last_os_error()) } else { Ok(Self(object.into())) }
    }

    pub fn raw(&self) -> *mut T {
        let object = self.0.load(Ordering::Relaxed);
        assert!(!object.is_null(), "the object was destroyed");
        object
    }

    fn end(&self, destroy: unsafe extern "C" fn(*mut T) -> i32) -> io::Result<()> {
        check(ffi!(destroy(self.raw())))?;
        self.0.store(std::ptr::null_mut(), Ordering::Relaxed);
        Ok(())
    }
}

/// Reads either convention: an errno returned, or -1 with `errno` set.
pub fn check(status: i32) -> io::Result<()> {
    match status {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(status)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The errno of a call, or zero if it succeeded.
pub fn errno<T>(result: io::Result<T>) -> i32 {
    result.map_or_else(|error| error.raw_os_error().unwrap_or(-1), |_| 0)
}

/// A C struct of integers and pointers, all zero.
pub fn zeroed<T>() -> T {
    ffi!(std::mem::zeroed())
}

/// The context that librdmacm uses for the one device.
pub fn context() -> *mut ibv_context {
    let list = Handle::new(ffi!(rdma_get_devices(std::ptr::null_mut()))).expect("a device list");
    Handle::new(ffi!(*list.raw())).expect("a device").raw()
}

/// The operations behind the `_ex` verbs. rdma-sys's own wrappers for them misread the marker
/// of an extended context on 64-bit systems, and always answer `EOPNOTSUPP`.
pub fn extended_operations() -> &'static verbs_context {
    ffi!(&*context().byte_sub(std::mem::offset_of!(verbs_context, context)).cast())
}

/// How long a role waits for anything: less than its test waits for the role.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// How long a role watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_millis(100);

pub fn is_readable(fd: i32, wait: Duration) -> bool {
    let mut watched = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    ffi!(libc::poll(&raw mut watched, 1, wait.as_millis() as i32)) == 1
}

/// Repeats `attempt` until it gives a value.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        anyhow::ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::yield_now();
    }
}

/// Waits for the next asynchronous event, acknowledges it, and returns its type and object.
pub fn async_event() -> Result<(ibv_event_type, usize)> {
    anyhow::ensure!(is_readable(ffi!((*context()).async_fd), PATIENCE), "no asynchronous event");
    let mut event = zeroed();
    check(ffi!(ibv_get_async_event(context(), &raw mut event)))?;
    ffi!(ibv_ack_async_event(&raw mut event));
    Ok((event.event_type, ffi!(event.element.qp).addr()))
}

/// Runs `work` in a forked child, and returns a function that waits for its success.
pub fn fork(work: impl FnOnce() -> Result<()>) -> impl FnOnce() {
    let pid = ffi!(libc::fork());
    assert!(pid >= 0);
    if pid == 0 {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work().unwrap()));
        // With exit handlers, which must leave the parent's connections alone.
        std::process::exit(outcome.is_err().into());
    }
    move || {
        let mut status = 0;
        assert_eq!((ffi!(libc::waitpid(pid, &raw mut status, 0)), status), (pid, 0));
    }
}
