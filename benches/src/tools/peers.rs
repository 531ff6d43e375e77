//! UCX over TCP, and iperf3.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Course, MIB, Running, Throughput};

/// With its default segment sizes UCX's put is 30 times slower, which would flatter us.
const UCX: &str = "env UCX_TLS=tcp UCX_NET_DEVICES=eth0 \
    UCX_TCP_TX_SEG_SIZE=256k UCX_TCP_RX_SEG_SIZE=256k ucx_perftest";
const UCX_PORT: u16 = 13337;
const IPERF3_PORT: u16 = 5201;

impl Course<'_> {
    /// The latency in microseconds at the rank that `-R` gives, or else the median.
    pub(crate) fn ucx_latency(&self, test: &str) -> Result<f64> {
        self.ucx(test).map(|[_, percentile, ..]| percentile)
    }

    pub(crate) fn ucx_throughput(&self, test: &str) -> Result<Throughput> {
        let [.., mebibytes, _, messages_a_second] = self.ucx(test)?;
        Ok(Throughput { bytes_a_second: mebibytes * MIB as f64, messages_a_second })
    }

    fn ucx(&self, test: &str) -> Result<[f64; 8]> {
        let client = format!("{UCX} {} -f -v -w 200 -t {test}", self.address);
        let output = self.start_tcp(UCX_PORT, UCX, &client)?.output()?;
        let numbers = |line: &str| {
            let numbers = line.split(',').map(|word| word.trim().parse().ok());
            numbers.collect::<Option<Vec<f64>>>()?.try_into().ok()
        };
        output.lines().find_map(numbers).with_context(|| format!("UCX gave no result:\n{output}"))
    }

    /// Starts one CUBIC flow of the kernel's.
    pub(crate) fn start_iperf3(&self, options: &str) -> Result<Running> {
        let client = format!("iperf3 --json -C cubic -c {} {options}", self.address);
        self.start_tcp(IPERF3_PORT, "iperf3 --server --one-off", &client)
    }

    /// The receiver's goodput. Its messages are iperf3's writes.
    pub(crate) fn iperf3(&self, options: &str) -> Result<Throughput> {
        let output = self.start_iperf3(options)?.output()?;
        let report: Value = serde_json::from_str(&output)?;
        let number = |pointer| {
            let number = report.pointer(pointer).and_then(Value::as_f64);
            number.with_context(|| format!("iperf3 gave no result:\n{output}"))
        };
        let bytes_a_second = number("/end/sum_received/bits_per_second")? / 8.0;
        let messages_a_second = bytes_a_second / number("/start/test_start/blksize")?;
        Ok(Throughput { bytes_a_second, messages_a_second })
    }
}
