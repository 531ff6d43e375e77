//! uwarp resets its own dead connections, and no other that passes a port of its own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use socket2::{Domain, Socket, Type};
use uwarp_tests::{Nic, Process};

use crate::prelude::*;

const BOUND: &str = "The port is bound.";
const BRIDGE: Nic = Nic::new("eth1", 1, 1);
const CONTAINER: Nic = Nic::new("eth0", 1, 2);

/// Puts a container behind the server, which treats it by one rule of NAT.
fn container(net: &Pair, hook: &str, rule: &str) -> Result<Host> {
    let container = Host::new("container")?;
    net.server.connect(&BRIDGE, &container, &CONTAINER)?;
    container.route_via(&BRIDGE)?;
    net.server.sysctl("net.ipv4.ip_forward", "1")?;
    let chain = format!("chain nat {{ type nat hook {hook} priority 0; {rule}; }};");
    net.server.run(&format!("nft 'table ip nat {{ {chain} }}'"))?;
    Ok(container)
}

fn only_bind() -> Result<()> {
    Channel::new()?.id()?.bind(SERVER)?;
    println!("{BOUND}");
    loop {
        std::thread::park();
    }
}

fn start_binder(roles: &Roles, host: &Host) -> Result<Process> {
    let binder = roles.spawn(&own_tcp(), host, "binder")?;
    binder.wait_for_output(BOUND).map(|()| binder)
}

/// Passes bytes both ways, with pauses in which a RST would arrive.
fn converse<'a>(mut a: &'a TcpStream, mut b: &'a TcpStream) -> Result<()> {
    for _ in 0..6 {
        b.set_read_timeout(Some(PATIENCE))?;
        a.write_all(b"x")?;
        b.read_exact(&mut [0])?;
        std::thread::sleep(A_WHILE / 2);
        (a, b) = (b, a);
    }
    Ok(())
}

#[test]
fn a_masqueraded_connection_from_a_port_that_uwarp_holds_carries_on() -> Result<()> {
    let roles = Roles::new(&[("server", &serve_all)]);
    let net = Pair::new()?;
    let container = container(&net, "postrouting", "oifname eth0 masquerade")?;
    let connect = |far_port: u16| -> Result<_> {
        let far = SocketAddr::from((Pair::CLIENT.v4, far_port));
        let listener = net.client.enter(|| Ok(TcpListener::bind(far)?))?;
        let near = container.enter(|| Ok(Socket::new(Domain::IPV4, Type::STREAM, None)?))?;
        near.set_reuse_address(true)?;
        near.bind(&SocketAddr::from((CONTAINER.v4, PORT)).into())?;
        near.connect(&far.into())?;
        let (far, seen_from) = listener.accept()?;
        assert_eq!(seen_from, SERVER);
        Ok((TcpStream::from(near), far))
    };
    let older = connect(8000)?;
    let _server = roles.serve(&own_tcp(), &net.server, "server")?;
    let newer = connect(8001)?;
    [older, newer].iter().try_for_each(|(near, far)| converse(near, far))
}

#[test]
fn a_published_port_stays_reachable_while_uwarp_is_bound_to_its_number() -> Result<()> {
    let roles = Roles::new(&[("binder", &only_bind)]);
    let net = Pair::new()?;
    let publish = format!("tcp dport {PORT} dnat to {}", CONTAINER.v4);
    let container = container(&net, "prerouting", &publish)?;
    let listener = container.enter(|| Ok(TcpListener::bind((CONTAINER.v4, PORT))?))?;
    let _binder = start_binder(&roles, &net.server)?;
    let client = net.client.enter(|| Ok(TcpStream::connect(SERVER)?))?;
    converse(&client, &listener.accept()?.0)?;
    // A RST for the SYN would have lost the race with the container's answer, and gone unnoticed.
    let counters = net.client.run("nstat --ignore --noupdate --zeros TcpInSegs")?;
    let sent = container.run("nstat --ignore --noupdate --zeros TcpOutSegs")?;
    assert_eq!(counters.split_whitespace().nth(2), sent.split_whitespace().nth(2));
    Ok(())
}

#[test]
fn a_port_that_is_bound_and_leads_nowhere_refuses_connections() -> Result<()> {
    let client = || {
        let mut end = End::new(Setup::default())?;
        end.dial(SERVER, &[])?;
        assert_eq!(end.events.expect(RDMA_CM_EVENT_REJECTED)?.status, -libc::ECONNREFUSED);
        Ok(())
    };
    let roles = Roles::new(&[("binder", &only_bind), ("client", &client)]);
    let net = Pair::new()?;
    let _binder = start_binder(&roles, &net.server)?;
    roles.spawn(&own_tcp(), &net.client, "client")?.succeed().map(drop)
}

#[test]
fn a_restarted_server_resets_the_connections_of_the_one_before() -> Result<()> {
    let client = || {
        let (end, remote) = transfer::connect(SERVER)?;
        end.perform(Work::write(&[], remote))?;
        // Stopped, it cannot draw the kernel's RST while the port is free.
        ffi!(libc::raise(libc::SIGSTOP));
        end.qp.post(Work::write(&[], remote))?;
        end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
    };
    let roles = Roles::new(&[("server", &serve_all), ("client", &client)]);
    let net = Pair::new()?;
    let first = roles.serve(&own_tcp(), &net.server, "server")?;
    let mut client = roles.spawn(&own_tcp(), &net.client, "client")?;
    client.wait_until_stopped()?;
    drop(first);
    let _second = roles.serve(&own_tcp(), &net.server, "server")?;
    client.signal(Signal::SIGCONT)?;
    client.succeed().map(drop)
}
