//! What a program sees of paths: its events, its source address and its type of service.

use std::ffi::CString;
use std::net::{IpAddr, SocketAddr};
use std::ptr::null_mut;
use std::time::Duration;

use anyhow::{Context, ensure};
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;
use uwarp_tests::changes::table::*;
use uwarp_tests::changes::traffic::{OPTION_TOS, TOS};
use uwarp_tests::changes::{Change, Programs, Scene, Side, Trial};
use uwarp_tests::client::{Channel, End, Handle, Id, PORT, Setup, check, errno, transfer, zeroed};
use uwarp_tests::*;

fn programs_with(name: &str, value: &str) -> Result<Programs> {
    let programs = Programs::of_this_test()?;
    Ok(Programs { uwarp: Some(own_tcp().with(name, value)), ..programs })
}

/// Starts every variant, so that they can wait out their timers together.
fn trials(change: &Change, programs: &Programs, script: &str) -> Result<Vec<Trial>> {
    let start = |(family, side)| {
        let mut trial = Trial::start(change, programs, family, side)?;
        trial.scene.play(&[script]).map(|()| trial)
    };
    change.variants().map(start).collect()
}

fn await_events(trial: &Trial, wanted: &[rdma_cm_event_type::Type]) -> Result<()> {
    let traffic = &trial.traffic;
    traffic.subject.wait_for("events", || Ok(traffic.events().len() >= wanted.len()))?;
    ensure!(traffic.events() == wanted, "wanted events {wanted:?}, got {:?}", traffic.events());
    Ok(())
}

#[test]
fn a_program_that_asks_hears_of_each_change_once() -> Result<()> {
    let programs = programs_with("UWARP_NOTIFY", "dst")?;
    for (family, side) in ROUTE_REPLACED.variants() {
        let mut trial = Trial::start(&ROUTE_REPLACED, &programs, family, side)?;
        trial.stall(Duration::ZERO, PATIENCE)?.context("the traffic did not resume")?;
        await_events(&trial, &[RDMA_CM_EVENT_ADDR_CHANGE])?;
    }
    Ok(())
}

#[test]
fn connections_and_listeners_hear_that_their_address_has_left_for_good() -> Result<()> {
    let trials = trials(&NOTHING, &Programs::of_this_test()?, "subject address flush dev eth0")?;
    trials.iter().try_for_each(|trial| {
        let ids = if trial.scene.side == Side::Passive { 2 } else { 1 };
        await_events(trial, &[RDMA_CM_EVENT_ADDR_CHANGE].repeat(ids))
    })
}

#[test]
fn a_path_that_stays_dead_flushes_and_disconnects() -> Result<()> {
    let programs = programs_with("UWARP_TIMEOUT", "2s")?;
    let flushed = format!("status {}", ibv_wc_status::IBV_WC_WR_FLUSH_ERR);
    let mut dead = trials(&NOTHING, &programs, CUT)?;
    dead.extend(trials(&NOTHING, &programs, "subject route del default")?);
    dead.iter().try_for_each(|trial| {
        trial.traffic.subject.wait_for_output(&flushed)?;
        await_events(trial, &[RDMA_CM_EVENT_DISCONNECTED])
    })
}

#[test]
fn a_listener_follows_its_address_with_the_same_device() -> Result<()> {
    let address = || Ok::<_, anyhow::Error>(SocketAddr::new(std::env::var("AT")?.parse()?, PORT));
    let listen = || {
        let listening = Channel::new()?;
        let listener = listening.listen(address()?)?;
        // Both are made before the move, and serve a connection on either side of it.
        for mut end in [End::new(Setup::default())?, End::new(Setup::default())?] {
            end.answer(&listening, &[0; 12])?;
            ensure!(ffi!((*end.id().0.raw()).verbs == (*listener.0.raw()).verbs));
            end.qp.receive(0, &[end.memory.sge(0..5)])?;
            end.received.success()?;
            ensure!(end.memory.read(0..5) == b"hello");
        }
        Ok(())
    };
    let connect = || {
        let (end, _) = transfer::connect(address()?)?;
        end.memory.write(0, b"hello");
        end.perform(client::Work::send(&[end.memory.sge(0..5)])).map(drop)
    };
    let roles = Roles::new(&[("listen", &listen), ("connect", &connect)]);
    for family in Family::BOTH {
        let mut scene = Scene::new(family, Side::Passive)?;
        scene.play(ADDRESS_MOVES.set_up)?;
        let uwarp = own_tcp().with("AT", scene.expand("$OWN"));
        let mut listener = roles.serve(&uwarp, &scene.net.client, "listen")?;
        roles.spawn(&uwarp, &scene.net.server, "connect")?.succeed()?;
        wait_until("the first connection to end", || {
            Ok(scene.connection().map_or(true, |it| it.tcp_state != "ESTABLISHED"))
        })?;
        scene.play(ADDRESS_MOVES.lead_in)?;
        scene.play(ADDRESS_MOVES.change)?;
        roles.spawn(&uwarp, &scene.net.server, "connect")?.succeed_with(&mut listener)?;
    }
    Ok(())
}

/// The source of an id that `rdma_getaddrinfo` and `rdma_create_ep` resolve.
fn endpoint_source(from: Option<IpAddr>, to: IpAddr) -> Result<IpAddr> {
    let (node, service) = (CString::new(to.to_string())?, CString::new(PORT.to_string())?);
    let from = from.map(|ip| socket2::SockAddr::from(SocketAddr::new(ip, 0)));
    let mut hints: rdma_addrinfo = zeroed();
    hints.ai_port_space = rdma_port_space::RDMA_PS_TCP as i32;
    if let Some(from) = &from {
        (hints.ai_src_addr, hints.ai_src_len) = (from.as_ptr() as _, from.len());
    }
    let (mut found, mut id) = (null_mut(), null_mut());
    check(ffi!(rdma_getaddrinfo(node.as_ptr(), service.as_ptr(), &hints, &raw mut found)))?;
    check(ffi!(rdma_create_ep(&raw mut id, found, null_mut(), null_mut())))?;
    Ok(Id(Handle::new(id)?).local().context("no source")?.ip())
}

fn resolved_source(from: Option<IpAddr>, to: IpAddr, tos: u8) -> Result<IpAddr> {
    let id = Id::synchronous()?;
    id.set_option(OPTION_TOS, tos)?;
    id.resolve_address(from.map(|ip| (ip, 0).into()), (to, PORT).into())?;
    Ok(id.local().context("no source")?.ip())
}

#[test]
fn the_source_is_the_kernels_choice_unless_one_is_given() -> Result<()> {
    client::alone(|| {
        let host = Host::here();
        let [second, third] = [7, 8].map(|station| Nic::new("eth0", 0, station));
        host.ip(&second.configuration())?;
        host.ip(&third.configuration())?;
        for family in Family::BOTH {
            let [first, second, third, gateway, far] =
                [Pair::CLIENT, second, third, Pair::SERVER, Routed::SERVER]
                    .map(|nic| nic.address(family));
            let flag = if family == Family::V4 { "-4" } else { "-6" };
            host.run(&format!("ip {flag} rule add tos {TOS:#x} table 7"))?;
            host.ip(&format!(
                "route add {far} via {gateway} src {second}
                 route add {far} via {gateway} src {third} table 7"
            ))?;
            for to in [gateway, far] {
                let kernel = std::net::UdpSocket::bind(match family {
                    Family::V4 => "0.0.0.0:0",
                    Family::V6 => "[::]:0",
                })?;
                kernel.connect((to, PORT))?;
                assert_eq!(resolved_source(None, to, 0)?, kernel.local_addr()?.ip());
                assert_eq!(endpoint_source(None, to)?, kernel.local_addr()?.ip());
            }
            assert_eq!(resolved_source(None, far, 0)?, second);
            assert_eq!(resolved_source(None, far, TOS)?, third);
            assert_eq!(resolved_source(Some(first), far, 0)?, first);
            assert_eq!(endpoint_source(Some(first), far)?, first);
        }
        Ok(())
    })
}

#[test]
fn an_address_that_our_tcp_cannot_serve_is_refused_at_once() -> Result<()> {
    client::alone_under(&own_tcp(), || {
        let Nic { v4, v6, .. } = Routed::SERVER;
        Host::here().ip(&format!(
            "tuntap add tunnel mode tun
             link set tunnel up
             address add {v4}/24 dev tunnel
             address add {v6}/64 dev tunnel nodad"
        ))?;
        for family in Family::BOTH {
            let bind = |nic: Nic| Id::synchronous()?.bind((nic.address(family), PORT).into());
            assert_eq!(errno(bind(Pair::SERVER)), libc::EADDRNOTAVAIL);
            assert_eq!(errno(bind(Routed::SERVER)), libc::ENODEV);
            assert_eq!(errno(bind(Pair::CLIENT)), 0);
        }
        Ok(())
    })
}

#[test]
fn the_type_of_service_picks_the_first_route_and_is_in_every_header() -> Result<()> {
    let programs = Programs::of_this_test()?;
    let rule = "subject route add default via $NEW table 7\nsubject rule add tos 0x10 table 7";
    for (family, side) in NOTHING.variants() {
        let mut scene = Scene::new(family, side)?;
        scene.play(&[rule, CUT])?;
        let tap = Tap::start(&scene.net.client, "eth0", Tap::HEADERS)?;
        drop(changes::Traffic::start(&programs, &scene)?);
        let capture = Capture::finish(tap)?;
        // Only the kernel, which resets what the killed programs left, may send anything else.
        let ours = capture.frames().iter().filter(|frame| frame.is_from(&Routed::CLIENT));
        let mut classes: Vec<_> = ours.filter_map(|frame| class_of_tcp(&frame.bytes)).collect();
        classes.dedup();
        assert_eq!(classes, [TOS], "{family:?}, {side:?}");
    }
    Ok(())
}

/// The type of service without its ECN bits, if the frame is a TCP segment other than a reset.
fn class_of_tcp(frame: &[u8]) -> Option<u8> {
    use pnet::packet::ip::IpNextHeaderProtocols::Tcp;
    use pnet::packet::{ipv4::Ipv4Packet, ipv6::Ipv6Packet, tcp};
    let ip = &frame[14..];
    let (protocol, class, start) = match frame[12..14] {
        [0x08, 0x00] => {
            Ipv4Packet::new(ip).map(|ip| (ip.get_next_level_protocol(), ip.get_dscp() << 2, 20))
        }
        [0x86, 0xdd] => {
            Ipv6Packet::new(ip).map(|ip| (ip.get_next_header(), ip.get_traffic_class() & !3, 40))
        }
        _ => None,
    }?;
    let flags = tcp::TcpPacket::new(ip.get(start..)?)?.get_flags();
    (protocol == Tcp && flags & tcp::TcpFlags::RST == 0).then_some(class)
}
