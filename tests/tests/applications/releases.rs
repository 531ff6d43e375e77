//! One build of uwarp under each layout of libibverbs' provider interface.

use uwarp_tests::*;

use crate::support::*;

/// Runs a release's rping as the server against Debian's, and then as the client.
fn pings_with_debian(release: u32) -> Result<()> {
    let conda = Conda::environment(&format!("rdma-core-{release}"))?;
    let (net, pings) = (Pair::new()?, Pings::to(SERVER));
    let mut server = uwarp().serve(&net.server, &conda.line(&pings.server()))?;
    let loaded = libibverbs_of(&server)?;
    assert!(loaded.starts_with(conda.prefix().canonicalize()?), "{loaded:?}");
    pings.check(&uwarp().spawn(&net.client, &pings.client())?.succeed_with(&mut server)?)?;
    pings.check(&stock::exchange(&uwarp(), &net, &pings.server(), &conda.line(&pings.client()))?)
}

macro_rules! releases {
    ($($name:ident: $release:literal,)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            pings_with_debian($release)
        }
    )*};
}

releases! {
    rping_passes_under_rdma_core_56: 56,
    rping_passes_under_rdma_core_57: 57,
    rping_passes_under_rdma_core_61: 61,
    rping_passes_under_rdma_core_63: 63,
    rping_passes_under_rdma_core_64: 64,
    rping_passes_under_rdma_core_65: 65,
}

#[test]
fn an_unknown_interface_is_refused_with_the_releases_that_work() -> Result<()> {
    let (conda, net) = (Conda::environment("rdma-core-28")?, Pair::new()?);
    for line in ["ibv_devinfo".to_owned(), Pings::to(SERVER).server()] {
        let Outcome { status, stderr, .. } =
            uwarp().spawn(&net.server, &conda.line(&line))?.finish()?;
        assert!(status.code().is_some_and(|code| code != 0), "{line}: {status}");
        assert_eq!(stderr.matches(control::UNKNOWN_RDMA_CORE).count(), 1, "{line}: {stderr}");
    }
    Ok(())
}
