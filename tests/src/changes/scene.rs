//! The network in which paths change, and the scripts that change it.

use std::fmt::Write;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, bail};
use control::status::Connection;
use lab::{Family, Host, Nic, Routed};
use pnet::packet::Packet;
use pnet::packet::icmpv6::Icmpv6Types;
use pnet::packet::icmpv6::ndp::MutableRouterAdvertPacket;
use socket2::{Domain, Protocol, Socket, Type};

use super::Side;
use super::console::Console;
use crate::client::PORT;

/// The two ends of a second link between the subject and a router.
const SPARE: [Nic; 2] = [Nic::new("eth1", 2, 1), Nic::new("eth2", 2, 12)];

/// A [`Routed`] network whose client is the *subject*, on which changes are tried, and whose server
/// is its *peer*. The subject sends through the *old* router and hears back through the *new* one,
/// so nothing in the replies gives a change away.
///
/// Each line of a script names a host (`subject`, `peer`, `old`, `new`, or the subject's `switch`)
/// and then an `ip` command in the scene's family, or one of these:
///
/// | Command | Effect |
/// |---|---|
/// | `sysctl NAME VALUE` | Sets a parameter |
/// | `nft ...`, `ip ...` | Runs that program anew, with no family |
/// | `await LINK` | Waits for the link to be up |
/// | `advertise` | Sends one IPv6 router advertisement on `eth0` |
/// | `routes FIRST END` | Adds that range of unrelated routes |
/// | `churn COUNT` | Adds, changes and deletes so many unrelated neighbours |
///
/// [`Scene::expand`] lists the `$NAME`s that a line may hold.
#[derive(Debug)]
pub struct Scene {
    pub net: Routed,
    pub family: Family,
    /// The subject's part in the connection.
    pub side: Side,
    /// Of the two routers, the subject, the switch and the peer.
    consoles: [Console; 5],
    old: usize,
}

impl Scene {
    pub fn new(family: Family, side: Side) -> Result<Self> {
        let net = Routed::new()?;
        net.server.route_via(&Routed::SERVER_GATEWAYS[1])?;
        let [a, b, c, d, e] = hosts(&net).map(|host| Console::open(host, family));
        for host in hosts(&net) {
            // A new namespace inherits these from the machine.
            for name in ["all", "default", "eth0", "eth1"] {
                let _absent = host.sysctl(&format!("net.ipv4.conf.{name}.rp_filter"), "0");
            }
        }
        Ok(Self { net, family, side, consoles: [a?, b?, c?, d?, e?], old: 0 })
    }

    /// Plays scripts, one after the other.
    pub fn play(&mut self, scripts: &[&str]) -> Result<()> {
        let text = self.expand(&scripts.join("\n"));
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        lines.try_for_each(|line| self.play_line(line).with_context(|| format!("in `{line}`")))
    }

    fn play_line(&mut self, line: &str) -> Result<()> {
        let (name, command) = line.split_once(' ').context("no command")?;
        let index = match name {
            "old" => self.old,
            "new" => 1 - self.old,
            "subject" => 2,
            "switch" => 3,
            "peer" => 4,
            _ => bail!("no such host"),
        };
        let (host, console) = (hosts(&self.net)[index], &mut self.consoles[index]);
        match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["sysctl", name, value] => host.sysctl(name, value),
            ["nft" | "ip", ..] => host.run(command).map(drop),
            ["await", link] => host.await_link(link),
            ["advertise"] => host.enter(advertise),
            ["routes", first, end] => (first.parse()?..end.parse()?)
                .step_by(ROUTES_A_TABLE)
                .try_for_each(|first| console.run(&routes(self.family, first))),
            // IPv4 has too few documentation addresses, and both families share one netlink group.
            ["churn", count] => Console::open(host, Family::V6)?.run(&churn(count.parse()?)),
            _ => console.run(command),
        }
    }

    /// Fills in the `$NAME`s, for the scene's family.
    pub fn expand(&self, text: &str) -> String {
        let address = |nic: Nic| nic.address(self.family).to_string();
        let (old, new) = (Routed::CLIENT_GATEWAYS[self.old], Routed::CLIENT_GATEWAYS[1 - self.old]);
        let port = if self.side == Side::Active { "dport" } else { "sport" };
        let names = [
            ("$OWN_MAC", Routed::CLIENT.mac.to_string()),
            ("$OWN", address(Routed::CLIENT)),
            ("$PEER", address(Routed::SERVER)),
            ("$OLD_ON_LINK", on_link(old, self.family).to_string()),
            ("$OLD_MAC", old.mac.to_string()),
            ("$OLD_FAR_MAC", Routed::SERVER_GATEWAYS[self.old].mac.to_string()),
            ("$OLD_FAR", address(Routed::SERVER_GATEWAYS[self.old])),
            ("$OLD_NUMBER", (self.old + 1).to_string()),
            ("$OLD", address(old)),
            ("$NEW_ON_LINK", on_link(new, self.family).to_string()),
            ("$NEW_MAC", new.mac.to_string()),
            ("$NEW_FAR", address(Routed::SERVER_GATEWAYS[1 - self.old])),
            ("$NEW_V6", new.v6.to_string()),
            ("$NEW_PID", self.consoles[1 - self.old].pid().to_string()),
            ("$NEW", address(new)),
            ("$SPARE_OWN", address(SPARE[0])),
            ("$SPARE_GATEWAY", address(SPARE[1])),
            ("$SWITCH_PID", self.consoles[3].pid().to_string()),
            ("$PREFIX", if self.family == Family::V4 { "24" } else { "64 nodad" }.to_owned()),
            ("$PORT", format!("{port} {PORT}")),
        ];
        names.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value))
    }

    /// Calls the router that has carried the subject's traffic the old one, since ECMP may pick either.
    pub(super) fn find_old_router(&mut self) -> Result<()> {
        let received = |router: &Host| -> Result<u64> {
            let table = router.proc_net("dev")?;
            let counters = table.split_once("eth0:").context("no eth0")?.1;
            Ok(counters.split_whitespace().next().context("no counters")?.parse()?)
        };
        self.old = (received(&self.net.routers[1])? > received(&self.net.routers[0])?).into();
        Ok(())
    }

    /// The status of the subject's first connection.
    pub fn connection(&self) -> Result<Connection> {
        let mut all = self.net.client.reports()?.into_iter().flat_map(|report| report.connections);
        all.next().context("the subject reports no connection")
    }
}

fn hosts(net: &Routed) -> [&Host; 5] {
    [&net.routers[0], &net.routers[1], &net.client, &net.lans[0].host, &net.server]
}

/// The address by which redirects name a router, which for IPv6 is its link-local one.
fn on_link(nic: Nic, family: Family) -> IpAddr {
    match family {
        Family::V4 => nic.v4.into(),
        Family::V6 => Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, nic.mac.0[5].into()).into(),
    }
}

/// Offers this host as a default router for half an hour (RFC 4861 §4.2).
fn advertise() -> Result<()> {
    let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
    socket.bind_device(Some(b"eth0"))?;
    socket.set_multicast_hops_v6(255)?;
    let mut message = MutableRouterAdvertPacket::owned(vec![0; 16]).context("too short")?;
    message.set_icmpv6_type(Icmpv6Types::RouterAdvert);
    message.set_lifetime(1800);
    let all_nodes = SocketAddr::from((Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1), 0));
    socket.send_to(message.packet(), &all_nodes.into())?;
    Ok(())
}

/// The documentation ranges are small, so many routes take many tables.
const ROUTES_A_TABLE: usize = 250;

fn routes(family: Family, first: usize) -> String {
    let network = if family == Family::V4 { "203.0.113." } else { "2001:db8:f::" };
    let table = 1000 + first / ROUTES_A_TABLE;
    (1..=ROUTES_A_TABLE).fold(String::new(), |mut lines, host| {
        let _ = writeln!(lines, "route add blackhole {network}{host} table {table}");
        lines
    })
}

/// Only permanent entries are free of the limit that all of the machine's namespaces share.
fn churn(count: usize) -> String {
    let mut lines = String::new();
    for (verb, mac) in [("add", 1), ("replace", 2), ("del", 2)] {
        for host in 0..count {
            let entry = format!("2001:db8::f:{host} lladdr 02:00:00:00:0f:0{mac} dev eth0");
            let _ = writeln!(lines, "neigh {verb} {entry} nud permanent");
        }
    }
    lines
}
