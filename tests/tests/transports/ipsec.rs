//! A flow that an IPsec policy covers never leaves in clear.

use crate::prelude::*;

const BY_POLICY: Option<&str> = Some("IPsec");

fn demand_esp(host: &Host, [near, far]: [IpAddr; 2]) -> Result<()> {
    host.ip(&format!(
        "xfrm policy add src {near} dst {far} dir out tmpl proto esp mode transport
         xfrm policy add src {far} dst {near} dir in tmpl proto esp mode transport"
    ))
    .map(drop)
}

/// It needs a kernel that has ESP.
pub(crate) fn is_encrypted(family: Family) -> Result<()> {
    let net = Pair::new()?;
    let [near, far] = [Pair::CLIENT, Pair::SERVER].map(|nic| nic.address(family));
    for (host, ends) in [(&net.client, [near, far]), (&net.server, [far, near])] {
        for (from, to) in [(near, far), (far, near)] {
            let key = "0x000102030405060708090a0b0c0d0e0f";
            host.ip(&format!(
                "xfrm state add src {from} dst {to} proto esp spi 256 enc aes {key}"
            ))?;
        }
        demand_esp(host, ends)?;
    }
    let tap = Tap::start(&net.client, "eth0", Tap::HEADERS)?;
    pings([(&net.client, &uwarp()), (&net.server, &uwarp())], far, [BY_POLICY; 2])?;
    let in_clear = Capture::finish(tap)?.segments();
    ensure!(in_clear.is_empty(), "{in_clear:?}");
    Ok(())
}

#[test]
fn a_live_connection_sends_nothing_while_a_new_policy_covers_it() -> Result<()> {
    let (net, ends) = (Pair::new()?, [Pair::CLIENT.v4.into(), Pair::SERVER.v4.into()]);
    let transfer = Transfer::start(&uwarp(), &net.client, &net.server, ends[1])?;
    demand_esp(&net.client, ends)?;
    let connection = || -> Result<_> {
        net.client.reports()?.pop().and_then(|mut it| it.connections.pop()).context("no connection")
    };
    transfer.client.wait_for("the path to go", || Ok(connection()?.path.is_none()))?;

    // Both ends would resend or probe several times meanwhile.
    let tap = Tap::start(&net.client, "eth0", Tap::HEADERS)?;
    std::thread::sleep(std::time::Duration::from_secs(1));
    let mut in_clear = Capture::finish(tap)?.segments();
    in_clear.retain(|segment| segment.from.ip() == ends[0]);
    ensure!(in_clear.is_empty(), "{in_clear:?}");

    net.client.ip("xfrm policy flush")?;
    transfer.progresses()
}

#[test]
fn a_listener_takes_no_connection_in_clear_from_a_covered_peer() -> Result<()> {
    let (net, pings) = (Pair::new()?, Pings::to(Pair::SERVER.v4));
    let mut server = uwarp().serve(&net.server, &pings.server())?;
    demand_esp(&net.server, [Pair::SERVER.v4.into(), Pair::CLIENT.v4.into()])?;
    let tap = Tap::start(&net.server, "eth0", Tap::HEADERS)?;
    let mut client = uwarp().spawn(&net.client, &pings.client())?;
    client.wait_for("the kernel to drop a third SYN", || {
        let counters = net.server.proc_net("xfrm_stat")?;
        let count = counters.lines().find_map(|line| line.strip_prefix("XfrmInTmplMismatch"));
        Ok(count.context("no such counter")?.trim().parse::<u32>()? >= 3)
    })?;
    let segments = Capture::finish(tap)?.segments();
    ensure!(segments.iter().all(|it| it.from.ip() == Pair::CLIENT.v4), "{segments:?}");

    net.server.ip("xfrm policy flush")?;
    pings.check(&client.succeed_with(&mut server)?)
}
