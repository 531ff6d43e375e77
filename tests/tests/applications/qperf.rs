//! qperf's tests of reliable connections.

use uwarp_tests::*;

use crate::support::*;

const CONTROL_PORT: u16 = 19765;

/// Far fewer than the slowest test passes in its second on a busy machine.
const LEAST_MESSAGES: f64 = 20.0;

/// Runs each test for a second. It must report its `figure`, count no errors and deliver messages,
/// and the link must have carried them.
fn measure(figure: &str, tests: &[&str]) -> Result<()> {
    let net = Pair::new()?;
    let server = serve_on_tcp(&uwarp(), &net.server, "qperf", CONTROL_PORT)?;
    let carried = || net.client.traffic(Pair::CLIENT.name).map(|it| it.sent + it.received);
    for test in tests {
        let line = format!("qperf {SERVER} -cm1 --time 1 --timeout 60 -vvs --unify_units {test}");
        let before = carried()?;
        let output = uwarp().spawn(&net.client, &line)?.succeed();
        let output = anyhow::Context::with_context(output, || server.to_string())?;
        let sum = |suffix: &str| -> f64 {
            let rows = output.lines().filter_map(|row| row.split_once('='));
            let values = rows.filter(|(name, _)| name.trim().ends_with(suffix));
            values.map(|(_, value)| number(value)).sum()
        };
        let (messages, bytes) = (sum("recv_msgs"), sum("recv_bytes"));
        assert!(sum(figure) > 0.0 && sum("_errors") == 0.0, "{line}:\n{output}");
        assert!(messages >= LEAST_MESSAGES, "{line}:\n{output}");
        // Each message has at least a DDP header. qperf rounds to three digits.
        let least = 0.99 * (bytes + 14.0 * messages);
        assert!((carried()? - before) as f64 >= least, "the link carried too little of\n{output}");
    }
    Ok(())
}

/// Reads a value such as ` 7,326 bytes`.
fn number(value: &str) -> f64 {
    let digits = value.split_whitespace().next().unwrap_or_default().replace(',', "");
    digits.parse().unwrap_or_else(|_| panic!("{value:?} is no number"))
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
