//! Four hosts, with a pair of routers between them.

use uwarp_tests::*;

/// The interface of each host: two on either LAN.
pub(super) const NICS: [Nic; 4] =
    [Routed::CLIENT, Nic::new("eth0", 0, 3), Routed::SERVER, Nic::new("eth0", 1, 4)];

pub(super) struct Cluster {
    net: Routed,
    extra: [Host; 2],
}

impl Cluster {
    pub(super) fn new() -> Result<Self> {
        let (mut net, extra) = (Routed::new()?, [Host::new("node1")?, Host::new("node3")?]);
        net.lans[0].plug(&extra[0], &NICS[1])?;
        net.lans[1].plug(&extra[1], &NICS[3])?;
        let cluster = Self { net, extra };
        cluster.route_through(0)?;
        Ok(cluster)
    }

    pub(super) fn hosts(&self) -> [&Host; 4] {
        [&self.net.client, &self.extra[0], &self.net.server, &self.extra[1]]
    }

    /// Cuts the first router, and moves every route to the second.
    pub(super) fn fail_over(&self) -> Result<()> {
        self.net.cut(0).and_then(|()| self.route_through(1))
    }

    fn route_through(&self, router: usize) -> Result<()> {
        self.net.route_through(router)?;
        self.extra[0].route_via(&Routed::CLIENT_GATEWAYS[router])?;
        self.extra[1].route_via(&Routed::SERVER_GATEWAYS[router])
    }
}
