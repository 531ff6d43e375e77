//! rdma-core's ping-pong examples, which connect by GID and queue pair number.

use uwarp_tests::*;

use crate::support::*;

const ROUNDS: u64 = 200;

/// Runs each line with messages of `size` bytes, whose contents the server checks.
fn play(size: u64, lines: &[&str]) -> Result<()> {
    for line in lines {
        let line = format!("{line} -c -s {size} -n {ROUNDS}");
        let ends = [line.as_str(), &format!("{line} {SERVER}")];
        let output = meet(&uwarp(), ends, EXAMPLES_PORT, [size * ROUNDS; 2])?;
        assert!(output.contains(&format!("{ROUNDS} iters in")), "{line}: {output}");
    }
    Ok(())
}

#[test]
fn reliable_queue_pairs_poll_and_sleep() -> Result<()> {
    play(8192, &["ibv_rc_pingpong -g 0", "ibv_rc_pingpong -g 0 -e", "ibv_rc_pingpong -g 0 -N"])
}

#[test]
fn ipv6_and_link_local_gids_connect() -> Result<()> {
    play(8192, &["ibv_rc_pingpong -g 1", "ibv_rc_pingpong -g 2"])
}

#[test]
fn memory_pages_on_demand() -> Result<()> {
    play(8192, &["ibv_rc_pingpong -g 0 --odp", "ibv_rc_pingpong -g 0 --odp --iodp"])
}

#[test]
fn datagram_queue_pairs_poll_and_sleep() -> Result<()> {
    play(1024, &["ibv_ud_pingpong -g 0", "ibv_ud_pingpong -g 0 -e", "ibv_ud_pingpong -g 1"])
}

#[test]
fn queue_pairs_share_a_receive_queue() -> Result<()> {
    play(8192, &["ibv_srq_pingpong -g 0", "ibv_srq_pingpong -g 0 -e"])
}
