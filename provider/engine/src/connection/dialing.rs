//! What a connection needs while it dials: the terms for another attempt, and when to ask the
//! peer's port mapper.
//!
//! Only a NIC's listener is on another port than its program named. So the named port is tried
//! first, and the mapper is asked only if no MPA reply comes from there.

use std::sync::Arc;

use clock::{Instant, Nanos};
use iwarp::{HandshakeError, Offer, Revision};
use tcp_offload::{Error as TcpError, Tuple};

use super::end::End;
use super::own_tcp::OwnTcp;
use super::path::Route;
use super::profile::Profile;
use super::session::Session;
use super::tcp::Tcp;
use crate::error::{Error, Result};

/// A firewall may drop the SYN, or a TCP service that has the port may ignore our request.
const SILENCE: Nanos = Nanos::millis(100);

/// How long the other gateways get, once one has called the peer unreachable.
const TIME_FOR_TRIALS: Nanos = Nanos::millis(1000);

/// Why the port mapper is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// The attempt is slow, and goes on meanwhile.
    Silence,
    /// The attempt has failed, and the program hears of that only after the answer.
    Failure,
}

pub(super) struct Dialing {
    profile: Arc<Profile>,
    offer: Offer,
    /// The peer is on another host, and has not yet sent us to another port.
    may_move: bool,
    silent_at: Option<Instant>,
    unreachable_at: Option<Instant>,
    port_lookup: Option<Occasion>,
    failure: Option<End>,
}

impl Dialing {
    pub(super) fn new(profile: Arc<Profile>, offer: Offer, may_move: bool, now: Instant) -> Self {
        let silent_at = may_move.then_some(now + SILENCE);
        Self {
            profile,
            offer,
            may_move,
            silent_at,
            unreachable_at: None,
            port_lookup: None,
            failure: None,
        }
    }

    /// Opens our own TCP for an attempt.
    pub(super) fn own_tcp(&self, tuple: Tuple, route: Route, now: Instant) -> Tcp {
        Tcp::Own(OwnTcp::connect(&self.profile, tuple, route, now))
    }

    /// Starts an attempt, in the profile's revision of MPA unless another is given.
    pub(super) fn attempt(
        &self,
        tcp: Tcp,
        revision: Option<Revision>,
        now: Instant,
    ) -> Result<Session<Tcp>> {
        let offer =
            Offer { revision: revision.unwrap_or(self.offer.revision), ..self.offer.clone() };
        Session::initiate(tcp, offer, now).map_err(|_| Error::Invalid("too much private data"))
    }

    /// Leaves large FPDUs out of later attempts, and says whether they were in.
    pub(super) fn withdraw_large_fpdus(&mut self) -> bool {
        std::mem::take(&mut self.offer.policy.large_fpdus)
    }

    pub(super) fn poll_timeout(&self) -> Option<Instant> {
        self.silent_at.into_iter().chain(self.unreachable_at).min()
    }

    /// One gateway has called the peer unreachable. Routers limit such reports, so there may be no
    /// second one however often the SYN is sent.
    pub(super) fn note_unreachable(&mut self, now: Instant) {
        self.unreachable_at.get_or_insert(now + TIME_FOR_TRIALS);
    }

    /// Says, once, that the other gateways have had their time since that report.
    pub(super) fn take_unreachable(&mut self, now: Instant) -> bool {
        self.unreachable_at.take_if(|at| *at <= now).is_some()
    }

    pub(super) fn handle_timeout(&mut self, now: Instant) {
        if self.silent_at.take_if(|at| *at <= now).is_some() {
            self.port_lookup = Some(Occasion::Silence);
        }
    }

    pub(super) fn take_port_lookup(&mut self) -> Option<Occasion> {
        self.port_lookup.take()
    }

    /// Whether `end` may only mean that the listener is on another port.
    pub(super) fn may_be_wrong_port(&self, end: &End) -> bool {
        let closed = matches!(end, End::NoReply(_) | End::Tcp(TcpError::Refused));
        self.may_move && (closed || matches!(end, End::Handshake(HandshakeError::NotMpa)))
    }

    /// Keeps a failure back until the mapper has been asked.
    pub(super) fn hold(&mut self, failure: End) {
        (self.failure, self.port_lookup) = (Some(failure), Some(Occasion::Failure));
        self.silent_at = None;
    }

    pub(super) fn holds_failure(&self) -> bool {
        self.failure.is_some()
    }

    pub(super) fn take_failure(&mut self) -> Option<End> {
        self.failure.take()
    }

    pub(super) fn may_move(&self) -> bool {
        self.may_move
    }

    /// What happens at the present port is final.
    pub(super) fn stay(&mut self) {
        (self.may_move, self.silent_at, self.port_lookup, self.failure) = (false, None, None, None);
    }
}
