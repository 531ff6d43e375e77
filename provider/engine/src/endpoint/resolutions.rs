//! Address resolutions, which wait for a next hop to answer and keep it fresh until the connect.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use clock::Instant;
use neigh::{FlowId, Path, Reason};
use slotmap::SlotMap;

use super::event::Event;
use crate::connection::CmEvent;
use crate::ids::ResolutionId;

/// How far a resolution has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resolution {
    Waiting,
    Resolved,
    Failed,
}

struct Entry {
    remote: SocketAddr,
    flow: FlowId,
    deadline: Instant,
    state: Resolution,
}

#[derive(Default)]
pub(super) struct Resolutions {
    entries: SlotMap<ResolutionId, Entry>,
    /// When each waiting resolution gives up.
    deadlines: BTreeSet<(Instant, ResolutionId)>,
}

impl Resolutions {
    pub(super) fn start(
        &mut self,
        remote: SocketAddr,
        flow: FlowId,
        deadline: Instant,
    ) -> ResolutionId {
        let id = self.entries.insert(Entry { remote, flow, deadline, state: Resolution::Waiting });
        self.deadlines.insert((deadline, id));
        id
    }

    /// Forgets a resolution, and returns its flow.
    pub(super) fn stop(&mut self, id: ResolutionId) -> Option<FlowId> {
        let entry = self.entries.remove(id)?;
        self.deadlines.remove(&(entry.deadline, id));
        Some(entry.flow)
    }

    pub(super) fn state(&self, id: ResolutionId) -> Resolution {
        self.entries.get(id).map_or(Resolution::Failed, |entry| entry.state)
    }

    pub(super) fn path_changed(&mut self, id: ResolutionId, path: Path) -> Option<Event> {
        match path {
            Path::Ready(_) => self.finish(id, Ok(())),
            // These may yet clear up within the caller's time.
            Path::Resolving { .. } | Path::Broken(Reason::NoAnswer | Reason::LinkDown) => None,
            Path::Broken(reason) => self.finish(id, Err(reason.errno())),
        }
    }

    /// Ends the wait for a path whose next hop is the kernel's business.
    pub(super) fn leave_to_kernel(&mut self, id: ResolutionId) -> Option<Event> {
        self.finish(id, Ok(()))
    }

    pub(super) fn source_gone(&self, id: ResolutionId) -> Option<Event> {
        let resolved = self.state(id) == Resolution::Resolved;
        resolved.then_some(Event::Resolution(id, CmEvent::AddressChanged))
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.deadlines.first().map(|&(at, _)| at)
    }

    /// Fails the next resolution whose time is up.
    pub(super) fn expire_one(&mut self, now: Instant) -> Option<Event> {
        let &(_, id) = self.deadlines.first().filter(|(at, _)| *at <= now)?;
        self.finish(id, Err(libc::ETIMEDOUT))
    }

    fn finish(&mut self, id: ResolutionId, outcome: Result<(), i32>) -> Option<Event> {
        let entry = self.entries.get_mut(id).filter(|entry| entry.state == Resolution::Waiting)?;
        self.deadlines.remove(&(entry.deadline, id));
        let event;
        (entry.state, event) = match outcome {
            Ok(()) => (Resolution::Resolved, CmEvent::AddressResolved),
            Err(errno) => {
                let error = io::Error::from_raw_os_error(errno);
                log::warn!("cannot resolve {}: {error}", entry.remote);
                (Resolution::Failed, CmEvent::AddressError { errno })
            }
        };
        Some(Event::Resolution(id, event))
    }
}
