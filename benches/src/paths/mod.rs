//! How long each kind of path change stalls a connection, and how fast headers are rewritten.

mod rewrite;

use std::time::Duration;

use anyhow::{Context, Result};
use lab::Family;
pub(crate) use rewrite::idle;
use uwarp_tests::changes::table::{NOTHING, ROWS};
use uwarp_tests::changes::{Change, Programs, Side, Trial};
use uwarp_tests::uwarp;

use crate::probes;
use crate::report::{Goal, Row, Table, Unit};

const MILLISECONDS: Unit = Unit::LessIsBetter("ms");
const OUTAGE: Duration = Duration::from_millis(250);
/// How long we wait for traffic to resume.
const PATIENCE: Duration = Duration::from_secs(2);
const VARIANTS: [(Family, Side); 2] = [(Family::V4, Side::Active), (Family::V6, Side::Passive)];

pub(crate) fn measure() -> Result<Vec<Table>> {
    let line = probes::line("traffic")?;
    let mut rows = vec![compare(&NOTHING, &line)];
    for row in ROWS {
        rows.extend(row.changes.iter().map(|change| match row.target {
            Some(target) => compare(change, &line).must(Goal::AtMost(milliseconds(target))),
            None => compare(change, &line),
        }));
    }
    let method = format!(
        "Two programs trade checked 16 kB messages across a router, and sleep while they wait. The \
         old path is cut, and the change follows at once from an `ip` that is already running. \
         The stall is the longest gap between two messages received, so it includes the time that \
         the kernel takes over the change. After an outage, which lasts {OUTAGE:?}, it is the time \
         from the start of the repair to the next message. Each figure is the worse of \
         two runs: IPv4 with the change on the active side, and IPv6 with it on the passive side. \
         Kernel TCP is given {PATIENCE:?}, and is marked where it had not resumed by then. Bonds \
         are tested, but not timed."
    );
    Ok(vec![Table { title: "Stalls when a path changes", method, rows }, rewrite::measure()])
}

fn compare(change: &Change, line: &str) -> Row {
    let programs = |uwarp| Programs { line: line.to_owned(), uwarp };
    let ours = longest_stall(change, &programs(Some(uwarp())));
    let kernels = longest_stall(change, &programs(None));
    let peer = if matches!(kernels, Ok(None)) { "kernel TCP, cut short" } else { "kernel TCP" };
    let ours = ours.and_then(|stall| stall.context("the traffic did not resume"));
    let kernels = kernels.map(|stall| stall.unwrap_or(PATIENCE));
    let [ours, kernels] = [ours, kernels].map(|it| [it.map(milliseconds)].into_iter().collect());
    Row::new(change.name, MILLISECONDS, ours).beside(peer, kernels)
}

/// `None` if a run outlasts our patience.
fn longest_stall(change: &Change, programs: &Programs) -> Result<Option<Duration>> {
    let mut longest = Duration::ZERO;
    for (family, side) in change.variants().filter(|variant| VARIANTS.contains(variant)) {
        let mut trial = Trial::start(change, programs, family, side)?;
        let Some(stall) = trial.stall(OUTAGE, PATIENCE)? else { return Ok(None) };
        longest = longest.max(stall);
    }
    Ok(Some(longest))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
