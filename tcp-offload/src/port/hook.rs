//! Which frames the kernel gives to the ring, and whether it shows it any at all.
//!
//! Each call is given the ring's socket, since the forwarder has a descriptor of its own for it.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use neigh::IfIndex;
use socket2::{SockFilter, SockRef};

use super::filter::Filter;
use super::ranges::PortRanges;
use super::socket::{self, UNUSED_ETHERTYPE};

#[derive(Debug, Default)]
pub(super) struct Hook {
    state: Mutex<State>,
    /// Whether `state` has `forwarded`. The lock is held for milliseconds while that changes.
    is_suspended: AtomicBool,
    /// Reading the kernel's counts resets them, so they are added up here.
    frames: AtomicU64,
    drops: AtomicU64,
}

#[derive(Debug, Default)]
struct State {
    filter: Filter,
    ports: Vec<u16>,
    /// While the hook is suspended, the ports whose frames come by way of the forwarder.
    forwarded: Option<PortRanges>,
}

/// What has come to the ring so far.
pub(super) struct Counts {
    pub(super) frames: u64,
    pub(super) drops: u64,
}

impl State {
    /// Datagrams are never forwarded, because a frame can arrive twice as the hook resumes.
    fn can_live_on(&self, ports: &PortRanges) -> bool {
        self.filter.udp_from.is_none() && self.ports.iter().all(|&port| ports.covers(port))
    }
}

impl Hook {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn set_ports(
        &self,
        ring: BorrowedFd,
        ports: Vec<u16>,
        ignored: &[IfIndex],
    ) -> io::Result<()> {
        self.change(ring, |state| {
            state.ports = ports;
            state.filter.revised(&state.ports, ignored)
        })
    }

    /// Attaches the filter as `edit` leaves it.
    pub(super) fn edit_filter(
        &self,
        ring: BorrowedFd,
        edit: impl FnOnce(&mut Filter),
    ) -> io::Result<()> {
        self.change(ring, |state| {
            let mut filter = state.filter.clone();
            edit(&mut filter);
            Some(filter)
        })
    }

    /// Attaches the filter that `revise` may give, and resumes if forwarding no longer suffices.
    fn change(
        &self,
        ring: BorrowedFd,
        revise: impl FnOnce(&mut State) -> Option<Filter>,
    ) -> io::Result<()> {
        let (mut state, mut has_other_interfaces) = (self.lock(), false);
        if let Some(filter) = revise(&mut state) {
            SockRef::from(&ring).attach_filter(&filter.program())?;
            has_other_interfaces = filter.ignored != state.filter.ignored;
            state.filter = filter;
        }
        match &state.forwarded {
            Some(ports) if state.can_live_on(ports) && !has_other_interfaces => Ok(()),
            _ => self.resume_locked(&mut state, ring),
        }
    }

    /// Up to `limit` ranges whose frames could be forwarded in place of the ring's, if any could.
    pub(super) fn ports_to_forward(&self, limit: usize) -> Option<PortRanges> {
        let mut state = self.lock();
        state.ports.sort_unstable();
        let ports = PortRanges::covering(state.ports.iter().map(|&port| port..=port), limit);
        state.can_live_on(&ports).then_some(ports)
    }

    /// Takes the ring off the path of every frame, once `take_over` has attached a filter for
    /// `ports` to another socket. It says whether those still suffice, and takes some milliseconds.
    pub(super) fn suspend(
        &self,
        ring: BorrowedFd,
        ports: &PortRanges,
        take_over: impl FnOnce(&[SockFilter]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut state = self.lock();
        if !state.can_live_on(ports) {
            return Ok(false);
        }
        take_over(&state.filter.program_for(ports))?;
        // A socket cannot be unbound.
        socket::bind(ring, UNUSED_ETHERTYPE)?;
        state.forwarded = Some(ports.clone());
        self.is_suspended.store(true, Ordering::Release);
        Ok(true)
    }

    pub(super) fn is_suspended(&self) -> bool {
        self.is_suspended.load(Ordering::Acquire)
    }

    /// Has frames come to the ring. If they did not, it takes some milliseconds.
    pub(super) fn resume(&self, ring: BorrowedFd) -> io::Result<()> {
        self.resume_locked(&mut self.lock(), ring)
    }

    fn resume_locked(&self, state: &mut State, ring: BorrowedFd) -> io::Result<()> {
        if state.forwarded.is_some() {
            socket::bind(ring, libc::ETH_P_ALL)?;
            state.forwarded = None;
            self.is_suspended.store(false, Ordering::Release);
        }
        Ok(())
    }

    /// Counts a frame that was lost where the kernel does not see it.
    pub(super) fn count_drop(&self) {
        self.drops.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn counts(&self, ring: BorrowedFd) -> Counts {
        let add = |total: &AtomicU64, new: u32| {
            total.fetch_add(new.into(), Ordering::Relaxed) + u64::from(new)
        };
        let none = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let new = socket::packet_option(ring, libc::PACKET_STATISTICS, none).unwrap_or(none);
        Counts { frames: add(&self.frames, new.tp_packets), drops: add(&self.drops, new.tp_drops) }
    }
}
