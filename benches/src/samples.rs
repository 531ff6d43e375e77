//! Repeated runs of one measurement, the failed ones included.

use anyhow::Result;
use serde::Serialize;

/// One way to take a measurement.
pub(crate) type Trial<'a, T> = &'a dyn Fn() -> Result<T>;

/// The outcome of each round, in order.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Samples<T = f64>(Vec<Result<T, String>>);

/// The middle and the extremes of the rounds that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) least: f64,
    pub(crate) most: f64,
}

/// Runs each trial once a round, so that a drift in the machine's speed touches all alike.
pub(crate) fn interleave<T, const N: usize>(
    rounds: usize,
    trials: [Trial<T>; N],
) -> [Samples<T>; N] {
    let mut all = std::array::from_fn(|_| Samples(Vec::new()));
    for _ in 0..rounds {
        all.iter_mut().zip(trials).for_each(|(samples, trial)| samples.0.push(kept(trial())));
    }
    all
}

/// Shows a failure at once, with the output of the programs, and keeps its text.
fn kept<T>(outcome: Result<T>) -> Result<T, String> {
    outcome.map_err(|error| format!("{error:#}")).inspect_err(|why| eprintln!("Failed: {why}"))
}

impl<T> FromIterator<Result<T>> for Samples<T> {
    fn from_iter<I: IntoIterator<Item = Result<T>>>(outcomes: I) -> Self {
        Self(outcomes.into_iter().map(kept).collect())
    }
}

impl<T> Samples<T> {
    /// Takes one figure from each round.
    pub(crate) fn map(&self, figure: impl Fn(&T) -> f64) -> Samples {
        Samples(self.0.iter().map(|run| run.as_ref().map(&figure).map_err(Clone::clone)).collect())
    }

    pub(crate) fn rounds(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn failures(&self) -> usize {
        self.0.iter().filter(|run| run.is_err()).count()
    }
}

impl Samples {
    /// Divides round by round.
    pub(crate) fn over(&self, divisors: &Self) -> Self {
        Self(self.0.iter().zip(&divisors.0).map(|(a, b)| Ok(a.clone()? / b.clone()?)).collect())
    }

    /// Gives `None` if no round succeeded.
    pub(crate) fn spread(&self) -> Option<Spread> {
        Spread::of(self.0.iter().flatten().copied().collect())
    }
}

impl Spread {
    /// Gives `None` if there are no values.
    pub(crate) fn of(mut values: Vec<f64>) -> Option<Self> {
        values.sort_by(f64::total_cmp);
        let (&least, &most) = values.first().zip(values.last())?;
        let median = values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]);
        Some(Self { median, least, most })
    }
}
