//! Dead neighbours, and the entries that an administrator has made.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, ensure};
use uwarp_tests::changes::table::*;
use uwarp_tests::changes::{Change, Programs, Trial};
use uwarp_tests::client::{Channel, PORT, is_readable};
use uwarp_tests::*;

#[test]
fn a_live_neighbour_resolves_while_dead_ones_are_still_being_asked() -> Result<()> {
    client::alone(|| {
        let dead = Channel::new()?;
        for station in 50..250 {
            let v4 = IpAddr::from(Ipv4Addr::new(192, 0, 2, station));
            let v6 = IpAddr::from(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, station.into()));
            for address in [v4, v6] {
                dead.id()?.resolve_address(None, (address, PORT).into())?;
            }
        }
        for family in Family::BOTH {
            Channel::new()?.resolve((Pair::SERVER.address(family), PORT).into())?;
        }
        ensure!(!is_readable(dead.fd(), Duration::ZERO), "a dead neighbour was settled first");
        Ok(())
    })
}

#[test]
fn a_permanent_entry_is_obeyed_whatever_the_neighbour_says() -> Result<()> {
    let programs = Programs::of_this_test()?;
    // The entry is a lie that works: it sends the old router's frames to the new one.
    const LIE: &str = "subject neigh replace $OLD lladdr $NEW_MAC dev eth0 nud permanent";
    let change = Change { set_up: &[LIE, CUT, OLD_ANNOUNCES], ..NOTHING };
    for (family, side) in change.variants() {
        let Trial { traffic, mut scene, .. } = Trial::start(&change, &programs, family, side)?;
        let entry = |scene: &changes::Scene| scene.net.client.ip("neigh show nud permanent");
        let before = entry(&scene)?;
        // The trial now knows the routers by their traffic, so their names have swapped.
        scene.play(&["new link set eth0 address 02:00:00:00:00:aa", CUT])?;
        let resent = scene.connection()?.retransmissions;
        let has_doubts = || Ok(scene.connection()?.retransmissions > resent + 5);
        wait_until("retransmissions to cast doubt on the next hop", has_doubts)?;
        scene.play(&["old route del blackhole $PEER"])?;
        traffic.flows()?;
        ensure!(scene.connection()?.dst_changes == 0, "{:?}", scene.connection()?);
        ensure!(before.contains("PERMANENT") && entry(&scene)? == before, "{}", entry(&scene)?);
    }
    Ok(())
}

#[test]
fn a_managed_entry_stays_managed() -> Result<()> {
    let programs = Programs::of_this_test()?;
    let set_up = &["subject neigh replace $OLD dev eth0 managed"];
    let change = Change { set_up, change: &[OLD_CHANGES_MAC], ..NOTHING };
    for (family, side) in change.variants() {
        let mut trial = Trial::start(&change, &programs, family, side)?;
        trial.stall(Duration::ZERO, PATIENCE)?.context("the traffic did not resume")?;
        let entry = trial.scene.net.client.ip(&trial.scene.expand("neigh show $OLD"))?;
        ensure!(entry.contains("managed"), "{entry}");
    }
    Ok(())
}
