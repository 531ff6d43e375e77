//! Reading the tables that perftest prints.

use anyhow::{Result, ensure};

/// A row from one of the `ib_*_bw` tools.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bandwidth {
    /// The size of each message.
    pub bytes: u64,
    /// The average, in MiB/s, or in Gbit/s under `--report_gbits`.
    pub average: f64,
    /// Millions of messages a second.
    pub million_messages: f64,
}

/// A row from one of the `ib_*_lat` tools, when it runs for a count and not a duration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Latency {
    /// The size of each message.
    pub bytes: u64,
    /// The median, in microseconds.
    pub median_us: f64,
    /// The 99th percentile, in microseconds.
    pub p99_us: f64,
}

/// The rows of a bandwidth table; there is at least one.
pub fn bandwidths(output: &str) -> Result<Vec<Bandwidth>> {
    rows(output, |[bytes, _count, _peak, average, million_messages]| Bandwidth {
        bytes: bytes as u64,
        average,
        million_messages,
    })
}

/// The rows of a latency table; there is at least one.
pub fn latencies(output: &str) -> Result<Vec<Latency>> {
    rows(output, |[bytes, _count, _min, _max, median_us, _mean, _deviation, p99_us, _p999]| {
        Latency { bytes: bytes as u64, median_us, p99_us }
    })
}

/// The mean in microseconds, which is all that an `ib_*_lat` tool gives under `--duration`.
pub fn mean_latency_us(output: &str) -> Result<f64> {
    Ok(rows(output, |[_bytes, _count, mean_us, _per_second]| mean_us)?[0])
}

fn rows<const N: usize, T>(output: &str, row: impl Fn([f64; N]) -> T) -> Result<Vec<T>> {
    let numbers = |line: &str| {
        let numbers: Option<Vec<f64>> = line.split_whitespace().map(|w| w.parse().ok()).collect();
        numbers?.try_into().ok()
    };
    let rows: Vec<T> = output.lines().filter_map(numbers).map(row).collect();
    ensure!(!rows.is_empty(), "perftest printed no results:\n{output}");
    Ok(rows)
}
