//! rping between uwarp and siw.

use uwarp_tests::*;

#[test]
fn uwarp_pings_siw() -> Result<()> {
    let guest = Guest::take()?;
    for family in Family::BOTH {
        let pings = Pings::to(Guest::SIW.address(family));
        let mut server = guest.serve(&pings.server())?;
        pings.check(&uwarp().spawn(&guest.host, &pings.client())?.succeed_with(&mut server)?)?;
    }
    Ok(())
}

#[test]
fn siw_pings_uwarp() -> Result<()> {
    let guest = Guest::take()?;
    for family in Family::BOTH {
        let pings = Pings::to(Guest::HOST.address(family));
        let mut server = uwarp().serve(&guest.host, &pings.server())?;
        pings.check(&guest.spawn(&pings.client())?.succeed_with(&mut server)?)?;
    }
    Ok(())
}

#[test]
fn uwarp_in_the_guest_pings_uwarp_outside() -> Result<()> {
    let guest = Guest::take()?;
    let pings = Pings::to(Guest::HOST.v4);
    let mut server = uwarp().serve(&guest.host, &pings.server())?;
    pings.check(&guest.spawn(&Guest::under_uwarp(&pings.client())?)?.succeed_with(&mut server)?)
}
