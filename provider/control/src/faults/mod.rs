//! The list of faults that `UWARP_FAULTS` and `uwarp fault` take.

mod parse;

use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use nix::errno::Errno;
pub use parse::FaultError;

use crate::{Verb, WcError};

/// What to say when a list has `loss` and a connection is on a kernel socket.
pub const NO_LOSS_ON_KERNEL_SOCKETS: &str = "the fault `loss` does not apply to connections on \
    kernel sockets; `unshare -Urn` gives any user our own TCP, where it does";

/// The faults to inject. It parses from a list, and displays as one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Decides which frames are lost.
    pub seed: u64,
    /// The share of outgoing frames to drop.
    pub loss: Share,
    /// How long outgoing frames are held back.
    pub delay: Duration,
    /// Each connection is reset after so many messages.
    pub reset_after: Option<NonZeroU64>,
    /// The calls to fail.
    pub calls: Vec<FailedCall>,
    /// The requests to give an error completion.
    pub requests: Vec<FailedRequest>,
}

/// A part of a whole, in millionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share(u32);

impl Share {
    const PERCENT: f64 = 10_000.0;

    /// It is between 0 and 1.
    pub fn fraction(self) -> f64 {
        self.percent() / 100.0
    }

    fn percent(self) -> f64 {
        f64::from(self.0) / Self::PERCENT
    }
}

/// The item `fail=VERB@N:ERRNO`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailedCall {
    /// The verb.
    pub verb: Verb,
    /// Which of its calls.
    pub nth: NonZeroU64,
    /// What that fails with.
    pub errno: Errno,
}

/// The item `error=STATUS@N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailedRequest {
    /// What it completes with.
    pub status: WcError,
    /// Which of the requests that the process posts to send queues.
    pub nth: NonZeroU64,
}

impl Faults {
    /// Whether it injects nothing.
    pub fn is_empty(&self) -> bool {
        *self == Self { seed: self.seed, ..Self::default() }
    }

    /// Whether it drops frames.
    pub fn has_loss(&self) -> bool {
        self.loss != Share::default()
    }
}

impl fmt::Display for FailedCall {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "fail={}@{}:{:?}", self.verb, self.nth, self.errno)
    }
}

impl fmt::Display for FailedRequest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "error={}@{}", self.status, self.nth)
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let delay = || humantime::format_duration(self.delay).to_string().replace(' ', "");
        let single = [
            self.has_loss().then(|| format!("seed={},loss={}%", self.seed, self.loss.percent())),
            (!self.delay.is_zero()).then(|| format!("delay={}", delay())),
            self.reset_after.map(|count| format!("reset-after={count}")),
        ];
        let items: Vec<_> = (single.into_iter().flatten())
            .chain(self.calls.iter().map(FailedCall::to_string))
            .chain(self.requests.iter().map(FailedRequest::to_string))
            .collect();
        if items.is_empty() { out.write_str("none") } else { out.write_str(&items.join(",")) }
    }
}

#[cfg(test)]
mod tests;
