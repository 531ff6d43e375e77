//! Stock perftest, under uwarp.

use anyhow::{Context, Result, ensure};
use lab::perftest::{bandwidths, latencies};

use super::{Course, MIB, Running, Throughput};

/// Connects through the connection manager, and allows a scaling CPU clock.
pub(crate) const FLAGS: &str = "-R -F";

/// In microseconds: half a round trip, or a whole one for a Read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Latency {
    pub(crate) median: f64,
    pub(crate) p99: f64,
}

pub(crate) fn latency(output: &str) -> Result<Latency> {
    let row = latencies(output)?[0];
    Ok(Latency { median: timed(row.median_us, output)?, p99: row.p99_us })
}

pub(crate) fn throughput(output: &str) -> Result<Throughput> {
    let row = bandwidths(output)?[0];
    let messages_a_second = timed(row.million_messages, output)? * 1e6;
    Ok(Throughput { bytes_a_second: row.average * MIB as f64, messages_a_second })
}

/// When perftest fails to calibrate its clock, it prints zero or infinity and still succeeds.
fn timed(figure: f64, output: &str) -> Result<f64> {
    ensure!(figure.is_normal(), "perftest measured nothing:\n{output}");
    Ok(figure)
}

impl Course<'_> {
    pub(crate) fn start_perftest(&self, line: &str) -> Result<Running> {
        let server = self.serve(&format!("{line} {FLAGS}"))?;
        Ok(Running { client: self.spawn(&format!("{line} {FLAGS} {}", self.address))?, server })
    }

    /// Runs one of the `ib_*_lat` tools.
    pub(crate) fn latency(&self, line: &str) -> Result<Latency> {
        latency(&self.start_perftest(line)?.output()?)
    }

    /// Runs one of the `ib_*_bw` tools.
    pub(crate) fn throughput(&self, line: &str) -> Result<Throughput> {
        throughput(&self.start_perftest(line)?.output()?)
    }
}

/// Repeats a run in which perftest could not calibrate its clock, as happens under emulation.
pub(crate) fn calibrated(run: impl Fn() -> Result<String>) -> Result<String> {
    const TRIES: usize = 4;
    let is_uncalibrated = |output: &String| output.contains("Correlation coefficient");
    let mut runs = std::iter::repeat_with(run).take(TRIES);
    runs.find(|run| !run.as_ref().is_ok_and(is_uncalibrated)).context("perftest has no clock")?
}
