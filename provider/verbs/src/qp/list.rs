//! A C list of work requests, and how far its posting has come.

use std::cell::Cell;
use std::ffi::c_int;
use std::iter::successors;
use std::ptr::NonNull;

use crate::abi::queues::{ibv_recv_wr, ibv_send_wr};
use crate::boundary::Result;

/// The requests that one line of the log shows. A list may even be a circle.
const MOST_DESCRIBED: usize = 64;

pub(super) trait Linked {
    /// # Safety
    /// `request` is valid.
    unsafe fn next(request: *const Self) -> *mut Self;
}

macro_rules! linked {
    ($($type:ty),*) => {$(
        impl Linked for $type {
            #[inline]
            unsafe fn next(request: *const Self) -> *mut Self {
                // SAFETY: by the trait's contract.
                unsafe { (*request).next }
            }
        }
    )*};
}
linked!(ibv_send_wr, ibv_recv_wr);

/// It points to the first request that has not been posted.
pub(super) struct List<W>(Cell<*mut W>);

impl<W: Linked> List<W> {
    /// # Safety
    /// Each request of the list stays valid until it is posted.
    #[inline]
    pub(super) unsafe fn new(first: *mut W) -> Self {
        Self(Cell::new(first))
    }

    /// Posts the requests, up to the first that is refused.
    #[inline]
    pub(super) fn walk(&self, mut post: impl FnMut(*const W) -> Result<()>) -> Result<()> {
        while !self.0.get().is_null() {
            // It may complete at once, and another thread may then reuse it.
            // SAFETY: it has not been posted.
            let next = unsafe { W::next(self.0.get()) };
            post(self.0.get())?;
            self.0.set(next);
        }
        Ok(())
    }

    /// The requests that have not been posted, each after a comma.
    pub(super) fn describe(&self, describe: impl Fn(*const W) -> String) -> String {
        // SAFETY: none of them has been posted.
        let next = |it: &NonNull<W>| NonNull::new(unsafe { W::next(it.as_ptr()) });
        let mut requests = successors(NonNull::new(self.0.get()), next);
        let shown = requests.by_ref().take(MOST_DESCRIBED);
        let text: String = shown.map(|it| format!(", {{{}}}", describe(it.as_ptr()))).collect();
        if requests.next().is_some() { text + ", and more" } else { text }
    }

    /// Names the refused request if there is an `errno`, and returns that.
    ///
    /// # Safety
    /// `bad` is valid, or null as some programs leave it.
    #[inline]
    pub(super) unsafe fn conclude(&self, errno: c_int, bad: *mut *mut W) -> c_int {
        if errno != 0 && !bad.is_null() {
            // SAFETY: by the contract above.
            unsafe { bad.write(self.0.get()) };
        }
        errno
    }
}
