//! Delivery, ACKs and the receive window.

use uwarp_tcp_offload::Budget;

use super::{Script, established, established_with, established_with_timestamps};

fn with_limits(window: u32, budget: usize) -> Script {
    let mut script = Script::new();
    script.config.receive_window = window;
    script.config.budget = Budget::new(budget);
    established_with(script)
}

#[test]
fn an_ack_waits_for_a_reply_a_flush_or_the_timer() {
    established().run(
        "
        < . 1:65 ack 1
        read 64
        write 64
        > . 1:65 ack 65
        < . 65:129 ack 65
        flush
        > . 65 ack 129
        flush
        < . 129:193 ack 65
        +1
        > . 65 ack 193
    ",
    );
}

#[test]
fn a_batch_of_bulk_data_gets_one_ack_at_once() {
    established().run(
        "
        << . 1:20001 ack 1
        < . 20001:40001 ack 1
        > . 1 ack 40001 win 60000
    ",
    );
}

#[test]
fn reports_the_newest_island_first_and_joins_them() {
    established().run(
        "
        < . 101:201 ack 1
        > . 1 ack 1 sack 101:201
        < . 301:401 ack 1
        > . 1 ack 1 sack 301:401,101:201
        < . 151:351 ack 1
        > . 1 ack 1 sack 151:201,101:401
        read 0
        < . 1:101 ack 1
        > . 1 ack 401
        read 400
    ",
    );
}

#[test]
fn reports_every_island_of_a_batch_oldest_first() {
    established().run(
        "
        << . 11:21 ack 1
        << . 31:41 ack 1
        << . 51:61 ack 1
        < . 71:81 ack 1
        > . 1 ack 1 sack 51:61,31:41,11:21
        > . 1 ack 1 sack 71:81,51:61,31:41
    ",
    );
}

#[test]
fn sack_blocks_never_ride_on_data() {
    established().run(
        "
        < . 1 ack 1 win 0
        write 1000
        < . 101:201 ack 1
        > . 1 ack 1 sack 101:201
        > . 1:1001 ack 1
    ",
    );
}

#[test]
fn reports_a_duplicate_once_and_reads_it_never() {
    established().run(
        "
        < . 1:101 ack 1
        < . 51:151 ack 1
        > . 1 ack 151 sack 51:101
        read 150
    ",
    );
}

#[test]
fn a_peer_without_sack_gets_an_ack_for_each_stray_segment() {
    Script::new().run(
        "
        < S 0
        > S. 0 ack 1
        << . 11:21 ack 1
        << . 21:31 ack 1
        < . 31:41 ack 1
        > . 1 ack 1
        > . 1 ack 1
        > . 1 ack 1
    ",
    );
}

#[test]
fn a_stall_closes_the_window_and_resuming_opens_it() {
    with_limits(3000, 1 << 20).run(
        "
        stall 0
        < . 1:2001 ack 1
        > . 1 ack 2001 win 1000
        < . 2001:4001 ack 1
        > . 1 ack 3001 win 0
        write 10
        > . 1:11 ack 3001 win 0
        < . 3001 ack 11
        +100
        resume
        > . 11 ack 3001 win 3000
        read 3000
    ",
    );
}

#[test]
fn what_the_budget_cannot_hold_is_not_acknowledged() {
    with_limits(60_000, 500).run(
        "
        < . 2001:3001 ack 1
        > . 1 ack 1
        stall 100
        < . 1:1001 ack 1
        > . 1 ack 101 win 0
        resume
        > . 1 ack 101 win 59900
        < . 101:20001 ack 1
        > . 1 ack 20001
    ",
    );
}

#[test]
fn data_with_an_impossible_number_is_not_read() {
    established().run(
        "
        < . 60002:60012 ack 1
        > . 1 ack 1
        < . 1:11 ack 2
        > . 1 ack 1
        < E 1:11
        read 0
    ",
    );
}

#[test]
fn an_old_timestamp_marks_an_old_segment() {
    established_with_timestamps().run(
        "
        < . 1:11 ack 1 ts 99/0
        > . 1 ack 1 echo 100
        read 0
        < . 1:11 ack 1 ts 101/0
        < . 11:21 ack 1 ts 102/0
        flush
        > . 1 ack 21 echo 101
    ",
    );
}

#[test]
fn echoes_a_congestion_mark_until_the_peer_reacts() {
    established_with_timestamps().run(
        "
        < . 1:11 ack 1 marked
        > .E 1 ack 11
        < . 11:21 ack 1
        flush
        > .E 1 ack 21
        < .W 21:31 ack 1
        flush
        > . 1 ack 31
    ",
    );
}

#[test]
fn bytes_behind_a_gap_are_kept_only_while_memory_is_lent() {
    established().run(
        "
        lend false
        < . 101:201 ack 1
        > . 1 ack 1
        lend true
        < . 201:301 ack 1
        > . 1 ack 1 sack 201:301
    ",
    );
}
