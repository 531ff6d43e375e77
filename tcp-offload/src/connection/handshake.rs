//! Opening a connection, and the options that both ends agree on.

use std::time::Duration;

use clock::{Instant, Nanos};
use neigh::{Dst, EcnPolicy, Metrics, Mtu};

use super::reachability::Reachability;
use super::timers::{LONGEST, Suspicion};
use super::{Connection, Error, State};
use crate::receive::Receiver;
use crate::secret::TICK;
use crate::send::{Limits, Sender, Terms};
use crate::wire::{Family, Header, MAX_PAYLOAD, TCP_LEN, TIMESTAMPS_LEN, Template};
use crate::{Config, Flags, Options, Secret, Segment, Transmit, Tuple};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// What to allow for before anything has been measured.
pub(super) const ASSUMED_ROUND_TRIP: Nanos = Nanos::millis(75);
/// A sample taken in a trial may span the peer's own search, and would slow the trials to come.
const LONGEST_TRIAL_SAMPLE: Nanos = Nanos::millis(20);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// RFC 3168 §6.1.1.1: after so many SYNs, something on the path may be dropping those with ECN.
const ECN_ATTEMPTS: u32 = 3;
/// A smaller MSS would only make us work hard for nothing.
const MIN_MSS: usize = 64;

/// The options in use; before the peer's SYN, those that we offer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Agreed {
    peer_mss: usize,
    /// The shift of the peer's windows, if both scale.
    pub(super) peer_shift: Option<u8>,
    pub(super) sack: bool,
    pub(super) timestamps: bool,
    pub(super) ecn: bool,
}

impl Agreed {
    fn terms(&self, tuple: Tuple, mtu: Mtu, metrics: &Metrics) -> Terms {
        let options = if self.timestamps { TIMESTAMPS_LEN } else { 0 };
        Terms {
            segment: path_mss(tuple, mtu).min(self.peer_mss).max(MIN_MSS) - options,
            safe_segment: Family::of(tuple).default_mss() - options,
            sack: self.sack,
            timestamps: self.timestamps,
            limits: Limits::of(metrics),
        }
    }
}

fn path_mss(tuple: Tuple, mtu: Mtu) -> usize {
    let headers = Family::of(tuple).header_len() + TCP_LEN;
    (mtu.0 as usize).saturating_sub(headers).clamp(MIN_MSS, MAX_PAYLOAD)
}

/// The sending and resending of our SYN.
#[derive(Debug)]
pub(super) struct Handshake {
    due: bool,
    attempts: u32,
    sent_at: Instant,
    retry: Duration,
    give_up: Instant,
}

impl Handshake {
    pub(super) fn restart(&mut self) {
        self.due = true;
        self.retry = FIRST_RETRY;
    }

    /// The last SYN did not leave.
    pub(super) fn take_back(&mut self) {
        self.due = true;
        self.attempts = self.attempts.saturating_sub(1);
    }

    pub(super) fn deadline(&self) -> Instant {
        (self.sent_at + self.retry).min(self.give_up)
    }
}

impl Connection {
    /// Opens a connection. Both addresses of the tuple are of one family.
    pub fn connect(
        tuple: Tuple,
        dst: &Dst,
        config: &Config,
        secret: &Secret,
        now: Instant,
    ) -> Self {
        let tuple = Tuple::new(tuple.local, tuple.remote);
        let (syn, clock) = secret.origins(tuple, now);
        let mut template = Template::new(tuple, config.tos);
        template.set_link(dst.interface, dst.source_mac, dst.next_hop_mac);
        let agreed = Agreed {
            peer_mss: MAX_PAYLOAD,
            peer_shift: Some(0),
            sack: true,
            timestamps: true,
            ecn: config.ecn,
        };
        let give_up = now + config.connect_timeout.min(LONGEST);
        Self {
            tuple,
            state: State::SynSent,
            error: None,
            template,
            mtu: dst.mtu,
            metrics: Metrics::default(),
            agreed,
            handshake: Handshake {
                due: true,
                attempts: 0,
                sent_at: now,
                retry: FIRST_RETRY,
                give_up,
            },
            sender: Sender::new(syn, agreed.terms(tuple, dst.mtu, &Metrics::default()), now),
            receiver: Receiver::new(config),
            clock,
            peer_timestamp: 0,
            window_seq: syn,
            echo_congestion: false,
            closing: false,
            reset_due: None,
            keepalive_due: false,
            trial_probe_due: false,
            expecting_answer: false,
            hints: Default::default(),
            send_window: config.send_window,
            timeout: config.timeout.min(LONGEST).into(),
            keepalive: config.keepalive.min(LONGEST).into(),
            time_wait: config.time_wait.min(LONGEST).into(),
            heard_at: now,
            keepalives: 0,
            challenged_at: None,
            peer_mac: None,
            duplicates: 0,
            suspicion: Suspicion::default(),
            reachability: Reachability::default(),
        }
    }

    /// Answers a segment that [`is_syn`](Segment::is_syn). Data in it is left for the peer to resend.
    pub fn accept(
        syn: &Segment,
        dst: &Dst,
        config: &Config,
        secret: &Secret,
        now: Instant,
    ) -> Self {
        let mut connection = Self::connect(syn.tuple, dst, config, secret, now);
        connection.synchronize(syn, now);
        connection.state = State::SynReceived;
        connection
    }

    /// Whether this connection is in TIME-WAIT and may give way to the one that `syn` opens,
    /// because no old segment could pass for one of the new (RFC 6191 §2).
    pub fn accepts_new_syn(&self, syn: &Segment) -> bool {
        let later_seq = syn.seq.since(self.receiver.next_seq()) >= 0;
        let later = match syn.options.timestamps {
            Some(_) if !self.agreed.timestamps => true,
            Some(stamps) => match stamps.value.wrapping_sub(self.peer_timestamp) as i32 {
                0 => later_seq,
                ticks => ticks > 0,
            },
            None => later_seq,
        };
        self.state == State::TimeWait && syn.is_syn() && later
    }

    /// Takes the sequence number and the options of the peer's SYN.
    fn synchronize(&mut self, syn: &Segment, now: Instant) {
        let options = &syn.options;
        let ecn_flags =
            if syn.flags.contains(Flags::ACK) { Flags::ECE } else { Flags::ECE | Flags::CWR };
        self.agreed = Agreed {
            peer_mss: options.mss.map_or(Family::of(self.tuple).default_mss(), usize::from),
            peer_shift: options.window_scale.map(|shift| shift.min(14)),
            sack: options.sack_permitted,
            timestamps: options.timestamps.is_some(),
            ecn: self.agreed.ecn && syn.flags & (Flags::ECE | Flags::CWR) == ecn_flags,
        };
        self.peer_timestamp = options.timestamps.map_or(0, |stamps| stamps.value);
        self.peer_mac = Some(syn.source_mac);
        self.window_seq = syn.seq;
        self.receiver.synchronize(syn.seq, options.window_scale.is_some(), options.sack_permitted);
        self.sender = Sender::new(self.sender.syn_seq(), self.terms(), now);
    }

    pub(super) fn terms(&self) -> Terms {
        self.agreed.terms(self.tuple, self.mtu, &self.metrics)
    }

    /// RFC 9293 §3.10.7.3.
    pub(super) fn handle_in_syn_sent(&mut self, segment: &Segment, now: Instant) {
        let has_ack = segment.flags.contains(Flags::ACK);
        if has_ack && segment.ack != self.sender.seq(0) {
            // The peer remembers an earlier connection. Once it is reset, our next SYN gets through.
            if !segment.is_reset() {
                self.reset_due = Some(segment.ack);
                self.handshake.due |= self.handshake.attempts == 1;
            }
        } else if segment.is_reset() {
            if has_ack && self.reachability.believes_reset(true, now) {
                self.fail(Error::Refused);
            }
        } else if segment.flags.contains(Flags::SYN) {
            self.synchronize(segment, now);
            if has_ack {
                self.establish(segment, now);
                self.receiver.ack_at_once();
            } else {
                self.state = State::SynReceived;
                self.handshake.restart();
            }
        }
    }

    /// Handles a SYN in SYN-RECEIVED. Returns false if it is not the one that we have seen.
    pub(super) fn handle_repeated_syn(&mut self, syn: &Segment, now: Instant) -> bool {
        if syn.seq.plus(1) != self.receiver.next_seq() {
            return false;
        }
        if syn.flags.contains(Flags::ACK) && syn.ack == self.sender.seq(0) {
            // Both ends opened at once.
            self.establish(syn, now);
            self.receiver.ack_at_once();
        } else {
            // Echoing the first SYN would give the peer a round trip that includes its wait.
            self.peer_timestamp = syn.options.timestamps.map_or(0, |stamps| stamps.value);
            self.handshake.due = true;
            self.reachability.stall(now);
        }
        true
    }

    /// `segment` acknowledges our SYN.
    pub(super) fn establish(&mut self, segment: &Segment, now: Instant) {
        let rtt = if self.handshake.attempts == 1 {
            Some(now.since(self.handshake.sent_at))
        } else {
            // The start of the echoed tick, so that the estimate errs on the long side.
            self.echoed(segment, now).map(|sent| (now + TICK).since(sent))
        };
        let longest =
            if self.reachability.is_trying() { LONGEST_TRIAL_SAMPLE } else { Nanos(u64::MAX) };
        self.sender.open(self.peer_window(segment), rtt.map(|rtt| rtt.min(longest)));
        self.heard_at = now;
        self.state = State::Established;
        self.reachability.confirm();
    }

    pub(super) fn poll_syn(&mut self, now: Instant) -> Option<Transmit> {
        if !std::mem::take(&mut self.handshake.due) {
            return None;
        }
        self.handshake.attempts = self.handshake.attempts.saturating_add(1);
        self.handshake.sent_at = now;
        let (flags, ecn_flags) = if self.state == State::SynSent {
            self.agreed.ecn &= self.handshake.attempts <= ECN_ATTEMPTS;
            self.agreed.ecn &= self.metrics.ecn.is_none_or(|it| it == EcnPolicy::Request);
            (Flags::SYN, Flags::ECE | Flags::CWR)
        } else {
            self.agreed.ecn &= self.metrics.ecn != Some(EcnPolicy::Off);
            (Flags::SYN | Flags::ACK, Flags::ECE)
        };
        let advertised = self.metrics.advertised_mss.map_or(usize::MAX, |mss| mss as usize);
        Some(self.template.fill(Header {
            seq: self.sender.syn_seq(),
            ack: self.receiver.next_seq(),
            flags: if self.agreed.ecn { flags | ecn_flags } else { flags },
            window: self.limit_window(self.receiver.syn_window(), 0),
            options: Options {
                mss: Some(path_mss(self.tuple, self.mtu).min(advertised) as u16),
                window_scale: self.agreed.peer_shift.map(|_| self.receiver.shift()),
                sack_permitted: self.agreed.sack,
                timestamps: self.timestamps(now),
                sack: [None; 3],
            },
            ..Header::default()
        }))
    }

    pub(super) fn handle_handshake_timeout(&mut self, now: Instant) {
        let handshake = &mut self.handshake;
        if now >= handshake.give_up {
            self.fail(Error::TimedOut);
        } else if now >= handshake.deadline() {
            handshake.due = true;
            handshake.sent_at = now;
            handshake.retry = (2 * handshake.retry).min(SLOWEST_RETRY);
            self.suspicion.raise(now);
            self.reachability.stall(now);
        }
    }
}
