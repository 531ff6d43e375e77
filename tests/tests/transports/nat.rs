//! The host's own NAT and firewall, which apply to kernel sockets.

use crate::prelude::*;

const SERVICE: &str = "203.0.113.9";

fn add_rule(host: &Host, chain: &str, rule: &str) -> Result<()> {
    host.run(&format!("nft 'table ip t {{ chain c {{ type {chain} priority -100; {rule}; }}; }}'"))
        .map(drop)
}

/// A network in which the client's host maps a service's address to the server.
fn with_service() -> Result<Pair> {
    let net = Pair::new()?;
    net.client.route_via(&Pair::SERVER)?;
    let rule = format!("ip daddr {SERVICE} dnat to {}", Pair::SERVER.v4);
    add_rule(&net.client, "nat hook output", &rule).map(|()| net)
}

#[test]
fn an_output_dnat_rule_applies() -> Result<()> {
    let net = with_service()?;
    let ends = [(&net.client, &kernel_tcp()), (&net.server, &uwarp())];
    pings(ends, SERVICE.parse()?, [BY_SETTING, None])
}

#[test]
fn a_connect_that_misses_the_rule_names_the_setting() -> Result<()> {
    let net = with_service()?;
    let _server = uwarp().serve(&net.server, "rping -s")?;
    let outcome = uwarp().spawn(&net.client, &format!("rping -c -a {SERVICE}"))?.finish()?;
    ensure!(outcome.stderr.contains("UWARP_TRANSPORT=kernel"), "{outcome:?}");
    Ok(())
}

#[test]
fn a_published_port_leads_to_the_listener() -> Result<()> {
    let (net, pings) = (Pair::new()?, Pings::to(Pair::SERVER.v4));
    add_rule(&net.server, "nat hook prerouting", "tcp dport 9000 redirect to 7174")?;
    let mut server = kernel_tcp().serve(&net.server, &pings.server())?;
    let client = Pings { port: 9000, ..pings }.client();
    pings.check(&uwarp().spawn(&net.client, &client)?.succeed_with(&mut server)?)
}

#[test]
fn the_firewall_protects_a_listener() -> Result<()> {
    let (net, pings) = (Pair::new()?, Pings::to(Pair::SERVER.v4));
    add_rule(&net.server, "filter hook input", "tcp dport 7174 reject with tcp reset")?;
    let mut server = kernel_tcp().serve(&net.server, &pings.server())?;
    let refused = kernel_tcp().spawn(&net.client, &pings.client())?.finish()?;
    ensure!(refused.stderr.contains("RDMA_CM_EVENT_REJECTED"), "{refused:?}");
    net.server.run("nft flush ruleset")?;
    pings.check(&kernel_tcp().spawn(&net.client, &pings.client())?.succeed_with(&mut server)?)
}

#[test]
fn uwarp_allow_applies_too() -> Result<()> {
    let (net, pings) = (Pair::new()?, Pings::to(Pair::SERVER.v4));
    let choosy = kernel_tcp().with("UWARP_ALLOW", "198.51.100.0/24").with("UWARP_LOG", "warn");
    let server = choosy.serve(&net.server, &pings.server())?;
    let refused = kernel_tcp().spawn(&net.client, &pings.client())?.finish()?;
    ensure!(refused.stderr.contains("RDMA_CM_EVENT_REJECTED"), "{refused:?}");
    ensure!(server.stderr().contains("UWARP_ALLOW leaves out"), "{server}");
    Ok(())
}
