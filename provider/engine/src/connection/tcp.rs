//! Either TCP as a session's carrier.

use iwarp::{Agreement, Host, Limits, Offset, Outbox};
use tcp_offload::{Error, Info, Reader, State, Tuple};

use super::carrier::{Carrier, PeerState};
use super::kernel_tcp::KernelTcp;
use super::own_tcp::OwnTcp;

#[expect(clippy::large_enum_variant, reason = "the large one is the fast path")]
pub(super) enum Tcp {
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

    pub(super) fn tuple(&self) -> Tuple {
        match self {
            Self::Own(own) => own.tcp.tuple(),
            Self::Kernel(kernel) => kernel.tuple,
        }
    }

    pub(super) fn state(&self) -> State {
        match self {
            Self::Own(own) => own.tcp.state(),
            Self::Kernel(kernel) => kernel.state(),
        }
    }

    pub(super) fn info(&self) -> Info {
        match self {
            Self::Own(own) => own.tcp.info(),
            Self::Kernel(kernel) => kernel.info(),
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
