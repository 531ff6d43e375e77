//! Binding, listening, and the port space that is shared with the kernel.

use std::net::{IpAddr, SocketAddrV6};

use crate::prelude::*;

const REUSEADDR: u32 = 1;
const AFONLY: u32 = 2;

/// The addresses of the host that [`alone`] makes, IPv4 first.
fn own_addresses() -> [IpAddr; 4] {
    [
        Ipv4Addr::LOCALHOST.into(),
        Pair::CLIENT.v4.into(),
        Ipv6Addr::LOCALHOST.into(),
        Pair::CLIENT.v6.into(),
    ]
}

#[test]
fn one_process_connects_to_itself_at_each_of_its_addresses() -> Result<()> {
    alone(|| {
        for ip in own_addresses() {
            let (address, listening) = (SocketAddr::new(ip, PORT), Channel::new()?);
            let listener = listening.listen(address)?;
            assert_eq!(ffi!((*listener.0.raw()).verbs).is_null(), ip.is_loopback());
            let (a, b) = reach(address, &listening)?;
            assert_eq!((a.id().peer(), b.id().local()), (Some(address), Some(address)));
            assert_eq!(a.id().local(), b.id().peer());
        }
        Ok(())
    })
}

#[test]
fn two_processes_on_one_host_connect_at_each_of_its_addresses() -> Result<()> {
    let address =
        || Ok::<_, anyhow::Error>(SocketAddr::new(std::env::var("ADDRESS")?.parse()?, PORT));
    let roles = Roles::new(&[
        ("server", &|| transfer::serve(address()?).map(|rounds| assert_eq!(rounds, 20))),
        ("client", &|| transfer::drive(address()?, |round| round < 20)),
    ]);
    let net = Pair::new()?;
    for ip in own_addresses() {
        let uwarp = uwarp().with("ADDRESS", ip.to_string());
        let mut server = roles.serve(&uwarp, &net.client, "server")?;
        roles.spawn(&uwarp, &net.client, "client")?.succeed_with(&mut server)?;
    }
    Ok(())
}

#[test]
fn a_wildcard_listener_has_no_device_and_takes_every_address_of_its_family() -> Result<()> {
    alone(|| {
        let listening = Channel::new()?;
        let listener = listening.listen((Ipv4Addr::UNSPECIFIED, PORT).into())?;
        assert!(ffi!((*listener.0.raw()).verbs).is_null());
        for ip in &own_addresses()[..2] {
            let (_, b) = reach((*ip, PORT).into(), &listening)?;
            assert_eq!(b.id().local(), Some((*ip, PORT).into()));
        }
        is_refused((Ipv6Addr::LOCALHOST, PORT).into())
    })
}

#[test]
fn an_ipv6_wildcard_takes_ipv4_too_unless_afonly_is_set() -> Result<()> {
    alone(|| {
        let listening = Channel::new()?;
        listening.listen((Ipv6Addr::UNSPECIFIED, PORT + 1).into())?;
        for ip in own_addresses() {
            reach((ip, PORT + 1).into(), &listening)?;
        }

        let only = listening.id()?;
        only.set_option(AFONLY, 1i32)?;
        only.bind((Ipv6Addr::UNSPECIFIED, PORT).into()).and(only.listen(0))?;
        reach((Ipv6Addr::LOCALHOST, PORT).into(), &listening)?;
        is_refused(LOOPBACK)?;
        listening.listen((Ipv4Addr::UNSPECIFIED, PORT).into())?;
        reach(LOOPBACK, &listening).map(drop)
    })
}

#[test]
fn an_id_on_one_familys_wildcard_cannot_reach_the_other_family() -> Result<()> {
    alone(|| {
        let id = Channel::new()?.id()?;
        id.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
        let other = (Ipv6Addr::LOCALHOST, PORT).into();
        assert_eq!(errno(id.resolve_address(None, other)), libc::EINVAL);
        Ok(id.resolve_address(None, LOOPBACK)?)
    })
}

#[test]
fn link_local_addresses_connect_on_the_named_link() -> Result<()> {
    let server = || {
        let link = ffi!(libc::if_nametoindex(c"eth0".as_ptr()));
        SocketAddr::from(SocketAddrV6::new("fe80::2".parse().unwrap(), PORT, 0, link))
    };
    let roles = Roles::new(&[
        ("server", &|| transfer::serve(server()).map(|rounds| assert_eq!(rounds, 20))),
        ("client", &|| transfer::drive(server(), |round| round < 20)),
    ]);
    let net = Pair::new()?;
    net.client.ip("address add fe80::1/64 dev eth0 nodad")?;
    net.server.ip("address add fe80::2/64 dev eth0 nodad")?;
    let mut server = roles.serve(&uwarp(), &net.server, "server")?;
    roles.spawn(&uwarp(), &net.client, "client")?.succeed_with(&mut server).map(drop)
}

#[test]
fn port_zero_and_an_unbound_listener_get_free_ports() -> Result<()> {
    alone(|| {
        let listening = Channel::new()?;
        let unbound = listening.id()?;
        unbound.listen(0)?;
        let ids = [listening.listen((Ipv4Addr::LOCALHOST, 0).into())?, unbound];
        let ports = ids.map(|id| id.local().unwrap().port());
        assert!(ports[0] != ports[1] && !ports.contains(&0));
        ports
            .into_iter()
            .try_for_each(|port| reach((Ipv4Addr::LOCALHOST, port).into(), &listening).map(drop))
    })
}

#[test]
fn a_port_is_either_the_kernels_or_ours() -> Result<()> {
    alone(|| {
        let channel = Channel::new()?;
        let kernel = TcpListener::bind(LOOPBACK)?;
        assert_eq!(errno(channel.listen(LOOPBACK)), EADDRINUSE);
        drop(kernel);
        channel.listen(LOOPBACK)?;
        assert_eq!(errno(TcpListener::bind(LOOPBACK)), EADDRINUSE);
        assert_eq!(errno(channel.listen(LOOPBACK)), EADDRINUSE);

        let (a, _) = reach(LOOPBACK, &channel)?;
        assert_eq!(errno(TcpListener::bind(a.id().local().unwrap())), EADDRINUSE);
        Ok(())
    })
}

#[test]
fn reuseaddr_lets_ids_share_an_address_that_none_listens_on() -> Result<()> {
    alone(|| {
        let channel = Channel::new()?;
        let bind = |reuse: i32| {
            let id = channel.id()?;
            id.set_option(REUSEADDR, reuse).and(id.bind(LOOPBACK)).map(|()| id)
        };
        let (first, second) = (bind(1)?, bind(1)?);
        assert_eq!(errno(bind(0)), EADDRINUSE);
        second.destroy()?;
        first.listen(0)?;
        assert_eq!(errno(bind(1).and_then(|id| id.listen(0))), EADDRINUSE);
        reach(LOOPBACK, &channel).map(drop)
    })
}

#[test]
fn a_port_can_be_bound_again_at_once() -> Result<()> {
    alone(|| {
        let listening = Channel::new()?;
        for _ in 0..20 {
            let listener = listening.listen(LOOPBACK)?;
            let (a, b) = reach(LOOPBACK, &listening)?;
            b.id().disconnect()?;
            a.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
            a.destroy().and(b.destroy())?;
            listener.destroy()?;
        }
        Ok(())
    })
}

#[test]
fn a_request_that_comes_between_two_listeners_keeps_its_place() -> Result<()> {
    alone(|| {
        let (mut early, mut late) = (End::new(Setup::default())?, End::new(Setup::default())?);
        let listening = Channel::new()?;
        let listener = listening.listen(LOOPBACK)?;
        let _holds_the_port = reach(LOOPBACK, &listening)?;
        listener.destroy()?;
        // A refusal takes as long as a request may wait, so the listener is now long gone.
        is_refused(LOOPBACK)?;
        early.dial(LOOPBACK, b"early")?;
        // Polling takes in the SYN.
        assert_eq!(ffi!(ibv_poll_cq(early.sent.0.raw(), 1, &mut zeroed())), 0);
        listening.listen(LOOPBACK)?;
        late.dial(LOOPBACK, b"late")?;
        for name in ["early", "late"] {
            let request = listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?;
            assert_eq!(request.private_data, name.as_bytes());
        }
        Ok(())
    })
}

#[test]
fn a_given_source_is_used_and_a_foreign_one_refused() -> Result<()> {
    alone(|| {
        let channel = Channel::new()?;
        let (source, peer) =
            (SocketAddr::from((Pair::CLIENT.v4, 4000)), SocketAddr::from((Pair::SERVER.v4, PORT)));
        assert_eq!(errno(channel.id()?.bind(peer)), libc::EADDRNOTAVAIL);
        assert_eq!(errno(channel.id()?.resolve_address(Some(peer), source)), libc::EADDRNOTAVAIL);

        let id = channel.id()?;
        id.resolve_address(Some(source), peer)?;
        channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED)?;
        assert_eq!((id.local(), id.peer()), (Some(source), Some(peer)));
        assert_eq!(channel.resolve(peer)?.local().map(|chosen| chosen.ip()), Some(source.ip()));
        Ok(())
    })
}

#[test]
fn a_closed_listeners_port_is_free_at_once_if_it_has_no_connection() -> Result<()> {
    alone(|| {
        Channel::new()?.listen(LOOPBACK)?.destroy()?;
        Ok(TcpListener::bind(LOOPBACK).map(drop)?)
    })
}

#[test]
fn only_a_host_that_is_connected_waits_for_a_closed_listener_to_return() -> Result<()> {
    alone(|| {
        let (anywhere, listening) = ((Ipv4Addr::UNSPECIFIED, PORT).into(), Channel::new()?);
        let listener = listening.listen(anywhere)?;
        let _holds_the_port = reach(LOOPBACK, &listening)?;
        listener.destroy()?;
        let mut stranger = end()?;
        stranger.dial((Pair::CLIENT.v4, PORT).into(), &[])?;
        // Far less than a request may wait, so the new listener would get one that had been kept.
        let refused = is_readable(stranger.events.fd(), 5 * A_WHILE);
        listening.listen(anywhere)?;
        anyhow::ensure!(refused || !is_readable(listening.fd(), A_WHILE), "the request was kept");
        assert_eq!(stranger.events.expect(RDMA_CM_EVENT_REJECTED)?.status, -ECONNREFUSED);
        Ok(())
    })
}
