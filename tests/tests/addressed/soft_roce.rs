//! The contracts on the guest's Soft-RoCE, which is the reference where the manual is silent.

use anyhow::Context;
use uwarp_tests::Guest;

use crate::prelude::*;

#[test]
fn soft_roce_keeps_the_same_contracts() -> Result<()> {
    let keep = || {
        [crate::reliable::CONTRACTS, crate::datagrams::CONTRACTS].concat().into_iter().try_for_each(
            |(name, contract)| {
                println!("{name}");
                contract().context(name)
            },
        )
    };
    let roles = Roles::new(&[("keep", &keep)]);
    let guest = Guest::take()?;
    guest.add_soft_roce()?;
    guest.run(&roles.line("keep")?).map(drop)
}
