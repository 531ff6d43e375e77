//! A transfer outlasts a stopped peer and a partition, and still verifies every byte.

use std::thread::sleep;

use uwarp_tests::{Routed, Transfer};

use crate::prelude::*;

/// Long enough for the backoff to reach its limit, and for an idle end to probe in vain.
const BRIEF: Duration = Duration::from_secs(4);
const NEARLY_A_MINUTE: Duration = Duration::from_secs(59);

fn survives_a_stopped_peer(outage: Duration) -> Result<()> {
    Placement::each(&Placement::ALL, |net| {
        let transfer = Transfer::start(&own_tcp(), net.client(), net.server(), net.address)?;
        transfer.server.signal(Signal::SIGSTOP)?;
        sleep(outage);
        transfer.server.signal(Signal::SIGCONT)?;
        transfer.progresses()
    })
}

fn survives_a_partition(outage: Duration) -> Result<()> {
    let net = Routed::new()?;
    let transfer = Transfer::start(&own_tcp(), &net.client, &net.server, Routed::SERVER.v4.into())?;
    let received = || Ok::<_, anyhow::Error>(connections(&net.client)?[0].bytes_received);
    // The router drops in silence, so neither end has a change of path to go by.
    net.routers[0].sysctl("net.ipv4.ip_forward", "0")?;
    sleep(outage / 2);
    let halfway = received()?;
    sleep(outage / 2);
    assert_eq!(received()?, halfway, "the partition leaks");
    net.routers[0].sysctl("net.ipv4.ip_forward", "1")?;
    transfer.progresses()
}

#[test]
fn a_stopped_peer_is_waited_for() -> Result<()> {
    survives_a_stopped_peer(BRIEF)
}

#[test]
fn a_partition_is_waited_out() -> Result<()> {
    survives_a_partition(BRIEF)
}

#[test]
fn a_loopback_interface_that_drops_every_frame_is_waited_out() -> Result<()> {
    Placement::each(&Placement::ONE_HOST, |net| {
        let host = net.client();
        let transfer = Transfer::start(&own_tcp(), host, host, net.address)?;
        let chain = "chain cut { type filter hook egress device lo priority 0; counter drop; };";
        host.run(&format!("nft 'table netdev cut {{ {chain} }}'"))?;
        sleep(BRIEF);
        ensure!(!host.run("nft list table netdev cut")?.contains("packets 0 "), "nothing was lost");
        host.run("nft delete table netdev cut")?;
        transfer.progresses()
    })
}

#[test]
#[ignore = "takes a minute"]
fn soak_a_peer_that_is_stopped_for_nearly_a_minute_is_waited_for() -> Result<()> {
    survives_a_stopped_peer(NEARLY_A_MINUTE)
}

#[test]
#[ignore = "takes a minute"]
fn soak_a_partition_of_nearly_a_minute_is_waited_out() -> Result<()> {
    survives_a_partition(NEARLY_A_MINUTE)
}
