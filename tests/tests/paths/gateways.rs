//! Gateways that die while no route changes, and things that only look like that.

use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use neigh::Explanation::{self, *};
use rdma_sys::rdma_cm_event_type::RDMA_CM_EVENT_UNREACHABLE;
use uwarp_tests::changes::gateways::*;
use uwarp_tests::changes::table::{CUT, NOTHING};
use uwarp_tests::changes::{Change, Programs, Row, Scene, Side, Trial};
use uwarp_tests::*;

/// Long enough for every gateway to have had a trial.
const A_ROUND_OF_TRIALS: Duration = Duration::from_millis(700);
const OPPOSITES: [(Family, Side); 2] = [(Family::V4, Side::Active), (Family::V6, Side::Passive)];

/// Checks each case of a row, and names the one that fails.
fn each_case(row: Row, check: impl Fn(&Change, Family, Side) -> Result<()>) -> Result<()> {
    row.cases().try_for_each(|(change, (family, side))| {
        let title = format!("{}, {family:?}, {side:?}", change.name);
        println!("{title}");
        check(change, family, side).context(title)
    })
}

fn await_cause(scene: &Scene, why: Explanation) -> Result<()> {
    let cause = || anyhow::Ok(scene.connection()?.last_dst_change.map(|change| change.cause));
    let waited = wait_until("the status to name it", || Ok(cause()? == Some(why.to_string())));
    waited.with_context(|| format!("not `{why}`: {:?}", scene.connection()))
}

fn fails_over(row: Row, why: Explanation) -> Result<()> {
    let programs = Programs::of_this_test()?;
    each_case(row, |change, family, side| {
        let mut trial = Trial::start(change, &programs, family, side)?;
        let stall = trial.stall(Duration::ZERO, PATIENCE)?.context("the traffic did not resume")?;
        println!("    {:.1?}", stall.length);
        ensure!(trial.traffic.events().is_empty(), "told {:?}", trial.traffic.events());
        await_cause(&trial.scene, why)
    })
}

#[test]
fn traffic_leaves_a_gateway_that_stops_answering() -> Result<()> {
    fails_over(SILENT, GatewaySilent)
}

#[test]
fn traffic_leaves_a_gateway_that_answers_but_forwards_nothing() -> Result<()> {
    fails_over(NOT_FORWARDING, GatewayNotForwarding)
}

#[test]
fn a_connection_is_made_while_the_first_gateway_is_dead() -> Result<()> {
    let programs = Programs::of_this_test()?;
    each_case(CONNECTING, |change, family, side| {
        let time = change.time_to_connect(&programs, (family, side), PATIENCE)?;
        println!("    {:.1?}", time.context("no traffic flowed")?);
        Ok(())
    })
}

#[test]
fn connecting_fails_once_every_gateway_has_reported_no_route() -> Result<()> {
    const NO_ROUTE: &str = "old route add unreachable $PEER\nnew route add unreachable $PEER";
    let programs = Programs::of_this_test()?;
    let change = Change { set_up: &[EQUAL_DEFAULTS, NO_ROUTE], ..NOTHING };
    for family in Family::BOTH {
        // The attempt would time out with the same event, but only after 10 s.
        let outcome =
            change.time_to_connect(&programs, (family, Side::Active), Duration::from_secs(8));
        let error = format!("{:#}", outcome.err().context("the attempt did not fail")?);
        ensure!(error.contains(&format!("kind: {RDMA_CM_EVENT_UNREACHABLE}")), "{error}");
    }
    Ok(())
}

#[test]
fn traffic_waits_rather_than_take_a_gateway_that_is_not_offered_to_it() -> Result<()> {
    let programs = Programs::of_this_test()?;
    let mut cases = FORBIDDEN.cases().filter(|(_, variant)| OPPOSITES.contains(variant));
    cases.try_for_each(|(change, variant)| change.prove(&programs, variant, A_ROUND_OF_TRIALS))
}

#[test]
fn traffic_goes_back_to_a_gateway_that_recovers_and_the_tables_are_untouched() -> Result<()> {
    let programs = Programs::of_this_test()?;
    let faults = [(SILENCE, REVIVE, GatewaySilent), (CUT, UNCUT, GatewayNotForwarding)];
    let change = Change { set_up: &[EQUAL_DEFAULTS], ..NOTHING };
    for ((family, side), (fault, repair, why)) in OPPOSITES.into_iter().zip(faults) {
        let Trial { traffic, mut scene, .. } = Trial::start(&change, &programs, family, side)?;
        let tables = |scene: &Scene| scene.net.client.ip("route show table all\nnexthop show");
        let before = tables(&scene)?;
        scene.play(&[fault])?;
        await_cause(&scene, why)?;
        ensure!(tables(&scene)? == before, "{before}\nbecame\n{}", tables(&scene)?);
        scene.play(&[repair])?;
        await_cause(&scene, GatewayRecovered)?;
        scene.play(&["new route add blackhole $PEER"])?;
        traffic.flows()?;
        ensure!(scene.connection()?.dst_changes == 2, "{:?}", scene.connection()?);
    }
    Ok(())
}

#[test]
fn a_stopped_peer_moves_nothing_though_the_other_gateway_answers_trials_with_resets() -> Result<()>
{
    const FIREWALL: &str = "new nft 'add table inet t; \
        add chain inet t c { type filter hook forward priority 0; }; \
        add rule inet t c iif eth0 meta l4proto tcp counter reject with tcp reset'";
    let programs = Programs::of_this_test()?;
    let change = Change { set_up: &[EQUAL_DEFAULTS, FIREWALL], ..NOTHING };
    for (family, side) in OPPOSITES {
        let Trial { traffic, mut scene, .. } = Trial::start(&change, &programs, family, side)?;
        // With its messages dropped first, the subject is sure to have one in flight.
        scene.play(&[CUT])?;
        let resent = scene.connection()?.retransmissions;
        wait_until("a retransmission", || Ok(scene.connection()?.retransmissions > resent))?;
        traffic.peer().signal(Signal::SIGSTOP)?;
        scene.play(&[UNCUT])?;
        let rules = || scene.net.routers[1].run("nft list table inet t");
        wait_until("a trial", || Ok(!rules()?.contains("packets 0 ")))?;
        thread::sleep(A_ROUND_OF_TRIALS);
        traffic.peer().signal(Signal::SIGCONT)?;
        traffic.flows()?;
        ensure!(scene.connection()?.dst_changes == 0, "{:?}", scene.connection()?);
    }
    Ok(())
}

#[test]
fn loss_moves_nothing() -> Result<()> {
    const LOSS: &str = "switch nft 'add table netdev t; \
        add chain netdev t c { type filter hook ingress device port0 priority 0; }; \
        add rule netdev t c numgen random mod 10 < 1 drop'";
    let programs = Programs::of_this_test()?;
    let change = Change { set_up: &[EQUAL_DEFAULTS], ..NOTHING };
    for (family, side) in OPPOSITES {
        let Trial { traffic, mut scene, .. } = Trial::start(&change, &programs, family, side)?;
        scene.play(&[LOSS])?;
        wait_until("many losses", || Ok(scene.connection()?.retransmissions > 300))?;
        traffic.flows()?;
        ensure!(scene.connection()?.dst_changes == 0, "{:?}", scene.connection()?);
    }
    Ok(())
}

#[test]
fn route_watch_names_a_gateway_that_dies_and_recovers() -> Result<()> {
    let mut scene = Scene::new(Family::V4, Side::Active)?;
    scene.play(&[EQUAL_DEFAULTS])?;
    let line = format!("'{}' route $PEER --watch", uwarp().path().display());
    let watch = scene.net.client.spawn(&scene.expand(&line))?;
    watch.wait_for_output(&scene.expand("via $OLD "))?;
    for (script, why, gateway) in
        [(SILENCE, GatewaySilent, "$NEW"), (REVIVE, GatewayRecovered, "$OLD")]
    {
        scene.play(&[script])?;
        watch.wait_for_output(&scene.expand(&format!("{why}: $PEER via {gateway} ")))?;
    }
    Ok(())
}
