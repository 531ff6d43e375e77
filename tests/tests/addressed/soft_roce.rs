//! The contracts on the guest's Soft-RoCE, which is the reference where the manual is silent.

use uwarp_tests::Guest;

use crate::prelude::*;
use crate::{datagrams, reliable, roce};

#[test]
fn soft_roce_keeps_the_same_contracts() -> Result<()> {
    let all = [reliable::CONTRACTS, datagrams::CONTRACTS, roce::CONTRACTS].concat();
    let roles = Roles::new(&[("keep", &|| keep(&all))]);
    let guest = Guest::take()?;
    guest.switch_to_soft_roce()?;
    guest.run(&roles.line("keep")?).map(drop)
}
