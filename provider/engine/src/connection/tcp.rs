//! Either TCP as a session's carrier.

use clock::Instant;
use control::Fallback;
use iwarp::{Agreement, Host, Limits, Offset, Outbox};
use neigh::{Feedback, Trial};
use tcp_offload::port::Via;
use tcp_offload::{Error, Info, Reader, SeqNumber, State, Transmit, Tuple};

use super::carrier::{Carrier, PeerState};
use super::kernel_tcp::KernelTcp;
use super::own_tcp::OwnTcp;
use super::path::Route;

#[expect(clippy::large_enum_variant, reason = "the large one is the fast path")]
pub(crate) enum Tcp {
    Own(OwnTcp),
    Kernel(KernelTcp),
}

macro_rules! either {
    ($tcp:expr, $it:ident => $call:expr) => {
        match $tcp {
            Tcp::Own($it) => $call,
            Tcp::Kernel($it) => $call,
        }
    };
}

impl Tcp {
    #[inline]
    pub(super) fn own(&self) -> Option<&OwnTcp> {
        if let Self::Own(own) = self { Some(own) } else { None }
    }

    #[inline]
    pub(super) fn own_mut(&mut self) -> Option<&mut OwnTcp> {
        if let Self::Own(own) = self { Some(own) } else { None }
    }

    #[inline]
    pub(super) fn kernel(&self) -> Option<&KernelTcp> {
        if let Self::Kernel(kernel) = self { Some(kernel) } else { None }
    }

    #[inline]
    pub(super) fn kernel_mut(&mut self) -> Option<&mut KernelTcp> {
        if let Self::Kernel(kernel) = self { Some(kernel) } else { None }
    }

    pub(crate) fn tuple(&self) -> Tuple {
        match self {
            Self::Own(own) => own.tcp.tuple(),
            Self::Kernel(kernel) => kernel.tuple,
        }
    }

    pub(crate) fn state(&self) -> State {
        match self {
            Self::Own(own) => own.tcp.state(),
            Self::Kernel(kernel) => kernel.state(),
        }
    }

    pub(crate) fn info(&self) -> Info {
        match self {
            Self::Own(own) => own.tcp.info(),
            Self::Kernel(kernel) => kernel.info(),
        }
    }

    /// Whether our own TCP has sent this number, and has had no ACK of it.
    pub(crate) fn is_in_flight(&self, seq: SeqNumber) -> bool {
        self.own().is_some_and(|own| own.tcp.is_in_flight(seq))
    }

    /// Our own TCP's route. The kernel routes its sockets itself.
    pub(crate) fn route(&self) -> Option<&Route> {
        self.own().map(|own| &own.route)
    }

    /// Sends by the trial's dst until the next trial or change of path.
    pub(crate) fn try_path(&mut self, trial: &Trial, now: Instant) {
        if let Self::Own(own) = self {
            own.try_path(trial, now);
        }
    }

    /// The next thing that our own TCP has to say of whether its frames arrive.
    #[inline]
    pub(crate) fn take_feedback(&mut self) -> Option<Feedback> {
        self.own_mut()?.tcp.take_feedback()
    }

    /// The ways that the next frame takes.
    #[inline]
    pub(crate) fn take_ways(&mut self) -> &'static [Via] {
        self.own_mut().map_or(&[], OwnTcp::take_ways)
    }

    /// Takes back the frame that it has just given, for which the port had no room.
    pub(crate) fn take_back(&mut self, transmit: &Transmit) {
        if let Self::Own(own) = self {
            own.tcp.take_back(transmit);
        }
    }

    /// Why it is a kernel socket, if it is.
    #[inline]
    pub(crate) fn fallback(&self) -> Option<Fallback> {
        self.kernel().map(|kernel| kernel.reason)
    }

    /// Whether it is a kernel socket with bytes that we would take.
    #[inline]
    pub(crate) fn wants_input(&self) -> bool {
        self.kernel().is_some_and(KernelTcp::wants_input)
    }

    /// Lets go of its socket, once the connection is over.
    pub(crate) fn release_socket(&mut self) {
        if let Self::Kernel(kernel) = self {
            kernel.socket = None;
        }
    }
}

impl Carrier for Tcp {
    #[inline]
    fn delivered(&self) -> Offset {
        either!(self, it => it.delivered())
    }

    #[inline]
    fn copied(&self) -> Offset {
        either!(self, it => it.copied())
    }

    fn received(&self) -> u64 {
        either!(self, it => it.received())
    }

    #[inline]
    fn limits(&self) -> Limits {
        either!(self, it => it.limits())
    }

    #[inline]
    fn peer(&self) -> PeerState {
        either!(self, it => it.peer())
    }

    fn error(&self) -> Option<Error> {
        either!(self, it => it.error())
    }

    fn agreed(&mut self, terms: &Agreement) {
        either!(self, it => it.agreed(terms))
    }

    fn needs_confirmations(&self) -> bool {
        either!(self, it => it.needs_confirmations())
    }

    #[inline]
    fn releasing(&mut self, buffer: &Outbox, up_to: Offset, host: &impl Host) {
        either!(self, it => it.releasing(buffer, up_to, host))
    }

    fn resume(&mut self, reader: &mut impl Reader) {
        either!(self, it => it.resume(reader))
    }

    fn close(&mut self) {
        either!(self, it => it.close())
    }

    fn abort(&mut self) {
        either!(self, it => it.abort())
    }

    #[inline]
    fn is_finished(&self) -> bool {
        either!(self, it => it.is_finished())
    }
}
