//! Gives each frame the priority of its connection, on a socket that all connections share.
//!
//! Before Linux 6.14 only the socket can carry a priority, so it is set between two sends.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use socket2::Socket;

use super::socket::set_option;
use crate::wire::Priority;

#[derive(Debug, Default)]
pub(super) struct SocketPriority {
    /// Until a frame needs a priority, sends take no lock.
    used: AtomicBool,
    current: RwLock<Priority>,
}

impl SocketPriority {
    /// Calls `send` while the socket has the `wanted` priority.
    #[inline(always)]
    pub(super) fn with(
        &self,
        socket: &Socket,
        wanted: Priority,
        send: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        if wanted == Priority::BestEffort && !self.used.load(Relaxed) {
            return send();
        }
        self.with_lock(socket, wanted, send)
    }

    #[inline(never)]
    fn with_lock(
        &self,
        socket: &Socket,
        wanted: Priority,
        send: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let current = self.current.read().unwrap_or_else(PoisonError::into_inner);
        if *current == wanted {
            return send();
        }
        drop(current);
        self.used.store(true, Relaxed);
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        set_option(socket, libc::SOL_SOCKET, libc::SO_PRIORITY, &(wanted as libc::c_int))?;
        *current = wanted;
        send()
    }
}
