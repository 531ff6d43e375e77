//! One line of a table: uwarp's figure, a peer's, and the goals.

use serde::Serialize;

use crate::samples::{Samples, Spread};

/// What a figure is in, and which way is better.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unit {
    LessIsBetter(&'static str),
    MoreIsBetter(&'static str),
}

impl Unit {
    pub(crate) const MICROSECONDS: Self = Self::LessIsBetter("µs");
    pub(crate) const GIGABYTES_A_SECOND: Self = Self::MoreIsBetter("GB/s");
    pub(crate) const MEGABYTES_A_SECOND: Self = Self::MoreIsBetter("MB/s");

    pub(super) fn symbol(self) -> &'static str {
        let (Self::LessIsBetter(symbol) | Self::MoreIsBetter(symbol)) = self;
        symbol
    }
}

/// A bound on a median.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Goal {
    /// At least this many times better than the peer.
    Times(f64),
    /// A bound on uwarp's own figure, as are the rest.
    AtMost(f64),
    AtLeast(f64),
    Between(f64, f64),
}

#[derive(Debug, Serialize)]
pub(super) struct Peer {
    pub(super) name: String,
    pub(super) samples: Samples,
    /// How many times better uwarp was, over the rounds in which both ran.
    pub(super) ratio: Option<Spread>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Row {
    pub(super) work: String,
    pub(super) unit: Unit,
    pub(super) uwarp: Samples,
    pub(super) peer: Option<Peer>,
    pub(super) must: Option<Goal>,
    pub(super) aim: Option<Goal>,
}

impl Row {
    pub(crate) fn new(work: impl Into<String>, unit: Unit, uwarp: Samples) -> Self {
        Self { work: work.into(), unit, uwarp, peer: None, must: None, aim: None }
    }

    /// Adds a peer's figures from the same rounds.
    pub(crate) fn beside(self, name: impl Into<String>, samples: Samples) -> Self {
        let ratios = match self.unit {
            Unit::LessIsBetter(_) => samples.over(&self.uwarp),
            Unit::MoreIsBetter(_) => self.uwarp.over(&samples),
        };
        Self { peer: Some(Peer { name: name.into(), samples, ratio: ratios.spread() }), ..self }
    }

    pub(crate) fn must(self, goal: Goal) -> Self {
        Self { must: Some(goal), ..self }
    }

    pub(crate) fn aim(self, goal: Goal) -> Self {
        Self { aim: Some(goal), ..self }
    }

    pub(super) fn ratio(&self) -> Option<Spread> {
        self.peer.as_ref()?.ratio
    }

    pub(super) fn has_failures(&self) -> bool {
        self.uwarp.failures() > 0 || self.peer.iter().any(|peer| peer.samples.failures() > 0)
    }

    /// A row in which uwarp failed a round meets no goal.
    pub(super) fn meets(&self, goal: Goal) -> bool {
        let (judged, allowed) = match goal {
            Goal::Times(least) => (self.ratio(), least..=f64::INFINITY),
            Goal::AtMost(most) => (self.uwarp.spread(), f64::NEG_INFINITY..=most),
            Goal::AtLeast(least) => (self.uwarp.spread(), least..=f64::INFINITY),
            Goal::Between(least, most) => (self.uwarp.spread(), least..=most),
        };
        self.uwarp.failures() == 0 && judged.is_some_and(|spread| allowed.contains(&spread.median))
    }
}
