//! Admits the connections that the kernel has accepted, and keeps those that no listener is ready for.
//!
//! A server may name its port before it listens, as qperf's does, or listen twice, as perftest's
//! does. They wait as long as our own TCP would keep their SYNs unanswered.

use std::collections::VecDeque;
use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;

use clock::{Instant, Nanos};
use control::Settings;

use super::kernel::{Accepted, Sockets};
use super::opening::{Held, Opening};
use super::ports::Reached;
use crate::ids::ListenerId;

const WAIT_AT_CLOSED_PORT: Nanos = Nanos::millis(100);
const WAIT_FOR_EXPECTED_LISTENER: Nanos = Nanos::millis(1000);
/// Each takes one of the program's descriptors.
const MOST: usize = 256;

#[derive(Default)]
pub(super) struct Unclaimed(VecDeque<(Instant, Accepted)>);

impl Unclaimed {
    /// The next connection that is to be answered now, whether it has waited or is new.
    pub(super) fn accept(
        &mut self,
        sockets: &mut dyn Sockets,
        settings: &Settings,
        reached: impl Fn(&Accepted) -> Reached,
        now: Instant,
    ) -> io::Result<Option<(Opening, Accepted)>> {
        loop {
            let accepted = match self.take(|it| matches!(reached(it), Reached::Listener(..)), now) {
                Some(waited) => waited,
                None => {
                    let Some(new) = sockets.accept()? else { return Ok(None) };
                    let reached = reached(&new);
                    let Some(new) = self.keep(new, reached, now) else { continue };
                    new
                }
            };
            match opening_for(&accepted, reached(&accepted), settings) {
                Some(opening) => return Ok(Some((opening, accepted))),
                None => accepted.socket.reset(),
            }
        }
    }

    /// Keeps a connection if it has `reached` a port that may get a listener, or gives it back.
    fn keep(&mut self, it: Accepted, reached: Reached, now: Instant) -> Option<Accepted> {
        let wait = match reached {
            _ if self.0.len() == MOST => return Some(it),
            Reached::Closed(_) => WAIT_AT_CLOSED_PORT,
            Reached::AbsentListener(_) => WAIT_FOR_EXPECTED_LISTENER,
            Reached::Listener(..) | Reached::NotOurs => return Some(it),
        };
        self.0.push_back((now + wait, it));
        None
    }

    /// The oldest that has a listener now, or has waited for long enough.
    fn take(&mut self, has_listener: impl Fn(&Accepted) -> bool, now: Instant) -> Option<Accepted> {
        let index = self.0.iter().position(|(until, it)| *until <= now || has_listener(it))?;
        self.0.remove(index).map(|(_, accepted)| accepted)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.0.iter().map(|(until, _)| *until).min()
    }

    pub(super) fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.0.iter().map(|(_, accepted)| accepted.socket.descriptor())
    }
}

fn opening_for(accepted: &Accepted, reached: Reached, settings: &Settings) -> Option<Opening> {
    let &Accepted { ref socket, local, remote, .. } = accepted;
    if !settings.allows(remote.ip()) {
        log::warn!("refusing {remote}, which UWARP_ALLOW leaves out");
        return None;
    }
    let (listener, port) = match reached {
        Reached::Listener(listener, port) => (listener, port),
        // It is too late to refuse the SYN, so its request will be rejected.
        Reached::Closed(port) | Reached::AbsentListener(port) => (ListenerId::default(), port),
        Reached::NotOurs => return None,
    };
    Some(Opening::new([local, remote], port, 0, Held::Socket(Arc::clone(socket))).towards(listener))
}
