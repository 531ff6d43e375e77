//! Paths that our own TCP cannot serve, in a process that has it: tun, and an encapsulating route.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::thread;

use uwarp_tests::client::zeroed;

use crate::prelude::*;

/// The two ends of any tunnel.
pub(crate) const ENDS: [Nic; 2] = [Nic::new("tunnel", 1, 1), Nic::new("tunnel", 1, 2)];

/// Gives an interface that has no MAC its addresses.
pub(crate) fn configure(host: &Host, Nic { name, v4, v6, .. }: &Nic) -> Result<()> {
    host.ip(&format!(
        "link set {name} up\naddress add {v4}/24 dev {name}\naddress add {v6}/64 dev {name} nodad"
    ))
    .map(drop)
}

/// Joins two hosts by tun devices, whose packets threads carry until the test ends.
fn add_tun(net: &Pair) -> Result<()> {
    let open = |host: &Host, nic: &Nic| -> Result<File> {
        let device = host.enter(|| {
            let device = File::options().read(true).write(true).open("/dev/net/tun")?;
            let mut request: libc::ifreq = zeroed();
            request.ifr_name.iter_mut().zip(nic.name.bytes()).for_each(|(to, it)| *to = it as _);
            request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as _;
            ensure!(
                ffi!(libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &request)) == 0,
                "no tun"
            );
            Ok(device)
        })?;
        configure(host, nic).map(|()| device)
    };
    let (near, far) = (open(&net.client, &ENDS[0])?, open(&net.server, &ENDS[1])?);
    for (mut from, mut to) in [(near.try_clone()?, far.try_clone()?), (far, near)] {
        thread::spawn(move || {
            let mut packet = [0; 2048];
            while let Ok(length) = from.read(&mut packet) {
                _ = to.write(&packet[..length]);
            }
        });
    }
    Ok(())
}

#[test]
fn one_wildcard_listener_serves_ethernet_and_a_tunnel_that_comes_later() -> Result<()> {
    let (net, uwarp) = (Pair::new()?, uwarp());
    let server = uwarp.serve(&net.server, "rping -s -P -V -S 60000 -a ::")?;
    let mut clients = Vec::new();
    let mut ping = |address: IpAddr, reason| {
        let client = uwarp.spawn(&net.client, &format!("rping -c -V -S 60000 -a {address}"))?;
        progresses(&net.client, &client).with_context(|| format!("{address}: {server}"))?;
        is_carried(&net.client, &client, reason).map(|()| clients.push(client))
    };
    ping(Pair::SERVER.v4.into(), None)?;
    add_tun(&net)?;
    ping(ENDS[1].v4.into(), BY_PATH)?;
    ping(ENDS[1].v6.into(), BY_PATH)?;
    ping(Pair::SERVER.v6.into(), None)?;
    clients.iter().try_for_each(|client| progresses(&net.client, client))?;

    let report = net.server.reports()?.pop().context("the server does not answer")?;
    ensure!(report.connections.len() == clients.len(), "{report:#?}");
    for connection in report.connections {
        let is_tunnelled =
            Family::BOTH.iter().any(|&it| ENDS[1].address(it) == connection.local.ip());
        ensure!((connection.transport == Transport::Kernel) == is_tunnelled, "{connection:#?}");
    }
    Ok(())
}

#[test]
fn a_tunnels_address_can_be_bound_from_afar_and_from_its_own_host() -> Result<()> {
    let net = Pair::new()?;
    add_tun(&net)?;
    for client in [&net.client, &net.server] {
        Pings::to(ENDS[1].v4).run(&uwarp(), client, &net.server)?;
    }
    pings([(&net.server, &uwarp()), (&net.server, &uwarp())], ENDS[1].v6.into(), [BY_PATH; 2])
}

#[test]
fn queue_pairs_and_datagrams_find_each_other_through_a_tunnel() -> Result<()> {
    let net = Pair::new()?;
    add_tun(&net)?;
    let listing = uwarp().spawn(&net.client, "ibv_devinfo -v")?.succeed()?;
    let mut gids = listing.lines().filter(|line| line.contains("GID["));
    let index =
        gids.position(|line| line.contains(&ENDS[0].v4.to_string())).context(listing.clone())?;
    for tool in ["ibv_rc_pingpong", "ibv_ud_pingpong -s 512", "ibv_ud_pingpong -s 512 -e"] {
        let (line, before) = (format!("{tool} -c -g {index}"), net.client.traffic("tunnel")?.sent);
        let mut server = uwarp().spawn(&net.server, &line)?;
        server.wait_for("its control port", || net.server.tcp_listens_on(18515))?;
        let client = format!("{line} {}", Pair::SERVER.v4);
        uwarp().spawn(&net.client, &client)?.succeed_with(&mut server)?;
        ensure!(net.client.traffic("tunnel")?.sent >= before + 512_000, "{tool} went another way");
    }
    Ok(())
}

#[test]
fn own_refuses_a_tunnel_and_says_why() -> Result<()> {
    let net = Pair::new()?;
    add_tun(&net)?;
    let refused = own_tcp().spawn(&net.client, &Pings::to(ENDS[1].v4).client())?.finish()?;
    ensure!(refused.stderr.contains("neither plain Ethernet"), "{refused:?}");
    let route = format!("route {}", ENDS[1].v4);
    ensure!(!net.client.start(own_tcp().command(&route)?)?.finish()?.status.success());
    let text = net.client.start(uwarp().command(&route)?)?.succeed()?;
    ensure!(text.contains("on a kernel socket, since the path is not plain Ethernet"), "{text}");
    Ok(())
}

/// The encapsulation is only metadata on a veth, so the other end sees plain frames.
#[test]
fn an_encapsulating_route_takes_a_kernel_socket_at_either_end() -> Result<()> {
    for is_at_client in [true, false] {
        let net = Pair::new()?;
        let (host, peer) =
            if is_at_client { (&net.client, Pair::SERVER) } else { (&net.server, Pair::CLIENT) };
        host.ip(&format!("route add {0} encap ip id 1 dst {0} dev eth0", peer.v4))?;
        let reasons = [is_at_client, !is_at_client].map(|it| BY_PATH.filter(|_| it));
        pings([(&net.client, &uwarp()), (&net.server, &uwarp())], Pair::SERVER.v4.into(), reasons)?;
    }
    Ok(())
}
