//! Objects that C holds by pointer, and a lock that C holds from one call to another.

use std::cell::UnsafeCell;
use std::fmt::{self, Display};
use std::ops::Deref;

use crate::boundary::{Result, refusal};
use crate::call::returns;
use crate::context::Context;

/// A C struct with our state behind it. C changes its part at any time, so that stays in a cell.
#[repr(C)]
pub(crate) struct Object<C, T> {
    c: UnsafeCell<C>,
    state: T,
}

impl<C, T: Display> Object<C, T> {
    /// Hands a new object to C. `H` is `C`, or a struct that `C` begins with.
    pub(crate) fn create<H>(c: C, state: T) -> *mut H {
        returns(&state);
        Box::into_raw(Box::new(Self { c: UnsafeCell::new(c), state })).cast()
    }

    /// # Safety
    /// `handle` is null, or came from this type's `create` and outlives the reference.
    pub(crate) unsafe fn get<'a, H>(handle: *mut H) -> Result<&'a Self> {
        // SAFETY: by the contract above.
        unsafe { handle.cast::<Self>().as_ref() }
            .ok_or_else(|| refusal(libc::EINVAL, "a handle is null"))
    }

    /// What the log calls the object.
    ///
    /// # Safety
    /// As for [`Self::get`].
    pub(crate) unsafe fn name<H>(handle: *mut H) -> impl Display {
        // SAFETY: by the contract above.
        fmt::from_fn(move |out| match unsafe { handle.cast::<Self>().as_ref() } {
            Some(object) => object.state.fmt(out),
            None => out.write_str("NULL"),
        })
    }

    /// Frees the object if `end` succeeds.
    ///
    /// # Safety
    /// As for [`Self::get`], and C does not use the handle again after a success.
    pub(crate) unsafe fn destroy<H>(
        handle: *mut H,
        end: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: by the contract above.
        unsafe {
            end(Self::get(handle)?)?;
            // Every verbs object begins with its context.
            Context::get(*handle.cast()).forget(handle);
            drop(Box::from_raw(handle.cast::<Self>()));
        }
        Ok(())
    }
}

impl<C, T> Deref for Object<C, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state
    }
}

/// State that belongs to one thread between two verbs, such as `ibv_wr_start` and
/// `ibv_wr_complete`. A Rust guard cannot live that long.
pub(crate) struct Turn<T> {
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    value: UnsafeCell<T>,
}

impl<T> Turn<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            mutex: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
            value: UnsafeCell::new(value),
        }
    }

    /// Waits for this thread's turn.
    pub(crate) fn begin(&self) {
        // SAFETY: the mutex is initialised, and cannot move while borrowed.
        unsafe { libc::pthread_mutex_lock(self.mutex.get()) };
    }

    /// # Safety
    /// It is this thread's turn, and `work` does not come back here.
    pub(crate) unsafe fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: by the contract above.
        work(unsafe { &mut *self.value.get() })
    }

    /// # Safety
    /// It is this thread's turn.
    pub(crate) unsafe fn end(&self) {
        // SAFETY: this thread holds the mutex.
        unsafe { libc::pthread_mutex_unlock(self.mutex.get()) };
    }
}
