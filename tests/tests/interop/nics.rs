//! uwarp's TCP on the drivers of emulated NICs, through a change of next hop.

use anyhow::{Context, ensure};
use uwarp_tests::*;

/// The guest's place on the routers' first LAN.
const STATION: Nic = Nic::new("nic", 0, 3);
/// Many segments, so that the NIC has to cut frames up.
const PING: u64 = 60_000;

/// Moves one of the guest's spare NICs into the network namespace `nic`, until dropped.
struct Spare<'a>(&'a Guest);

impl<'a> Spare<'a> {
    fn take(guest: &'a Guest, model: &str) -> Result<Self> {
        let driver = model.replace('-', "_");
        let spare = Self(guest);
        // The guest's own two interfaces are up, and a spare one is not.
        guest.run(&format!(
            "set -e; modprobe {driver}; ip netns add nic
             for link in /sys/class/net/*; do
                 [[ $link/device/driver -ef $(echo /sys/bus/*/drivers/{driver}) ]] || continue
                 (($(< $link/flags) & 1)) || ip link set ${{link##*/}} netns nic name nic
             done
             ip -n nic -batch - <<< '{}'
             until ip -n nic link show nic | grep -q LOWER_UP; do sleep 0.1; done",
            STATION.configuration()
        ))?;
        Ok(spare)
    }

    fn route_via(&self, gateway: &Nic, family: Family) -> Result<()> {
        let gateway = gateway.address(family);
        self.0.run(&format!("ip -n nic route replace default via {gateway}")).map(drop)
    }
}

impl Drop for Spare<'_> {
    fn drop(&mut self) {
        _ = self.0.run("ip -n nic link set nic down netns 1 name spare%d; ip netns del nic");
        _ = self.0.lan().host.ip("link del uplink");
    }
}

/// Waits until the server has had twenty more pings, each of which the client checks.
fn progresses(client: &Process, server: &Host) -> Result<()> {
    let mut start = None;
    client.wait_for("more pings", || {
        let connection = server.reports()?.into_iter().flat_map(|it| it.connections).next();
        let received = connection.map(|it| it.bytes_received);
        Ok(received.is_some_and(|now| now >= *start.get_or_insert(now) + 20 * PING))
    })
}

fn survives(guest: &Guest, model: &str, family: Family) -> Result<()> {
    let (net, spare) = (Routed::new()?, Spare::take(guest, model)?);
    // The guest stands in for the client.
    net.client.ip("link del eth0")?;
    guest.lan().host.add_veth("uplink", &net.lans[0].host, "uplink")?;
    for switch in [guest.lan(), &net.lans[0]] {
        switch.host.ip("link set uplink master br0 up")?;
    }
    spare.route_via(&Routed::CLIENT_GATEWAYS[0], family)?;

    let line = |side| format!("rping {side} -V -a {} -S {PING}", Routed::SERVER.address(family));
    let server = uwarp().serve(&net.server, &line("-s"))?;
    let client = guest.spawn(&format!("ip netns exec nic {}", Guest::under_uwarp(&line("-c"))?))?;
    let tap = Tap::start(&guest.lan().host, model, Tap::HEADERS)?;
    progresses(&client, &net.server).with_context(|| server.to_string())?;

    net.cut(0)?;
    net.server.route_via(&Routed::SERVER_GATEWAYS[1])?;
    spare.route_via(&Routed::CLIENT_GATEWAYS[1], family)?;
    progresses(&client, &net.server).with_context(|| server.to_string())?;

    let next_hops = Capture::finish(tap)?.tcp_destinations(STATION.mac);
    ensure!(next_hops == Routed::CLIENT_GATEWAYS.map(|it| it.mac), "it sent to {next_hops:?}");
    // A kernel socket of the guest's would have counted its segments.
    let sent = guest.run("ip netns exec nic nstat --zeros --ignore --noupdate TcpOutSegs")?;
    ensure!(sent.split_whitespace().nth(2) == Some("0"), "the guest's TCP was used: {sent}");
    Ok(())
}

fn each_nic_survives(families: [Family; 3]) -> Result<()> {
    let guest = Guest::take()?;
    Guest::SPARE_NICS.into_iter().zip(families).try_for_each(|(model, family)| {
        survives(&guest, model, family).with_context(|| format!("{model}, {family:?}"))
    })
}

#[test]
fn checked_data_survives_a_change_of_next_hop_on_each_nic() -> Result<()> {
    each_nic_survives([Family::V4, Family::V6, Family::V4])
}

#[test]
#[ignore = "slow under emulation"]
fn soak_checked_data_survives_a_change_of_next_hop_in_the_other_family() -> Result<()> {
    each_nic_survives([Family::V6, Family::V4, Family::V6])
}
