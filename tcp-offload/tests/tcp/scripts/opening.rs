//! SYN-SENT and SYN-RECEIVED.

use super::Script;

#[test]
fn connects_with_every_option() {
    Script::new().run(
        "
        connect
        > SEW 0 win 60000 mss 1460 wscale 0 sackOK true echo 0
        < S.E 0 ack 1 mss 1460 wscale 7 sackOK ts 55/0 win 100
        > . 1 ack 1 echo 55
        write 3000
        > . 1:101 ack 1 ect true
        < . 1 ack 101 win 100 ts 55/0
        > . 101:3001 ack 1
    ",
    );
}

#[test]
fn answers_with_only_the_options_that_were_offered() {
    Script::new().run(
        "
        < S 0
        > S. 0 ack 1 mss 1460 wscale no sackOK false echo no
        < . 1:11 ack 1
        read 10
        write 20000
        > . 1:5361 ack 11 ect false
    ",
    );
}

#[test]
fn a_reset_refuses_only_if_it_acknowledges_the_syn() {
    Script::new().run(
        "
        connect
        > SEW 0
        < R 0
        < R. 0 ack 2
        state SYN-SENT
        < R. 0 ack 1
        state CLOSED
        error Refused
    ",
    );
}

#[test]
fn resets_an_old_connection_and_tries_again_at_once() {
    Script::new().run(
        "
        connect
        > SEW 0
        < . 500 ack 777
        > R 777
        > SEW 0
        state SYN-SENT
    ",
    );
}

#[test]
fn repeats_the_syn_and_drops_ecn_then_gives_up() {
    Script::new().run(
        "
        connect
        > SEW 0
        +100
        > SEW 0
        suspect true
        +200
        > SEW 0
        +9699
        > S 0
        > S 0
        > S 0
        > S 0
        > S 0
        > S 0
        > S 0
        > S 0
        > S 0
        > S 0
        state SYN-SENT
        +1
        error TimedOut
    ",
    );
}

#[test]
fn a_new_dst_resends_the_syn_with_the_new_mss() {
    Script::new().run(
        "
        connect
        > SEW 0 mss 1460
        reroute 9000
        > SEW 0 mss 8960
    ",
    );
}

#[test]
fn both_ends_may_open_at_once() {
    Script::new().run(
        "
        connect
        > SEW 0
        < S 0 mss 1000
        > S. 0 ack 1
        state SYN-RECEIVED
        < S. 0 ack 1 mss 1000
        > . 1 ack 1
        state ESTABLISHED
    ",
    );
}

#[test]
fn repeats_the_syn_ack_for_a_repeated_syn_and_on_the_timer() {
    Script::new().run(
        "
        < S 0 ts 5/0
        > S. 0 ack 1 echo 5
        < S 0 ts 9/0
        > S. 0 ack 1 echo 9
        +100
        > S. 0 ack 1
    ",
    );
}

#[test]
fn a_wrong_ack_does_not_complete_the_handshake() {
    Script::new().run(
        "
        < S 0
        > S. 0 ack 1
        < . 1:11 ack 2
        > R 2
        read 0
        state SYN-RECEIVED
        < R 1
        state CLOSED
    ",
    );
}

#[test]
fn closing_in_syn_sent_sends_nothing() {
    Script::new().run(
        "
        connect
        > SEW 0
        close
        state CLOSED
        +1000
    ",
    );
}

#[test]
fn closing_in_syn_received_waits_for_the_handshake() {
    Script::new().run(
        "
        < S 0
        > S. 0 ack 1
        close
        < . 1 ack 1
        > F. 1 ack 1
        state FIN-WAIT-1
    ",
    );
}
