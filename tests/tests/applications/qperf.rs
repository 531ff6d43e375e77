//! qperf's tests of reliable connections.

use uwarp_tests::*;

use crate::support::*;

const CONTROL_PORT: u16 = 19765;

/// Runs each test for a moment, and expects it to report a `figure` above zero.
fn measure(figure: &str, tests: &[&str]) -> Result<()> {
    let net = Pair::new()?;
    let server = serve_on_tcp(&uwarp(), &net.server, "qperf", CONTROL_PORT)?;
    for test in tests {
        let line = format!("qperf {SERVER} -cm1 --time 1 --timeout 60 {test}");
        let output = uwarp().spawn(&net.client, &line)?.succeed();
        let output = anyhow::Context::with_context(output, || server.to_string())?;
        let words: Vec<_> = output.split_whitespace().collect();
        let is_result = |words: &[&str]| {
            words[..2] == [figure, "="] && words[2].parse::<f64>().is_ok_and(|value| value > 0.0)
        };
        assert!(words.windows(3).any(is_result), "{line}:\n{output}");
    }
    Ok(())
}

#[test]
fn bandwidth_tests_run() -> Result<()> {
    measure("bw", &["rc_bw", "rc_bi_bw", "rc_rdma_read_bw", "rc_rdma_write_bw"])
}

#[test]
fn latency_tests_run() -> Result<()> {
    let tests = ["rc_lat", "rc_rdma_read_lat", "rc_rdma_write_lat", "rc_rdma_write_poll_lat"];
    measure("latency", &tests)
}

#[test]
fn atomic_tests_run_and_verify_their_results() -> Result<()> {
    let tests =
        ["rc_compare_swap_mr", "rc_fetch_add_mr", "ver_rc_compare_swap", "ver_rc_fetch_add"];
    measure("msg_rate", &tests)
}
