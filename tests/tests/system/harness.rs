//! The test networks and helpers themselves, checked with the kernel's TCP.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use anyhow::bail;
use uwarp_tests::*;

fn greet(client: &Host, server: &Host, address: IpAddr) -> Result<()> {
    let listener = server.enter(|| Ok(TcpListener::bind((address, 0))?))?;
    let address = listener.local_addr()?;
    assert!(server.tcp_listens_on(address.port())? && !client.tcp_listens_on(address.port())?);
    client.enter(|| Ok(TcpStream::connect_timeout(&address, PATIENCE)?))?.write_all(b"hello")?;
    let mut greeting = String::new();
    listener.accept()?.0.read_to_string(&mut greeting)?;
    assert_eq!(greeting, "hello");
    Ok(())
}

#[test]
fn each_router_carries_both_families_and_the_tap_shows_which() -> Result<()> {
    let net = Routed::new()?;
    let greet_both = || {
        (Family::BOTH.iter())
            .try_for_each(|&family| greet(&net.client, &net.server, Routed::SERVER.address(family)))
    };
    let tap = Tap::start(&net.client, "eth0", Tap::WHOLE)?;
    greet_both()?;
    net.route_through(1)?;
    net.cut(0)?;
    greet_both()?;
    let capture = Capture::finish(tap)?;
    let gateways = Routed::CLIENT_GATEWAYS.map(|nic| nic.mac);
    assert_eq!(capture.tcp_destinations(Routed::CLIENT.mac), gateways);
    assert_eq!(capture.field("tcp.len > 0", "tcp.payload")?, ["68656c6c6f"; 4]);
    Ok(())
}

#[test]
fn a_program_sees_only_its_hosts_interfaces() -> Result<()> {
    let net = Pair::new()?;
    let mac = net.server.run("cat /sys/class/net/eth0/address")?;
    assert_eq!(mac.trim(), Pair::SERVER.mac.to_string());
    Ok(())
}

#[test]
fn a_program_that_hangs_fails_with_its_output() -> Result<()> {
    let process = Host::new("host")?.spawn("sh -c 'echo last $((6 * 7)); sleep 600'")?;
    process.wait_for_output("last")?;
    let error = process.within(Duration::from_millis(10)).succeed().unwrap_err();
    assert!(format!("{error:#}").contains("last 42"), "{error:#}");
    Ok(())
}

#[test]
fn a_role_runs_in_its_host_under_uwarp_and_can_fail() -> Result<()> {
    let bind = || {
        assert!(std::env::var("LD_PRELOAD")?.contains("uwarp"));
        Ok(TcpListener::bind((Pair::SERVER.v4, 0)).map(drop)?)
    };
    let roles = Roles::new(&[("bind", &bind), ("fail", &|| bail!("as planned"))]);
    let net = Pair::new()?;
    roles.spawn(&uwarp(), &net.server, "bind")?.succeed()?;
    let failed = roles.spawn(&uwarp(), &net.server, "fail")?.finish()?;
    assert!(!failed.status.success() && failed.stderr.contains("as planned"), "{failed:?}");
    Ok(())
}
