//! A link's dst, and the one place where a change of it takes effect.

use clock::{Instant, Nanos};
use neigh::{Cause, Dst, Path, Reason};
use tcp_offload::{Notice, NoticeKind, State};

use super::Link;
use crate::CmEvent;
use crate::net::Follower;
use crate::session::End;

/// The ACK of data that is younger than this may have been lost on the old path.
const RECENT: Nanos = Nanos::millis(1000);

pub(super) struct Route {
    dst: Dst,
    broken: bool,
    /// The link is among the network's idlers.
    lined_up: bool,
    pub(super) changes: u64,
    pub(super) last_change: Option<(Cause, Instant)>,
}

impl Route {
    pub(super) fn new(dst: Dst) -> Self {
        Self { dst, broken: false, lined_up: false, changes: 0, last_change: None }
    }

    /// The dst, unless the host's routing says that nothing may go.
    #[inline]
    pub(super) fn usable(&self) -> Option<&Dst> {
        (!self.broken).then_some(&self.dst)
    }

    pub(super) fn last_known(&self) -> &Dst {
        &self.dst
    }
}

impl Follower for Link {
    fn path_changed(&self, path: Path, cause: Cause, now: Instant) {
        log::info!("{self}: {cause}: {path}");
        let mut state = self.lock();
        // While a neighbour is being asked, the old one may still deliver.
        state.route.broken = matches!(path, Path::Broken(reason) if reason != Reason::NoAnswer);
        let Path::Ready(dst) = path else { return };
        state.route.dst = dst;
        state.session.tcp.set_dst(&dst, now);
        if cause != Cause::Resolved {
            state.route.changes += 1;
            state.route.last_change = Some((cause, now));
            if self.network.device.settings.notify_dst {
                state.notify_connected(CmEvent::AddressChanged);
            }
        }
        let tcp = &state.session.tcp;
        let idle = tcp.state() == State::Established
            && tcp.sent() == tcp.acknowledged()
            && !state.pacing.is_unanswered_within(RECENT, now);
        if !idle {
            self.settle(state, now);
        } else if !std::mem::replace(&mut state.route.lined_up, true) {
            drop(state);
            self.network.line_up(self.this.clone(), now);
        }
    }

    fn source_gone(&self) {
        log::warn!("{self}: the local address has left this host");
        self.lock().notify_connected(CmEvent::AddressChanged);
    }
}

impl Link {
    /// Sends the ACK by which an idle link shows the peer its new path.
    pub(in crate::net) fn try_path(&self, now: Instant) {
        let mut state = self.lock();
        state.route.lined_up = false;
        self.settle(state, now);
    }

    /// Acts on an ICMP message, if it quotes a segment that is in flight (RFC 5927 §4.1).
    pub(in crate::net) fn handle_notice(&self, notice: &Notice, now: Instant) {
        let state = self.lock();
        let tcp = &state.session.tcp;
        let Some(holdings) = state.holdings.filter(|_| tcp.is_in_flight(notice.seq)) else {
            return;
        };
        let connecting = tcp.state() == State::SynSent;
        drop(state);
        match notice.kind {
            NoticeKind::TooBig(mtu) => {
                self.network.control().tracker.too_big(holdings.flow, mtu, now);
            }
            NoticeKind::Redirect { gateway } => {
                self.network.control().tracker.redirect(holdings.flow, notice.from, gateway, now);
            }
            NoticeKind::Unreachable if connecting => {
                self.act(now, |session, host| session.abort(End::Unreachable, host, now));
            }
            // An open connection outlasts it, since the path may be repaired.
            NoticeKind::Unreachable => {}
        }
    }
}
