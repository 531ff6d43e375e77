//! uwarp on bonds and VLANs, which only the guest's kernel is sure to have.

use std::time::Duration;

use uwarp_tests::changes::table::BONDS;
use uwarp_tests::changes::{Programs, Side, traffic};
use uwarp_tests::*;

/// Building a network is slow under emulation, so a quick run has each family on one side only.
const QUICK: [(Family, Side); 2] = [(Family::V4, Side::Active), (Family::V6, Side::Passive)];

fn survives(quick: bool) -> Result<()> {
    let prove = || {
        let programs = Programs { line: std::env::var("TRAFFIC")?, uwarp: Some(uwarp()) };
        (BONDS.cases().filter(|(_, variant)| QUICK.contains(variant) == quick))
            .try_for_each(|(change, variant)| change.prove(&programs, variant, Duration::ZERO))
    };
    let roles = Roles::new(&[("prove", &prove), ("traffic", &traffic::play)]);
    let traffic = roles.line("traffic")?;
    let line = format!("TRAFFIC={} {}", shlex::try_quote(&traffic)?, roles.line("prove")?);
    Guest::take()?.run(&line).map(|stalls| print!("{stalls}"))
}

#[test]
fn traffic_survives_bond_failover_with_and_without_a_vlan() -> Result<()> {
    survives(true)
}

#[test]
#[ignore = "slow under emulation"]
fn soak_traffic_survives_bond_failover_with_the_sides_swapped() -> Result<()> {
    survives(false)
}
