//! A link's life as the connection manager sees it, from SYN to DISCONNECTED.

use std::sync::Arc;

use clock::Instant;
use iwarp::{Class, HandshakeError, Offer, Revision};
use tcp_offload::Error as TcpError;

use super::{Link, State};
use crate::cm::{Listener, Offered};
use crate::net::admission::Ticket;
use crate::queues::{Attachment, Queues};
use crate::session::{End, Report, Session};
use crate::{CmEvent, CmId, Error, Event, Parameters, QpState, Result};

pub(in crate::net) enum Stage {
    /// We are connecting.
    Dialing {
        tos: u8,
    },
    /// The peer is connecting, and has not finished its request.
    Stranger {
        listener: Arc<Listener>,
        _ticket: Ticket,
    },
    /// Its request waits for room in the backlog.
    Queued(Arc<Listener>, Parameters),
    /// The application has its request.
    Offered,
    Connected,
    Over,
}

impl State {
    fn notify(&self, event: CmEvent) {
        self.observer.as_ref().inspect(|observer| observer.notify(event));
    }

    pub(super) fn notify_connected(&self, event: CmEvent) {
        if matches!(self.stage, Stage::Connected) {
            self.notify(event);
        }
    }
}

impl Link {
    pub(crate) fn accept(&self, queues: Arc<Queues>, parameters: &Parameters) -> Result<()> {
        let now = Instant::now();
        let mut state = self.lock();
        self.handle_reports(&mut state, now);
        let accepted = state.session.accept(self.network.policy(), parameters, now);
        decided(accepted, &state.stage)?;
        state.attachment = Some(Attachment::new(queues));
        self.act_on(state, now, |session, host| session.resume(host, now));
        Ok(())
    }

    pub(crate) fn reject(&self, private_data: &[u8]) -> Result<()> {
        let now = Instant::now();
        let mut state = self.lock();
        self.handle_reports(&mut state, now);
        decided(state.session.reject(private_data, now), &state.stage)?;
        self.settle(state, now);
        Ok(())
    }

    /// Flushes the queue pair, lets go of it, and starts to close.
    pub(crate) fn disconnect(&self) {
        let now = Instant::now();
        // Requests that were held back to share a frame go out as if they had not been.
        self.flush(now);
        self.act(now, |session, host| {
            if session.reject(&[], now).is_none() {
                session.end(End::Local, host, now);
            }
        });
    }

    /// Disconnects for an id that is going, and so hears no more.
    pub(crate) fn disown(&self) {
        self.lock().observer = None;
        self.disconnect();
    }

    /// Closes without a word to the program, whose other threads would take a flush for a failure.
    /// Says whether the peer has acknowledged all that we have to say.
    pub(in crate::net) fn close_for_exit(&self) -> bool {
        use tcp_offload::State::{Closed, FinWait2, TimeWait};
        let now = Instant::now();
        let mut state = self.lock();
        self.recall_loans(&mut state);
        (state.attachment, state.observer) = (None, None);
        self.act_on(state, now, |session, host| session.end(End::Local, host, now));
        matches!(self.lock().session.tcp.state(), FinWait2 | TimeWait | Closed)
    }

    /// Drops a connection that nobody has accepted, to make room.
    pub(in crate::net) fn evict(&self, now: Instant) {
        self.act(now, |session, host| {
            if session.agreement().is_none() {
                session.abort(End::Local, host, now);
            }
        });
    }

    /// The listener has room in its backlog, or has closed.
    pub(crate) fn offer_again(&self) {
        let now = Instant::now();
        let mut state = self.lock();
        self.offer(&mut state, now);
        self.settle(state, now);
    }

    /// Says whether there were any.
    #[inline]
    pub(super) fn handle_reports(&self, state: &mut State, now: Instant) -> bool {
        if state.attachment.as_ref().is_some_and(|attachment| attachment.overran) {
            let (session, mut host) = self.parts(state);
            session.fail(&mut host, now);
        }
        let mut any = false;
        while let Some(report) = state.session.poll_report() {
            self.handle_report(state, report, now);
            any = true;
        }
        any
    }

    #[cold]
    fn handle_report(&self, state: &mut State, report: Report, now: Instant) {
        match (report, std::mem::replace(&mut state.stage, Stage::Over)) {
            (Report::Request(parameters), Stage::Stranger { listener, .. }) => {
                state.stage = Stage::Queued(listener, parameters);
                self.offer(state, now);
            }
            (Report::Request(_), stage) => state.stage = stage,
            (Report::Established(peer), _) => {
                log::info!("{self}: connected, {:?}", state.session.agreement());
                state.stage = Stage::Connected;
                if let Some(attachment) = &state.attachment {
                    attachment.queues.state.store(QpState::ReadyToSend);
                    self.pollers.get_or_init(|| attachment.queues.pollers());
                }
                state.notify(CmEvent::Established(peer));
            }
            (Report::Ended(End::Snubbed(offer)), Stage::Dialing { tos })
                if offer.revision == Revision::Two =>
            {
                self.redial(state, Offer { revision: Revision::One, ..offer }, tos, now);
            }
            (Report::Ended(end), stage) => self.ended(state, &stage, end),
        }
    }

    fn offer(&self, state: &mut State, now: Instant) {
        let Stage::Queued(listener, parameters) = &state.stage else { return };
        let offered = listener.offer(&self.this, |observer| {
            let id =
                CmId::for_request(self.network.device, self.this.upgrade()?, Arc::clone(listener));
            observer.request(id, parameters.clone())
        });
        match offered {
            Offered::Taken(observer) => {
                (state.stage, state.observer) = (Stage::Offered, Some(observer))
            }
            Offered::Waiting => {}
            Offered::Refused => {
                log::warn!("{self}: refused, since the listener has closed or is full");
                state.session.reject(&[], now);
            }
        }
    }

    /// Tries again on the same tuple, which a RST first frees at both ends.
    fn redial(&self, state: &mut State, offer: Offer, tos: u8, now: Instant) {
        log::info!("{self}: the peer closed on MPA revision 2, so trying revision 1");
        state.session.tcp.abort();
        self.transmit(state, now);
        let tcp = self.network.dial(self.tuple, state.route.last_known(), tos, now);
        state.stage = Stage::Dialing { tos };
        match Session::initiate(tcp, offer, now) {
            Ok(session) => state.session = session,
            Err(error) => self.ended(state, &Stage::Dialing { tos }, End::Handshake(error)),
        }
    }

    fn ended(&self, state: &mut State, stage: &Stage, end: End) {
        let orderly = matches!(end, End::Local | End::PeerClosed);
        log::log!(if orderly { log::Level::Info } else { log::Level::Warn }, "{self}: {end}");
        if let Some(attachment) = state.attachment.take() {
            attachment.queues.fail(qp_event(&end).filter(|_| matches!(stage, Stage::Connected)));
        }
        match stage {
            Stage::Connected => state.notify(CmEvent::Disconnected),
            Stage::Dialing { .. } => state.notify(connect_failure(end)),
            // The application learns when it tries to accept.
            _ => {}
        }
        state.observer = None;
    }
}

fn decided(outcome: Option<std::result::Result<(), HandshakeError>>, stage: &Stage) -> Result<()> {
    match (outcome, stage) {
        (Some(outcome), _) => outcome.map_err(|_| Error::Invalid("too much private data")),
        (None, Stage::Over) => Err(Error::os(libc::ECONNRESET)),
        (None, _) => Err(Error::Invalid("the id has no request to decide")),
    }
}

fn qp_event(end: &End) -> Option<Event> {
    match end {
        End::Terminated(failure) => Some(match failure.class() {
            Class::Access => Event::QpAccessError,
            Class::InvalidRequest => Event::QpRequestError,
            Class::Fatal => Event::QpFatal,
        }),
        End::Tcp(TcpError::TimedOut) => Some(Event::QpFatal),
        _ => None,
    }
}

/// The kernel's mapping, which programs have come to expect.
fn connect_failure(end: End) -> CmEvent {
    let rejected = |errno, private_data| CmEvent::Rejected { errno, private_data };
    match end {
        End::Rejected(private_data) => rejected(libc::ECONNREFUSED, private_data),
        End::Tcp(TcpError::Refused) => rejected(libc::ECONNREFUSED, Vec::new()),
        End::Snubbed(_) | End::PeerClosed | End::Tcp(TcpError::Reset) => {
            rejected(libc::ECONNRESET, Vec::new())
        }
        End::TimedOut | End::Tcp(TcpError::TimedOut) => {
            CmEvent::Unreachable { errno: libc::ETIMEDOUT }
        }
        End::Unreachable => CmEvent::Unreachable { errno: libc::EHOSTUNREACH },
        End::Handshake(_) | End::Terminated(_) => CmEvent::ConnectError { errno: libc::EPROTO },
        End::Local => CmEvent::ConnectError { errno: libc::ECONNABORTED },
    }
}
