//! The windows, loss recovery and a change of path.

use super::{Script, established, established_with, established_with_timestamps};

#[test]
fn starts_with_ten_segments_and_doubles() {
    established().run(
        "
        write 100000
        > . 1:10001 ack 1
        < . 1 ack 10001
        > . 10001:30001 ack 1
    ",
    );
}

#[test]
fn small_writes_leave_at_once_and_do_not_grow_the_window() {
    established().run(
        "
        write 8
        > . 1:9 ack 1
        write 8
        > . 9:17 ack 1
        < . 1 ack 17
        cwnd 10000
    ",
    );
}

#[test]
fn resends_only_the_holes_and_reduces_the_window_once() {
    established().run(
        "
        write 10000
        > . 1:10001 ack 1
        < . 1 ack 1 sack 1001:5001,6001:10001
        > . 1:1001 ack 1
        > . 5001:6001 ack 1
        cwnd 7000
        < . 1 ack 10001
    ",
    );
}

#[test]
fn a_peer_that_withholds_its_ack_gets_no_more_than_the_send_window() {
    let mut script = Script::new();
    script.config.send_window = 5000;
    established_with(script).run(
        "
        write 100000
        > . 1:5001 ack 1
        < . 1 ack 1 sack 1001:5001
        > . 1:1001 ack 1
        < . 1 ack 1 sack 1001:5001
    ",
    );
}

/// The second probe has just gone, and the next is 4 ms away.
fn backing_off() -> Script {
    established().run(
        "
        prompt
        write 100
        > . 1:101 ack 1
        +1
        > . 1:101 ack 1
        +2
        > . 1:101 ack 1
    ",
    )
}

#[test]
fn word_from_the_peer_cuts_a_backoff_short() {
    backing_off().run(
        "
        +2
        < . 1 ack 1
        > . 1:101 ack 1
        < . 1 ack 1
    ",
    );
}

#[test]
fn word_that_comes_just_after_a_probe_draws_one_more_and_no_stream_of_them() {
    backing_off().run(
        "
        +4
        > . 1:101 ack 1
        < . 1 ack 1
        +1
        > . 1:101 ack 1
        < . 1 ack 1
        +6
        +1
        > . 1:101 ack 1
    ",
    );
}

#[test]
fn a_probe_that_is_sacked_faster_than_any_round_trip_still_shows_the_loss() {
    Script::new().run(
        "
        < S 0 mss 1000 sackOK
        > S. 0 ack 1
        +4
        < . 1 ack 1
        write 5000
        > . 1:5001 ack 1
        +12
        > . 4001:5001 ack 1
        +1
        < . 1 ack 1 sack 4001:5001
        > . 1:4001 ack 1
    ",
    );
}

#[test]
fn a_lost_retransmission_is_found_without_a_timer() {
    established().run(
        "
        write 6000
        > . 1:6001 ack 1
        < . 1 ack 1 sack 1001:6001
        > . 1:1001 ack 1
        write 1000
        > . 6001:7001 ack 1
        < . 1 ack 1 sack 1001:7001
        > . 1:1001 ack 1
    ",
    );
}

#[test]
fn a_duplicate_report_undoes_a_needless_recovery() {
    established().run(
        "
        write 6000
        > . 1:6001 ack 1
        < . 1 ack 1 sack 1001:6001
        > . 1:1001 ack 1
        cwnd 7000
        < . 1 ack 6001
        < . 1 ack 6001 sack 1:1001
        cwnd 10000
    ",
    );
}

#[test]
fn sack_blocks_for_unsent_bytes_are_ignored() {
    established().run(
        "
        write 3000
        > . 1:3001 ack 1
        < . 1 ack 1 sack 1001:9001,2001:1001
    ",
    );
}

#[test]
fn probes_the_tail_before_it_times_out() {
    established_with_timestamps().run(
        "
        write 3000
        > . 1:3001 ack 1
        +30
        > . 2001:3001 ack 1 ect false
        > . 2001:3001 ack 1
        > . 2001:3001 ack 1
        > . 2001:3001 ack 1
        cwnd 10000
        suspect false
        +1
        > . 1:1001 ack 1
        cwnd 1000
        suspect true
    ",
    );
}

#[test]
fn an_old_echo_undoes_a_needless_timeout() {
    established_with_timestamps().run(
        "
        write 3000
        > . 1:3001 ack 1
        +31
        > . 2001:3001 ack 1
        > . 2001:3001 ack 1
        > . 2001:3001 ack 1
        > . 2001:3001 ack 1
        > . 1:1001 ack 1
        < . 1 ack 1001 ts 131/0
        cwnd 11000
    ",
    );
}

#[test]
fn one_needless_probe_teaches_it_to_wait_for_delayed_acks() {
    established().run(
        "
        write 10
        > . 1:11 ack 1
        +1
        > . 1:11 ack 1
        < . 1 ack 11 sack 1:11
        write 10
        > . 11:21 ack 1
        +44
        < . 1 ack 21
        write 10
        > . 21:31 ack 1
        +44
        < . 1 ack 31
        prompt
        write 10
        > . 31:41 ack 1
        +2
        > . 31:41 ack 1
    ",
    );
}

#[test]
fn three_duplicate_acks_stand_in_for_sack() {
    Script::new().run(
        "
        < S 0 mss 1000
        > S. 0 ack 1
        < . 1 ack 1
        write 6000
        > . 1:6001 ack 1
        < . 1 ack 1
        < . 1 ack 1
        < . 1 ack 1
        > . 1:1001 ack 1
        < . 1 ack 3001
        > . 3001:4001 ack 1
    ",
    );
}

#[test]
fn a_congestion_echo_reduces_the_window_once_and_is_answered() {
    established_with_timestamps().run(
        "
        write 4000
        > . 1:4001 ack 1 ect true
        < .E 1 ack 1001
        < .E 1 ack 4001
        cwnd 7000
        write 10
        > .W 4001:4011 ack 1
    ",
    );
}

#[test]
fn probes_a_shut_window_with_backoff() {
    established().run(
        "
        < . 1 ack 1 win 0
        write 10
        +1
        > . 0 ack 1
        +1
        +1
        > . 0 ack 1
        < . 1 ack 1 win 10
        > . 1:11 ack 1
    ",
    );
}

#[test]
fn a_window_too_small_to_cut_is_not_a_deadlock() {
    established().run(
        "
        grain 8
        < . 1 ack 1 win 3
        write 16
        +1
        > . 1:17 ack 1
    ",
    );
}

#[test]
fn a_new_dst_resends_the_flight_at_once_and_keeps_the_window() {
    established().run(
        "
        write 5000
        > . 1:5001 ack 1
        < . 1 ack 1001
        cwnd 11000
        reroute 576
        > . 1001:5001 ack 1
        cwnd 11000
    ",
    );
}

#[test]
fn a_new_dst_is_announced_even_when_idle() {
    established().run(
        "
        reroute 1500
        > . 1 ack 1
    ",
    );
}

#[test]
fn bytes_that_waited_behind_a_gap_do_not_stretch_the_round_trip() {
    let script = Script::new().run(
        "
        < S 0 mss 1000
        > S. 0 ack 1
        < . 1 ack 1
        write 3000
        > . 1:3001 ack 1
        +20
        > . 1:1001 ack 1
        < . 1 ack 3001
    ",
    );
    assert!(script.end.unwrap().tcp.info().srtt.is_zero());
}

#[test]
fn a_late_ack_stretches_the_round_trip_only_if_the_next_is_late_too() {
    let exchange = |script: Script, wait: u32, end: u32| {
        let mut script = script.run(&format!("write 1000\n> . {}:{end} ack 1", end - 1000));
        script.pause(wait);
        let script = script.run(&format!("< . 1 ack {end}"));
        let srtt = script.end.as_ref().unwrap().tcp.info().srtt;
        (script, srtt.as_millis())
    };
    let script = Script::new().run("< S 0 mss 1000\n> S. 0 ack 1\n+8\n< . 1 ack 1");
    let (script, after_an_outage) = exchange(script, 808, 1001);
    let (_, on_a_longer_path) = exchange(script, 808, 2001);
    assert_eq!((after_an_outage, on_a_longer_path), (8, 108));
}

#[test]
fn a_timestamp_lets_resent_bytes_be_timed() {
    let script = Script::new().run(
        "
        < S 0 mss 1012 ts 1/0
        > S. 0 ack 1
        +8
        < . 1 ack 1 ts 1/0
        write 3000
        > . 1:3001 ack 1
        +24
        > . 1:1001 ack 1
        +16
        < . 1 ack 1001 ts 1/32
        > . 1001:3001 ack 1
    ",
    );
    assert_eq!(script.end.unwrap().tcp.info().srtt.as_millis(), 9);
}
