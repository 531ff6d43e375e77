//! What the host asks of a connection: its path's metrics, and waiting for a full socket.

use neigh::{EcnPolicy, Metrics};

use super::{Script, established, established_with, established_with_timestamps};
use crate::common::ms;

fn with(change: impl FnOnce(&mut Metrics)) -> Script {
    let mut script = Script::new();
    change(&mut script.metrics);
    script
}

#[test]
fn ecn_is_asked_for_and_accepted_as_the_host_says() {
    for (policy, syn, syn_ack) in [
        (EcnPolicy::Off, "S", "S."),
        (EcnPolicy::Accept, "S", "S.E"),
        (EcnPolicy::Request, "SEW", "S.E"),
    ] {
        let script = || with(|it| it.ecn = Some(policy));
        script().run(&format!("connect\n> {syn} 0"));
        script().run(&format!("< SEW 0\n> {syn_ack} 0 ack 1"));
    }
}

#[test]
fn announces_no_more_than_the_routes_mss_and_window() {
    with(|it| (it.advertised_mss, it.receive_window) = (Some(900), Some(9000))).run(
        "
        connect
        > SEW 0 mss 900 win 9000
        < S. 0 ack 1 mss 1000
        > . 1 ack 1 win 9000
        write 2000
        > . 1:2001 ack 1 win 9000",
    );
}

#[test]
fn the_congestion_window_starts_and_stops_where_the_route_says() {
    established_with(with(|it| (it.initial_cwnd, it.max_cwnd) = (Some(3), Some(5)))).run(
        "
        write 100000
        > . 1:3001 ack 1
        < . 1 ack 3001
        > . 3001:8001 ack 1
        < . 1 ack 8001
        > . 8001:13001 ack 1",
    );
}

#[test]
fn the_routes_rto_min_delays_a_timeout() {
    with(|it| it.min_rto = Some(ms(200))).run(
        "
        < S 0 mss 1000
        > S. 0 ack 1
        < . 1 ack 1
        write 3000
        > . 1:3001 ack 1
        +199
        +1
        > . 1:1001 ack 1",
    );
}

#[test]
fn frames_keep_within_the_gso_limits_of_the_moment() {
    let mut script = established_with(with(|it| it.gso_max_size = Some(3100))).run(
        "
        write 4500
        > . 1:2001 ack 1
        > . 2001:4001 ack 1
        > . 4001:4501 ack 1",
    );
    (script.metrics.gso_max_size, script.metrics.gso_max_segments) = (None, Some(3));
    script.run(
        "
        metrics
        write 4000
        > . 4501:7501 ack 1
        > . 7501:8501 ack 1",
    );
}

#[test]
fn a_new_path_has_its_own_least_round_trip() {
    established().run(
        "
        min_rtt 0
        reroute 1500
        > . 1 ack 1
        write 3000
        > . 1:3001 ack 1
        +1
        > . 2001:3001 ack 1
        < . 1 ack 2001
        min_rtt 1",
    );
}

#[test]
fn data_that_the_socket_refuses_goes_later_as_new() {
    established_with_timestamps().run(
        "
        refuse
        write 3000
        +500
        > . 1:3001 ack 1 ect true
        resent 0
        cwnd 10000",
    );
}

#[test]
fn a_refused_retransmission_is_still_due() {
    established().run(
        "
        write 10000
        > . 1:10001 ack 1
        refuse
        < . 1 ack 1 sack 1001:10001
        resent 0
        > . 1:1001 ack 1
        resent 1",
    );
}

#[test]
fn refused_control_segments_are_still_due() {
    Script::new().run(
        "
        refuse
        connect
        +0
        > SEW 0
        refuse
        < S. 0 ack 1
        +0
        > . 1 ack 1
        refuse
        close
        +0
        > F. 1 ack 1
        refuse
        abort
        +0
        > R 2",
    );
}
