//! Where a test's two ends run: on two hosts, or on one as in most users' own tests.

use std::net::Ipv6Addr;
use std::{env, panic, thread};

use uwarp_tests::Uwarp;

use crate::prelude::*;

const ADDRESS: &str = "TEST_SERVER_ADDRESS";

/// A network, and the address at which its client reaches its server.
pub(crate) struct Placement {
    net: Pair,
    pub(crate) address: IpAddr,
}

impl Placement {
    /// Both loopback addresses, and the client's own.
    pub(crate) const ONE_HOST: [IpAddr; 3] = [
        IpAddr::V4(Ipv4Addr::LOCALHOST),
        IpAddr::V6(Ipv6Addr::LOCALHOST),
        IpAddr::V4(Pair::CLIENT.v4),
    ];
    pub(crate) const ALL: [IpAddr; 4] =
        [SERVER.ip(), Self::ONE_HOST[0], Self::ONE_HOST[1], Self::ONE_HOST[2]];

    pub(crate) fn new(address: IpAddr) -> Result<Self> {
        Ok(Self { net: Pair::new()?, address })
    }

    /// Runs `test` for all the addresses at once, each in a network of its own.
    pub(crate) fn each(
        addresses: &[IpAddr],
        test: impl Fn(&Self) -> Result<()> + Sync,
    ) -> Result<()> {
        let run = |address| test(&Self::new(address)?).with_context(|| format!("over {address}"));
        thread::scope(|scope| {
            let runs: Vec<_> = addresses.iter().map(|&at| scope.spawn(move || run(at))).collect();
            runs.into_iter()
                .try_for_each(|it| it.join().unwrap_or_else(|e| panic::resume_unwind(e)))
        })
    }

    pub(crate) fn client(&self) -> &Host {
        &self.net.client
    }

    pub(crate) fn server(&self) -> &Host {
        if self.address == SERVER.ip() { &self.net.server } else { &self.net.client }
    }

    /// The product, set so that its roles know the [`server_address`].
    pub(crate) fn uwarp(&self) -> Uwarp {
        uwarp().with(ADDRESS, self.address.to_string())
    }
}

/// For a role: where its placement has the server, which is [`SERVER`] if it has none.
pub(crate) fn server_address() -> SocketAddr {
    env::var(ADDRESS).map_or(SERVER, |ip| SocketAddr::new(ip.parse().expect("an address"), PORT))
}
