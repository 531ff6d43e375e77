//! A verified transfer through a change of next hop, with the old one gone.

use uwarp_tests::*;

/// Makes `change` under a running transfer, and returns where each end sent its frames.
fn destinations(family: Family, change: impl Fn(&Routed) -> Result<()>) -> Result<[Vec<Mac>; 2]> {
    let net = Routed::new()?;
    let address = Routed::SERVER.address(family);
    let transfer = Transfer::start(&uwarp(), &net.client, &net.server, address)?;
    let tap = |host| Tap::start(host, "eth0", Tap::HEADERS);
    let (client, server) = (tap(&net.client)?, tap(&net.server)?);
    transfer.progresses()?;
    change(&net)?;
    transfer.progresses()?;
    Ok([
        Capture::finish(client)?.tcp_destinations(Routed::CLIENT.mac),
        Capture::finish(server)?.tcp_destinations(Routed::SERVER.mac),
    ])
}

#[test]
fn a_replaced_route_moves_both_ends_to_the_second_router() -> Result<()> {
    for family in Family::BOTH {
        // Cutting first loses what is in flight, which then has to be sent again.
        let [client, server] = destinations(family, |net| net.cut(0).and(net.route_through(1)))?;
        assert_eq!(client, Routed::CLIENT_GATEWAYS.map(|nic| nic.mac), "{family:?}");
        assert_eq!(server, Routed::SERVER_GATEWAYS.map(|nic| nic.mac), "{family:?}");
    }
    Ok(())
}

#[test]
fn an_announced_mac_change_moves_both_ends_to_the_new_mac() -> Result<()> {
    let new = [Mac([2, 0, 0, 0, 0, 0xaa]), Mac([2, 0, 0, 0, 1, 0xbb])];
    // A router forwards no frame for a MAC that it has given up, so the old path is cut.
    let change = |net: &Routed| {
        let router = &net.routers[0];
        for (name, mac) in ["eth0", "eth1"].into_iter().zip(new) {
            router.sysctl(&format!("net.ipv4.conf.{name}.arp_notify"), "1")?;
            router.sysctl(&format!("net.ipv6.conf.{name}.ndisc_notify"), "1")?;
            router.ip(&format!("link set {name} address {mac}"))?;
        }
        Ok(())
    };
    for family in Family::BOTH {
        let [client, server] = destinations(family, change)?;
        assert_eq!(client, [Routed::CLIENT_GATEWAYS[0].mac, new[0]], "{family:?}");
        assert_eq!(server, [Routed::SERVER_GATEWAYS[0].mac, new[1]], "{family:?}");
    }
    Ok(())
}
