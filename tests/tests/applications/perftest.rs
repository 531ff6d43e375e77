//! perftest's eight tools, and the options that change how they use the verbs.

use uwarp_tests::*;

use crate::support::*;

/// Runs each line, whose one row must be for messages of `bytes`. With `-q`, perftest can hang
/// unless the count is a multiple of its CQ moderation, 100.
fn bandwidth(bytes: u64, lines: &[&str]) -> Result<()> {
    let net = Pair::new()?;
    for line in lines {
        let output = stock::perftest(&uwarp(), &net, &format!("{line} -s {bytes} -n 400"))?;
        let rows = perftest::bandwidths(&output)?;
        assert!(matches!(rows[..], [row] if row.bytes == bytes), "{line}:\n{output}");
    }
    Ok(())
}

/// Likewise, with few round trips: each takes a time slice when the spinning ends share a core.
fn latency(bytes: u64, lines: &[&str]) -> Result<()> {
    let net = Pair::new()?;
    for line in lines {
        let output = stock::perftest(&uwarp(), &net, &format!("{line} -s {bytes} -n 50"))?;
        let rows = perftest::latencies(&output)?;
        assert!(matches!(rows[..], [row] if row.bytes == bytes), "{line}:\n{output}");
    }
    Ok(())
}

#[test]
fn all_eight_tools_run() -> Result<()> {
    bandwidth(8, &["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"])?;
    latency(8, &["ib_send_lat", "ib_write_lat", "ib_read_lat", "ib_atomic_lat"])
}

#[test]
fn the_atomic_tools_also_compare_and_swap() -> Result<()> {
    bandwidth(8, &["ib_atomic_bw -A CMP_AND_SWAP"])?;
    latency(8, &["ib_atomic_lat -A CMP_AND_SWAP"])
}

#[test]
fn tools_sleep_on_completion_events() -> Result<()> {
    bandwidth(4096, &["ib_read_bw -e"])?;
    latency(8, &["ib_send_lat -e", "ib_read_lat -e", "ib_atomic_lat -e"])
}

/// A sleeping client would miss its credits, which come as Writes and raise no event.
#[test]
fn the_server_of_ib_send_bw_sleeps_on_completion_events() -> Result<()> {
    let line = "ib_send_bw -R -F -s 4096";
    let output = exchange(&format!("{line} -e"), &format!("{line} {SERVER}"))?;
    assert_eq!(perftest::bandwidths(&output)?[0].bytes, 4096);
    Ok(())
}

#[test]
fn tools_run_in_both_directions_at_once() -> Result<()> {
    bandwidth(16_384, &["ib_send_bw -b", "ib_write_bw -b", "ib_read_bw -b"])?;
    bandwidth(8, &["ib_atomic_bw -b"])
}

#[test]
fn tools_use_several_queue_pairs() -> Result<()> {
    bandwidth(4096, &["ib_send_bw -q 4", "ib_write_bw -q 4", "ib_read_bw -q 4"])
}

#[test]
fn tools_post_lists_of_requests() -> Result<()> {
    bandwidth(4096, &["ib_send_bw -l 16", "ib_write_bw -l 16", "ib_read_bw -l 16"])
}

#[test]
fn tools_send_512_bytes_inline() -> Result<()> {
    bandwidth(512, &["ib_send_bw -I 512", "ib_write_bw -I 512"])?;
    latency(512, &["ib_send_lat -I 512", "ib_write_lat -I 512"])
}

#[test]
fn the_send_tools_share_a_receive_queue() -> Result<()> {
    bandwidth(4096, &["ib_send_bw --use-srq"])?;
    latency(64, &["ib_send_lat --use-srq"])
}

/// Runs a line without the connection manager, and checks that uwarp carried its messages.
fn by_gid(uwarp: &Uwarp, tool: &str, bytes: u64, count: u64) -> Result<()> {
    let line = format!("{tool} -F -s {bytes} -n {count}");
    // An atomic request takes 76 bytes on the wire.
    let total = bytes.max(76) * count;
    let sent = if tool.contains("read") { [0, total] } else { [total, 0] };
    let output = meet(uwarp, [&line, &format!("{line} {SERVER}")], EXAMPLES_PORT, sent)?;
    let reported = match tool.contains("_bw") {
        true => perftest::bandwidths(&output)?[0].bytes,
        false => perftest::latencies(&output)?[0].bytes,
    };
    assert_eq!(reported, bytes, "{output}");
    Ok(())
}

#[test]
fn the_bandwidth_tools_connect_by_gid() -> Result<()> {
    for tool in ["ib_write_bw", "ib_read_bw", "ib_write_bw -q 4 -b"] {
        by_gid(&uwarp(), tool, 4096, 400)?;
    }
    // On an RNIC it uses credits, whose memory it forgets to free and which UD cannot carry.
    by_gid(&roce(), "ib_send_bw", 4096, 400)?;
    by_gid(&roce(), "ib_send_bw -c UD", 1024, 500)?;
    by_gid(&uwarp(), "ib_atomic_bw", 8, 10_000)
}

#[test]
fn the_latency_tools_connect_by_gid() -> Result<()> {
    for tool in ["ib_send_lat", "ib_write_lat", "ib_read_lat"] {
        by_gid(&uwarp(), tool, 16_384, 50)?;
    }
    by_gid(&uwarp(), "ib_send_lat -c UD", 1024, 200)?;
    by_gid(&uwarp(), "ib_atomic_lat -e", 8, 5000)
}
