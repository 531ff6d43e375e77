//! A listener's accept queue: its requests, from their arrival until the program has read them.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use neigh::FlowId;

use super::event::Request;
use super::half_open::Ticket;

/// The backlog that 0 asks for, and the largest, as in the kernel.
const LARGEST_BACKLOG: usize = 1024;
/// Requests that may wait beyond the backlog.
const MOST_WAITING: usize = 16384;

pub(super) struct Listener {
    address: SocketAddr,
    pub(super) tos: u8,
    /// A flow from the bound address to itself, which has the address announced when it moves and
    /// reported when it leaves the host.
    pub(super) watch: Option<FlowId>,
    backlog: usize,
    /// Requests offered that the program has not read.
    unread: usize,
    /// Requests beyond the backlog. They wait and are not refused, since RDMA clients do not retry.
    waiting: BTreeMap<Ticket, Request>,
    next: Ticket,
}

impl Listener {
    pub(super) fn new(address: SocketAddr, tos: u8, backlog: usize) -> Self {
        let backlog = if backlog == 0 { LARGEST_BACKLOG } else { backlog.min(LARGEST_BACKLOG) };
        let (waiting, next) = Default::default();
        Self { address, tos, watch: None, backlog, unread: 0, waiting, next }
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Queues a request and returns its place, unless too many wait.
    pub(super) fn push(&mut self, request: Request) -> Option<Ticket> {
        let ticket = (self.waiting.len() < MOST_WAITING).then(|| self.next.issue())?;
        self.waiting.insert(ticket, request);
        Some(ticket)
    }

    /// Forgets a request whose connection has gone.
    pub(super) fn remove(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    /// The next request to offer, if the backlog has room.
    pub(super) fn pop(&mut self) -> Option<Request> {
        let (_, request) = (self.unread < self.backlog).then(|| self.waiting.pop_first())??;
        self.unread += 1;
        Some(request)
    }

    /// The program has read a request, or will never see it.
    pub(super) fn fetched(&mut self) {
        self.unread = self.unread.saturating_sub(1);
    }

    pub(super) fn into_waiting(self) -> impl Iterator<Item = Request> {
        self.waiting.into_values()
    }

    pub(super) fn report(&self) -> control::status::Listener {
        let pending = (self.unread + self.waiting.len()) as u32;
        control::status::Listener { local: self.address, backlog: self.backlog as u32, pending }
    }
}
