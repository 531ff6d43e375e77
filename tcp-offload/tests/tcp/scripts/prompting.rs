//! Prompting a peer that holds its ACK.

use super::{Script, established};

/// Has eight bytes in flight, behind eight that are acknowledged.
fn waiting() -> Script {
    established().run(
        "
        write 8
        > . 1:9 ack 1
        < . 1 ack 9
        write 8
        > . 9:17 ack 1
    ",
    )
}

#[test]
fn a_prompt_repeats_one_acknowledged_byte_once_and_leaves_the_window_alone() {
    waiting().run(
        "
        ask
        > . 8:9 ack 1
        ask
        < . 1 ack 17 sack 8:9
        cwnd 10000
        +100
        ask
    ",
    );
}

#[test]
fn a_segment_that_was_lost_is_resent_soon_after_the_prompt() {
    waiting().run(
        "
        ask
        > . 8:9 ack 1
        < . 1 ack 9 sack 8:9
        +1
        > . 9:17 ack 1
    ",
    );
}

#[test]
fn there_is_no_prompt_for_a_flight_that_the_peer_must_acknowledge() {
    waiting().run(
        "
        write 3000
        > . 17:3017 ack 1
        ask
    ",
    );
}
