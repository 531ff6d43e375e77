//! The guest itself: its commands, its siw, and the kernel features that tests borrow.

use std::net::{TcpListener, TcpStream};

use uwarp_tests::*;

#[test]
fn a_command_brings_back_its_output_and_status_and_dies_with_its_handle() -> Result<()> {
    let guest = Guest::take()?;
    let outcome = guest.spawn("echo one; printf two >&2; exit 7")?.finish()?;
    assert_eq!((outcome.stdout.as_str(), outcome.status.code()), ("one\ntwo", Some(7)));

    let sleeper = guest.spawn("echo $$; exec sleep 600")?;
    sleeper.wait_for_output("\n")?;
    let probe = format!("kill -0 {}", sleeper.stdout());
    guest.run(&probe)?;
    drop(sleeper);
    wait_until("the command to die", || Ok(guest.run(&probe).is_err()))
}

#[test]
fn siw_pings_itself() -> Result<()> {
    let guest = Guest::take()?;
    let pings = Pings { count: 5, ..Pings::to(Guest::SIW.v4) };
    let mut server = guest.serve(&pings.server())?;
    pings.check(&guest.spawn(&pings.client())?.succeed_with(&mut server)?)
}

/// Two hosts whose addresses are on a VLAN, on an active-backup bond of two veths.
fn vlan_on_a_bond() -> Result<Pair> {
    let net = Pair { client: Host::new("client")?, server: Host::new("server")? };
    net.client.add_veth("left", &net.server, "left")?;
    net.client.add_veth("right", &net.server, "right")?;
    for (host, nic) in [(&net.client, Pair::CLIENT), (&net.server, Pair::SERVER)] {
        host.ip("link add bond0 type bond mode active-backup miimon 10
                 link set left master bond0
                 link set right master bond0
                 link set bond0 up
                 link add eth0 link bond0 type vlan id 7")?;
        host.ip(&nic.configuration())?;
    }
    net.client.await_link("eth0")?;
    net.server.await_link("eth0")?;
    Ok(net)
}

#[test]
fn a_role_in_the_guest_builds_networks_with_bonds_and_vlans() -> Result<()> {
    let connect = || {
        let net = vlan_on_a_bond()?;
        let listener = net.server.enter(|| Ok(TcpListener::bind((Pair::SERVER.v4, 0))?))?;
        net.client.enter(|| Ok(TcpStream::connect(listener.local_addr()?).map(drop)?))
    };
    let roles = Roles::new(&[("connect", &connect)]);
    Guest::take()?.run(&roles.line("connect")?).map(drop)
}

#[test]
fn uwarp_in_the_guest_pings_uwarp_outside() -> Result<()> {
    let guest = Guest::take()?;
    let pings = Pings::to(Guest::HOST.v4);
    let mut server = uwarp().serve(&guest.host, &pings.server())?;
    pings.check(&guest.spawn(&Guest::under_uwarp(&pings.client())?)?.succeed_with(&mut server)?)
}
