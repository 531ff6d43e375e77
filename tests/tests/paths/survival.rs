//! Each row of the table of changes, in both families and on both sides.

use std::time::Duration;

use anyhow::ensure;
use uwarp_tests::changes::table::*;
use uwarp_tests::changes::{Programs, Row, Scene, Side, Trial};
use uwarp_tests::client::{Crowd, PORT};
use uwarp_tests::*;

/// Long enough for the retransmission timer to back off as far as it goes.
const OUTAGE: Duration = Duration::from_millis(200);
const A_MINUTE: Duration = Duration::from_mins(1);

fn survives(row: Row) -> Result<()> {
    let programs = Programs::of_this_test()?;
    row.cases().try_for_each(|(change, variant)| change.prove(&programs, variant, OUTAGE))
}

macro_rules! rows {
    ($($test:ident: $row:ident,)*) => {$(
        #[test]
        fn $test() -> Result<()> {
            survives($row)
        }
    )*};
}

rows! {
    traffic_follows_routes_rules_and_nexthops: ROUTES,
    traffic_moves_between_nics: NICS,
    traffic_follows_announced_macs: MACS,
    traffic_follows_redirects_and_mtus: ICMP,
    an_unannounced_mac_is_found: UNANNOUNCED,
    traffic_resumes_after_an_outage: OUTAGES,
    bridges_and_macvlans_serve_like_nics: STACKED,
    traffic_survives_changes_to_bridges_and_macvlans: RESTACKED,
    connections_follow_their_address: MOVES,
    a_change_is_found_among_100_000_routes: OVERFLOW,
    a_change_is_found_among_2_000_churning_neighbours: CHURN,
    probing_finds_the_size_that_a_black_hole_passes: BLACK_HOLE,
}

#[test]
#[ignore = "takes over a minute"]
fn soak_traffic_resumes_after_a_minute_of_outage() -> Result<()> {
    let programs = &Programs::of_this_test()?;
    std::thread::scope(|scope| {
        let proofs: Vec<_> = (OUTAGES.cases())
            .map(|(change, it)| scope.spawn(move || change.prove(programs, it, A_MINUTE)))
            .collect();
        proofs.into_iter().try_for_each(|proof| proof.join().expect("no panic"))
    })
}

#[test]
fn a_change_whose_notice_the_kernel_dropped_is_found() -> Result<()> {
    let programs = Programs::of_this_test()?;
    for (family, side) in [(Family::V4, Side::Active), (Family::V6, Side::Passive)] {
        let Trial { traffic, mut scene, .. } = Trial::start(&NOTHING, &programs, family, side)?;
        traffic.subject.signal(Signal::SIGSTOP)?;
        scene.play(&["subject routes 0 5000", CUT, REROUTE])?;
        let sockets = scene.net.client.proc_net("netlink")?;
        let mut drops = sockets.lines().skip(1).filter_map(|line| line.split_whitespace().nth(8));
        ensure!(drops.any(|count| count != "0"), "nothing overflowed:\n{sockets}");
        traffic.subject.signal(Signal::SIGCONT)?;
        traffic.flows()?;
    }
    Ok(())
}

#[test]
fn hundreds_of_connections_on_one_next_hop_all_move() -> Result<()> {
    let address = (Routed::SERVER.v4, PORT).into();
    let use_each_in_turn = || {
        let mut crowd = Crowd::new()?;
        crowd.connect(address, 300)?;
        loop {
            crowd.exercise()?;
            println!("lap");
        }
    };
    let roles =
        Roles::new(&[("server", &|| Crowd::new()?.serve(address)), ("client", &use_each_in_turn)]);
    let mut scene = Scene::new(Family::V4, Side::Active)?;
    let _server = roles.serve(&own_tcp(), &scene.net.server, "server")?;
    let client = roles.spawn(&own_tcp(), &scene.net.client, "client")?;
    client.wait_for_output("lap")?;
    scene.play(&[CUT, REROUTE])?;
    let laps = || client.stdout().matches("lap").count();
    let before = laps();
    client.wait_for("a whole lap on the new path", || Ok(laps() > before + 1))
}
