//! The closing states, resets and keepalives.

use uwarp_tcp_offload::Checksum;

use super::{Script, established, established_with_timestamps};
use crate::common::segment;

#[test]
fn closes_first_and_lingers_in_time_wait() {
    established().run(
        "
        write 10
        > . 1:11 ack 1
        close
        > F. 11 ack 1
        state FIN-WAIT-1
        < . 1 ack 12
        state FIN-WAIT-2
        < F. 1:6 ack 12
        > . 12 ack 7
        read 5
        state TIME-WAIT
        +30000
        < F. 6 ack 12
        > . 12 ack 7
        +59999
        state TIME-WAIT
        +1
        state CLOSED
        error none
    ",
    );
}

#[test]
fn closes_second_and_may_send_until_then() {
    established().run(
        "
        < F. 1 ack 1
        > . 1 ack 2
        state CLOSE-WAIT
        finished true
        write 10
        > . 1:11 ack 2
        close
        > F. 11 ack 2
        < . 2 ack 11
        state LAST-ACK
        +100
        > F. 11 ack 2
        < . 2 ack 12
        state CLOSED
        error none
    ",
    );
}

#[test]
fn a_fin_is_slow_to_be_repeated_only_to_a_peer_that_has_closed_and_may_exit() {
    established().run(
        "
        close
        > F. 1 ack 1
        +1
        > F. 1 ack 1
    ",
    );
    established().run(
        "
        < F. 1 ack 1
        > . 1 ack 2
        close
        > F. 1 ack 2
        +99
        +1
        > F. 1 ack 2
        +2
        > F. 1 ack 2
    ",
    );
}

#[test]
fn fins_may_cross() {
    established().run(
        "
        close
        > F. 1 ack 1
        < F. 1 ack 1
        > . 2 ack 2
        state CLOSING
        < . 2 ack 2
        state TIME-WAIT
    ",
    );
}

#[test]
fn the_fin_waits_for_data_but_needs_no_window() {
    established().run(
        "
        < . 1 ack 1 win 0
        write 10
        close
        state ESTABLISHED
        < . 1 ack 1 win 10
        > . 1:11 ack 1
        > F. 11 ack 1
    ",
    );
}

#[test]
fn a_fin_beyond_a_gap_counts_once_the_gap_is_filled() {
    established().run(
        "
        < F. 101:201 ack 1
        > . 1 ack 1 sack 101:201
        state ESTABLISHED
        < . 1:101 ack 1
        > . 1 ack 202
        state CLOSE-WAIT
        < . 202:302 ack 1
        > . 1 ack 202
        read 200
    ",
    );
}

#[test]
fn a_stalled_reader_sees_the_fin_last() {
    established().run(
        "
        stall 4
        < F. 1:11 ack 1
        > . 1 ack 12
        state CLOSE-WAIT
        finished false
        resume
        read 10
        finished true
    ",
    );
}

#[test]
fn acknowledged_bytes_outlive_a_reset() {
    established().run(
        "
        stall 0
        < . 1:11 ack 1
        < R 11
        error Reset
        resume
        read 10
    ",
    );
}

#[test]
fn abort_sends_one_reset() {
    established().run(
        "
        write 10
        > . 1:11 ack 1
        abort
        > R 11
        state CLOSED
        +5000
    ",
    );
}

#[test]
fn only_an_exact_reset_resets_and_challenges_are_limited() {
    established().run(
        "
        < R 70000
        < R 2
        > . 1 ack 1
        < R 3
        +10
        < S 9
        > . 1 ack 1
        state ESTABLISHED
        < R 1
        error Reset
    ",
    );
}

#[test]
fn probes_an_idle_peer_and_doubts_the_path_if_it_is_silent() {
    established().run(
        "
        +2999
        +1
        > . 0 ack 1
        < . 1 ack 1
        +3000
        > . 0 ack 1
        suspect false
        +500
        > . 0 ack 1
        suspect true
    ",
    );
}

#[test]
fn probes_within_a_second_while_an_answer_is_expected() {
    let mut script = established();
    script.end.as_mut().expect("a connection").tcp.expect_answer(true);
    script.run(
        "
        +499
        +1
        > . 0 ack 1
        < R 1
        error Reset
    ",
    );
}

#[test]
fn answers_a_keepalive() {
    established().run(
        "
        < . 0 ack 1
        > . 1 ack 1
    ",
    );
}

#[test]
fn time_wait_gives_way_only_to_a_syn_that_is_provably_new() {
    let accepts = |script: &Script, line| {
        let frame = script.frame(line);
        script.end.as_ref().unwrap().tcp.accepts_new_syn(&segment(&frame, Checksum::Verify))
    };
    let script = established_with_timestamps();
    assert!(!accepts(&script, "S 900 ts 900/0"));
    let script = script.run(
        "
        close
        > F. 1 ack 1
        < F. 1 ack 2 ts 200/0
        > . 2 ack 2
    ",
    );
    for new in ["S 0 ts 201/0", "S 900 ts 200/0", "S 900"] {
        assert!(accepts(&script, new), "{new}");
    }
    for old in ["S 900 ts 199/0", "S 0 ts 200/0", "S 0", "S. 900 ack 1 ts 201/0"] {
        assert!(!accepts(&script, old), "{old}");
    }
}
