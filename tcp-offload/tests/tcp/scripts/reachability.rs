//! What the connection tells whoever chooses its path.

use super::{Script, established, established_with_timestamps};

/// Is idle, with eight bytes acknowledged.
fn idle() -> Script {
    established_with_timestamps().run(
        "
        write 8
        > . 1:9 ack 1
        < . 1 ack 9 ts 100/0",
    )
}

#[test]
fn the_second_loss_probe_is_a_stall_and_progress_ends_it() {
    idle().run(
        "
        write 8
        > . 9:17 ack 1
        +1
        > . 9:17 ack 1
        feedback none
        +2
        > . 9:17 ack 1
        feedback Stalled
        feedback none
        < . 1 ack 9 ts 103/0
        feedback none
        < . 1 ack 17 ts 103/3
        feedback Confirmed",
    );
}

#[test]
fn a_peer_that_repeats_itself_twice_or_after_a_pause_is_not_getting_our_acks() {
    established().run(
        "
        < . 1:9 ack 1
        flush
        > . 1 ack 9
        < . 1:9 ack 1
        > . 1 ack 9 sack 1:9
        feedback none
        < . 1:9 ack 1
        > . 1 ack 9 sack 1:9
        feedback Stalled
        << . 9:17 ack 1
        flush
        > . 1 ack 17
        feedback Confirmed
        +200
        < . 9:17 ack 1
        > . 1 ack 17 sack 9:17
        feedback Stalled",
    );
}

#[test]
fn an_unanswered_syn_is_a_stall() {
    Script::new().run(
        "
        connect
        > SEW 0
        +100
        > SEW 0
        feedback Stalled
        < S. 0 ack 1
        > . 1 ack 1
        feedback Confirmed",
    );
}

#[test]
fn an_idle_trial_probes_and_counts_only_an_answer_to_what_it_sent() {
    idle().run(
        "
        try
        > . 9 ack 1
        +1
        > . 9 ack 1
        > . 8:9 ack 1
        < . 1 ack 9 ts 101/0
        feedback none
        +10
        > . 9 ack 1
        > . 8:9 ack 1
        feedback Stalled
        < . 1 ack 9 ts 111/11
        feedback Confirmed
        +1000",
    );
}

#[test]
fn a_reset_on_a_tentative_path_is_believed_only_if_the_usual_path_draws_one_too() {
    idle().run(
        "
        guess
        > . 9 ack 1
        < R 1
        try
        > . 9 ack 1
        < R 1
        state ESTABLISHED
        +21
        > . 9 ack 1
        > . 8:9 ack 1
        > . 9 ack 1
        > . 8:9 ack 1
        < R 1
        error Reset",
    );
}

#[test]
fn a_refusal_on_a_tentative_path_is_not_believed() {
    Script::new().run(
        "
        connect
        > SEW 0
        guess
        > SEW 0
        < R. 0 ack 1
        error none",
    );
}

#[test]
fn a_trial_does_not_start_the_backoff_anew() {
    idle().run(
        "
        write 8
        > . 9:17 ack 1
        +3
        > . 9:17 ack 1
        > . 9:17 ack 1
        try
        > . 9:17 ack 1
        +3
        +1
        > . 9:17 ack 1",
    );
}

#[test]
fn a_probe_that_does_not_echo_our_last_answer_is_a_stall() {
    idle().run(
        "
        +500
        < . 0 ack 9 ts 600/0
        > . 9 ack 1
        +500
        < . 0 ack 9 ts 1100/500
        > . 9 ack 1
        feedback none
        +500
        < . 0 ack 9 ts 1600/500
        > . 9 ack 1
        feedback Stalled
        < . 1 ack 9 ts 1600/500
        feedback none
        < . 1 ack 9 ts 1600/1500
        feedback Confirmed",
    );
}

#[test]
fn the_peers_keepalives_stand_in_for_ours_until_they_stop() {
    idle().run(
        "
        +2900
        < . 0 ack 9 ts 3000/0
        > . 9 ack 1
        +2900
        < . 0 ack 9 ts 5900/2900
        > . 9 ack 1 echo 5900
        +2999
        +1
        > . 8 ack 1",
    );
}

#[test]
fn a_keepalive_that_has_missed_our_last_answer_does_not_put_ours_off() {
    idle().run(
        "
        +1000
        < . 0 ack 9 ts 1100/0
        > . 9 ack 1
        +500
        < . 0 ack 9 ts 1600/0
        > . 9 ack 1
        +2499
        +1
        > . 8 ack 1",
    );
}

#[test]
fn a_keepalive_without_timestamps_does_not_put_ours_off() {
    established().run(
        "
        +2000
        < . 0 ack 1
        > . 1 ack 1
        +1000
        > . 0 ack 1",
    );
}

#[test]
fn a_repeat_that_shuts_the_window_is_no_answer() {
    let mut script = idle().run(
        "
        < . 1:9 ack 9 ts 100/0
        write 8
        > . 9:17 ack 9
        < . 1:9 ack 9 win 0 ts 100/0
        > . 9 ack 9 sack 1:9",
    );
    script.pause(10);
    script.run(
        "
        < . 1:9 ack 9 win 0 ts 110/0
        > . 9 ack 9 sack 1:9
        > . 8 ack 9
        feedback Stalled",
    );
}

#[test]
fn refusals_that_keep_coming_on_tentative_paths_are_believed_after_a_second() {
    let mut script = Script::new().run(
        "
        connect
        > SEW 0
        guess
        > SEW 0
        < R. 0 ack 1",
    );
    script.pause(999);
    let mut script = script.run(
        "
        guess
        > SEW 0
        < R. 0 ack 1
        error none",
    );
    script.pause(1);
    script.run(
        "
        < R. 0 ack 1
        error Refused",
    );
}
