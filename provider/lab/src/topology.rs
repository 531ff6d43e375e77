//! Ready-made networks, and the switch from which to build others.

use anyhow::{Context, Result};

use crate::{Host, Nic};

/// Two hosts on one veth pair.
#[derive(Debug)]
pub struct Pair {
    /// The host with [`Pair::CLIENT`].
    pub client: Host,
    /// The host with [`Pair::SERVER`].
    pub server: Host,
}

impl Pair {
    /// 192.0.2.1 and 2001:db8::1.
    pub const CLIENT: Nic = Nic::new("eth0", 0, 1);
    /// 192.0.2.2 and 2001:db8::2.
    pub const SERVER: Nic = Nic::new("eth0", 0, 2);

    /// Builds the network.
    pub fn new() -> Result<Self> {
        let (client, server) = (Host::new("client")?, Host::new("server")?);
        client.connect(&Self::CLIENT, &server, &Self::SERVER)?;
        Ok(Self { client, server })
    }
}

/// A LAN: a bridge in a namespace of its own.
#[derive(Debug)]
pub struct Switch {
    /// Holds the bridge `br0`, and the ports `port0` and on in the order of plugging.
    pub host: Host,
    ports: usize,
}

impl Switch {
    /// Makes a switch with no ports.
    pub fn new() -> Result<Self> {
        let host = Host::new("switch")?;
        host.ip("link add br0 up type bridge mcast_snooping 0")?;
        Ok(Self { host, ports: 0 })
    }

    /// Gives `host` an interface on this LAN, and returns once it carries frames.
    pub fn plug(&mut self, host: &Host, nic: &Nic) -> Result<()> {
        let port = format!("port{}", self.ports);
        self.ports += 1;
        self.host.add_veth(&port, host, nic.name)?;
        host.ip(&nic.configuration())?;
        self.host.ip(&format!("link set {port} master br0 up"))?;
        self.host.await_link(&port)?;
        host.await_link(nic.name)
    }

    /// Drops `percent` of the frames to and from the host that was plugged last, at random.
    /// A frame is many segments, unless its sender has segmentation offload off.
    pub fn lose(&self, percent: u8) -> Result<()> {
        self.discard(&[&format!("numgen random mod 100 < {percent}")])
    }

    /// Drops the frames to and from that host that match one of these nftables expressions, and
    /// no others.
    pub fn discard(&self, matching: &[&str]) -> Result<()> {
        let port = self.last_port()?;
        let rules = matching.iter().map(|frames| format!("{frames} counter drop;"));
        let rules = rules.collect::<Vec<_>>().concat();
        let chains = ["ingress", "egress"].map(|hook| {
            format!(
                "chain {hook}_loss {{ type filter hook {hook} device {port} priority 0; {rules} }};"
            )
        });
        let (table, chains) = (format!("table netdev {port}"), chains.concat());
        self.host
            .run(&format!("nft 'add {table}; delete {table}; {table} {{ {chains} }}'"))
            .map(drop)
    }

    /// How many frames to and from that host have been dropped.
    pub fn lost(&self) -> Result<u64> {
        let table = self.host.run(&format!("nft list table netdev {}", self.last_port()?))?;
        let counts = table.split("packets ").skip(1).filter_map(|rest| rest.split(' ').next());
        Ok(counts.map(str::parse::<u64>).sum::<Result<_, _>>()?)
    }

    fn last_port(&self) -> Result<String> {
        Ok(format!("port{}", self.ports.checked_sub(1).context("the switch has no port")?))
    }
}

/// Two hosts on two LANs, with two routers between them. Traffic starts on the first.
///
/// ```text
///                 +-- routers[0] --+
/// client -- LAN 0                    LAN 1 -- server
///                 +-- routers[1] --+
/// ```
#[derive(Debug)]
pub struct Routed {
    /// The host with [`Routed::CLIENT`].
    pub client: Host,
    /// The host with [`Routed::SERVER`].
    pub server: Host,
    /// Each has one of [`Routed::CLIENT_GATEWAYS`] and one of [`Routed::SERVER_GATEWAYS`].
    pub routers: [Host; 2],
    /// The client's LAN and the server's.
    pub lans: [Switch; 2],
}

impl Routed {
    /// 192.0.2.1 and 2001:db8::1.
    pub const CLIENT: Nic = Nic::new("eth0", 0, 1);
    /// 198.51.100.2 and 2001:db8:1::2.
    pub const SERVER: Nic = Nic::new("eth0", 1, 2);
    /// The routers' interfaces on the client's LAN.
    pub const CLIENT_GATEWAYS: [Nic; 2] = [Nic::new("eth0", 0, 11), Nic::new("eth0", 0, 12)];
    /// The routers' interfaces on the server's LAN.
    pub const SERVER_GATEWAYS: [Nic; 2] = [Nic::new("eth1", 1, 11), Nic::new("eth1", 1, 12)];

    /// Builds the network.
    pub fn new() -> Result<Self> {
        let (client, server) = (Host::new("client")?, Host::new("server")?);
        let routers = [Host::new("the first router")?, Host::new("the second router")?];
        let mut lans = [Switch::new()?, Switch::new()?];
        lans[0].plug(&client, &Self::CLIENT)?;
        lans[1].plug(&server, &Self::SERVER)?;
        for (index, router) in routers.iter().enumerate() {
            router.sysctl("net.ipv4.ip_forward", "1")?;
            router.sysctl("net.ipv6.conf.all.forwarding", "1")?;
            lans[0].plug(router, &Self::CLIENT_GATEWAYS[index])?;
            lans[1].plug(router, &Self::SERVER_GATEWAYS[index])?;
        }
        let network = Self { client, server, routers, lans };
        network.route_through(0)?;
        Ok(network)
    }

    /// Points both hosts at router 0 or 1.
    pub fn route_through(&self, router: usize) -> Result<()> {
        self.client.route_via(&Self::CLIENT_GATEWAYS[router])?;
        self.server.route_via(&Self::SERVER_GATEWAYS[router])
    }

    /// Takes both of a router's links down. The hosts keep their carrier and see no sign of it.
    pub fn cut(&self, router: usize) -> Result<()> {
        self.routers[router].ip("link set eth0 down\nlink set eth1 down").map(drop)
    }
}
