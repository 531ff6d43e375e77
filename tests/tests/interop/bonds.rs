//! uwarp on bonds and VLANs, which only the guest's kernel is sure to have.

use std::time::Duration;

use uwarp_tests::changes::table::BONDS;
use uwarp_tests::changes::{Programs, traffic};
use uwarp_tests::*;

#[test]
fn traffic_survives_bond_failover_with_and_without_a_vlan() -> Result<()> {
    let prove = || {
        let programs = Programs { line: std::env::var("TRAFFIC")?, uwarp: Some(uwarp()) };
        BONDS.changes.iter().try_for_each(|change| change.prove(&programs, Duration::ZERO))
    };
    let roles = Roles::new(&[("prove", &prove), ("traffic", &traffic::play)]);
    let traffic = roles.line("traffic")?;
    let line = format!("TRAFFIC={} {}", shlex::try_quote(&traffic)?, roles.line("prove")?);
    Guest::take()?.run(&line).map(|stalls| print!("{stalls}"))
}
