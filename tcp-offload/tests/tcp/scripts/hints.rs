//! ACK hints. `P` is PSH, which these scripts show once `hints` has enabled them.

use clock::Nanos;

use super::{Script, established};

/// Both ends have offered hints, and each has sent eight bytes.
fn agreed() -> Script {
    established().run(
        "
        hints
        < P. 1:9 ack 1
        flush
        > P. 1 ack 9
        write 8
        > P. 1:9 ack 9
        < P. 9 ack 9
        patient true
    ",
    )
}

#[test]
fn the_ack_of_unhurried_data_rides_on_a_late_answer_or_leaves_after_3_ms() {
    agreed().run(
        "
        < . 9:17 ack 9
        flush
        +2
        write 8
        > . 9:17 ack 17
        < . 17:25 ack 17
        +2
        +1
        > P. 17 ack 25
    ",
    );
}

#[test]
fn the_ack_of_a_reply_rides_on_the_next_request_or_leaves_after_20_ms() {
    agreed().run(
        "
        write 8
        > . 9:17 ack 9
        < . 9:17 ack 17
        +19
        write 8
        > . 17:25 ack 17
        < . 17:25 ack 25
        +19
        +1
        > P. 25 ack 25
    ",
    );
}

#[test]
fn a_request_that_acknowledges_a_reply_is_still_resent_after_6_ms() {
    agreed().run(
        "
        write 8
        > . 9:17 ack 9
        < . 9:17 ack 17
        write 8
        > . 17:25 ack 17
        +5
        +1
        > P. 17:25 ack 17
    ",
    );
}

#[test]
fn a_lost_reply_is_resent_once_the_peer_repeats_its_request_or_after_23_ms() {
    let replied = || agreed().run("< . 9:17 ack 9\nwrite 8\n> . 9:17 ack 17\n+6");
    replied().run("< P. 9:17 ack 9\n> P. 17 ack 17 sack 9:17\n+1\n> P. 9:17 ack 17");
    replied().run("+16\n+1\n> P. 9:17 ack 17\nfeedback none");
}

#[test]
fn any_segment_with_psh_ends_the_wait() {
    agreed().run(
        "
        < . 9:17 ack 9
        < P. 17:25 ack 9
        flush
        > P. 9 ack 25
        < . 25:33 ack 9
        < P. 33 ack 9
        flush
        > P. 9 ack 33
    ",
    );
}

#[test]
fn a_sender_asks_for_a_held_ack_when_it_comes_to_need_it() {
    agreed().run(
        "
        write 8
        > . 9:17 ack 9
        +2
        patient false
        > P. 17 ack 9
        +1
        > P. 9:17 ack 9
        feedback none
    ",
    );
}

#[test]
fn unhurried_data_that_was_lost_is_resent_after_6_ms_and_is_no_sign_of_a_stall() {
    agreed().run(
        "
        write 8
        > . 9:17 ack 9
        +5
        +1
        > P. 9:17 ack 9
        feedback none
    ",
    );
}

#[test]
fn a_held_ack_does_not_slow_the_next_loss_probe() {
    let mut script = agreed();
    for start in (9..80).step_by(8) {
        let end = start + 8;
        script = script.run(&format!("write 8\n> . {start}:{end} ack 9\n+3\n< P. 9 ack {end}"));
    }
    script.run("patient false\nwrite 8\n> P. 81:89 ack 9\n+1\n> P. 81:89 ack 9");
}

#[test]
fn a_large_flight_is_never_unhurried() {
    agreed().run("write 3000\n> P. 9:3009 ack 9\nwrite 8\n> P. 3009:3017 ack 9");
}

#[test]
fn a_peer_that_has_made_no_offer_gets_psh_and_prompt_acks() {
    established().run(
        "
        hints
        patient true
        write 8
        > P. 1:9 ack 1
        < . 1:9 ack 9
        flush
        > P. 9 ack 9
    ",
    );
}

#[test]
fn an_offer_is_answered_once_by_the_next_ack_and_only_if_hints_are_enabled() {
    established().run(
        "
        < P. 1 ack 1
        < . 1:9 ack 1
        flush
        > . 1 ack 9
        hints
        < P. 9:17 ack 1
        > P. 1 ack 17
        < P. 17:25 ack 1
        write 8
        > P. 1:9 ack 25
    ",
    );
}

#[test]
fn a_large_frame_has_psh_only_if_nothing_follows_it() {
    agreed().run(
        "
        patient false
        more true
        write 9000
        > . 9:9009 ack 9
        < P. 9 ack 9009
        write 2000
        > P. 9009:11009 ack 9
        more false
        write 9000
        > P. 11009:20009 ack 9
    ",
    );
}

#[test]
fn the_ack_of_a_large_message_may_ride_on_the_answer_but_is_never_held() {
    agreed().run(
        "
        < P. 9:20009 ack 9
        write 8
        > . 9:17 ack 20009
        < . 20009:29009 ack 17
        flush
        > P. 17 ack 29009
    ",
    );
}

#[test]
fn held_acks_leave_on_a_grid_that_all_connections_share() {
    let mut script = agreed();
    script.now += Nanos::micros(700);
    let script = script.run("< . 9:17 ack 9");
    let deadline = script.end.unwrap().tcp.poll_timeout().unwrap();
    assert_eq!(deadline.since(script.now), Nanos::micros(2300));
}
