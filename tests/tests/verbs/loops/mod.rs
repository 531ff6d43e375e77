//! Completion channels in event loops, where the hooks must answer as the kernel would.

mod calls;
mod interruptions;
mod readiness;
mod traffic;
mod twins;

use std::io;
use std::ptr::null_mut;

use calls::{Call, Set};

use crate::prelude::*;

/// The seeds to try: the one in `SEED`, or else so many. Each is printed, for a failure to show.
fn seeds(count: u64) -> impl Iterator<Item = u64> {
    let chosen = std::env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a number"));
    chosen.map_or(0..count, |seed: u64| seed..seed + 1).inspect(|seed| eprintln!("SEED={seed}"))
}

fn set_nonblocking(end: &End) {
    assert_eq!(ffi!(libc::fcntl(end.completions.fd(), libc::F_SETFL, libc::O_NONBLOCK)), 0);
}

/// Reads and acknowledges an event, if the channel has one.
fn take_event(end: &End) -> io::Result<Option<*mut ibv_cq>> {
    let mut cq = null_mut();
    match check(ffi!(ibv_get_cq_event(end.completions.0.raw(), &raw mut cq, &mut null_mut()))) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
        outcome => outcome?,
    }
    ffi!(ibv_ack_cq_events(cq, 1));
    Ok(Some(cq))
}

/// A channel that gets an event on demand, from the flush of a failed queue pair.
struct Bell(End);

impl Bell {
    fn new() -> Result<Self> {
        // Only a process that has bound an address has a network, and so anything to poll.
        Channel::new()?.listen((std::net::Ipv4Addr::LOCALHOST, 0).into())?;
        let end = End::new(Setup { memory: 4096, ..Setup::default() })?;
        end.qp.move_to(IBV_QPS_ERR)?;
        set_nonblocking(&end);
        Ok(Self(end))
    }

    fn fd(&self) -> i32 {
        self.0.completions.fd()
    }

    fn ring(&self) -> Result<()> {
        self.0.received.arm(false)?;
        self.0.qp.receive(0, &[])?;
        self.0.received.any().map(drop)
    }

    fn take(&self) -> Result<bool> {
        Ok(take_event(&self.0)?.is_some())
    }

    /// Serves events through the hooks until one stays in memory, and leaves that one unread.
    fn ring_until_kept(&self, set: &Set) -> Result<()> {
        eventually("an event that stays in memory", || {
            self.ring()?;
            assert!(Call::Epoll.wait(set, &[], PATIENCE)?.contains(&self.fd()));
            let is_kept = Call::RawPoll.wait(set, &[self.fd()], Default::default())?.is_empty();
            assert!(is_kept || self.take()?);
            Ok(is_kept.then_some(()))
        })
    }
}
