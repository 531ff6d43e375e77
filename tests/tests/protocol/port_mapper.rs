//! The port mapper, against a scripted one on a kernel UDP socket.

use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};

use anyhow::Context;

use crate::prelude::*;

const MAPPER_PORT: u16 = 3935;
const ROUTES: [Route; 2] =
    [LAN, Route { program: IpAddr::V6(Pair::CLIENT.v6), peer: IpAddr::V6(Pair::SERVER.v6) }];

const QUESTION: u8 = 0;
const ACCEPT: u8 = 1;
const ACKNOWLEDGEMENT: u8 = 2;
const REFUSAL: u8 = 3;

fn message(kind: u8, handle: &[u8], caller: SocketAddr, listener: SocketAddr) -> Vec<u8> {
    let padded = |end: SocketAddr| match end.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let first = kind << 4 | if caller.is_ipv4() { 4 } else { 6 };
    let (mapped_port, mapped_ip) =
        if kind == QUESTION { (caller.port(), padded(caller)) } else { (0, Vec::new()) };
    let ports = [mapped_port, listener.port(), caller.port()].map(u16::to_be_bytes);
    [&[first, 0], ports.as_flattened(), handle, &padded(caller), &padded(listener), &mapped_ip]
        .concat()
}

struct Mapper(UdpSocket);

impl Mapper {
    fn start(route: Route) -> Result<Self> {
        let socket = route.on_the_peers_host(|| Ok(UdpSocket::bind((route.peer, MAPPER_PORT))?))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(socket))
    }

    fn receive(&self) -> Result<(Vec<u8>, SocketAddr)> {
        let mut bytes = [0; 100];
        let (length, from) = self.0.recv_from(&mut bytes).context("no datagram came")?;
        Ok((bytes[..length].to_vec(), from))
    }

    /// Takes the datagrams that have come, and counts them.
    fn drain(&self) -> Result<usize> {
        self.0.set_nonblocking(true)?;
        let count = std::iter::from_fn(|| self.receive().ok()).count();
        self.0.set_nonblocking(false)?;
        Ok(count)
    }

    /// Answers the question of `end`, which has dialled `asked`.
    fn answer(&self, end: &End, asked: SocketAddr, kind: u8, port: u16) -> Result<()> {
        let caller = end.id().local().context("unbound")?;
        // An earlier connection may still be asking.
        let is_its =
            |(bytes, _): &(Vec<u8>, _)| bytes[4..8] == message(QUESTION, &[], caller, asked)[4..8];
        let (question, from) =
            eventually("its question", || Ok(Some(self.receive()?).filter(is_its)))?;
        let (handle, found) = (&question[8..16], SocketAddr::new(asked.ip(), port));
        assert_eq!(question, message(QUESTION, handle, caller, asked));
        self.0.send_to(&message(kind, handle, caller, found), from)?;
        // A slow test may draw the question again first.
        while kind == ACCEPT && self.receive()?.0 != message(ACKNOWLEDGEMENT, handle, caller, found)
        {
        }
        Ok(())
    }
}

fn dial(address: SocketAddr) -> Result<End> {
    let mut end = End::new(Setup::default())?;
    end.dial(address, b"ask").map(|()| end)
}

fn is_refused(end: &End) -> Result<()> {
    assert_eq!(end.events.expect(RDMA_CM_EVENT_REJECTED)?.status, -libc::ECONNREFUSED);
    Ok(())
}

/// Sends `end` to a new listener, and checks that the program still sees the port that it named.
fn redirect(route: Route, mapper: &Mapper, end: &End, asked: SocketAddr) -> Result<()> {
    let door = route.door()?;
    mapper.answer(end, asked, ACCEPT, door.0.local_addr()?.port())?;
    let (mut peer, request) = door.answer(&Hello::revision_1())?;
    assert_eq!((request.revision, &request.data[..]), (2, &b"ask"[..]));
    end.events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
    assert_eq!((end.id().peer(), end.id().local()), (Some(asked), peer.socket.peer_addr().ok()));
    converse(end, &mut peer)
}

#[test]
fn a_refused_connection_goes_to_the_port_that_the_mapper_names() -> Result<()> {
    scripted(|| {
        for route in ROUTES {
            let (mapper, asked) = (Mapper::start(route)?, SocketAddr::new(route.peer, PORT));
            redirect(route, &mapper, &dial(asked)?, asked)?;
        }
        Ok(())
    })
}

#[test]
fn a_connection_that_meets_a_tcp_service_goes_to_the_mapped_port() -> Result<()> {
    scripted(|| {
        let services: [fn(&TcpListener) -> Result<()>; 3] = [
            |_silent| Ok(()),
            |closing| Ok(closing.accept().map(drop)?),
            |greeting| Ok(greeting.accept()?.0.write_all(b"220 ready\r\n")?),
        ];
        let mapper = Mapper::start(LAN)?;
        for serve in services {
            let service = LAN.door()?.0;
            let asked = service.local_addr()?;
            let end = dial(asked)?;
            serve(&service)?;
            redirect(LAN, &mapper, &end, asked)?;
        }
        Ok(())
    })
}

#[test]
fn a_connection_whose_syn_is_dropped_goes_to_the_mapped_port() -> Result<()> {
    let stage = Stage::new(|| {
        let (mapper, asked) = (Mapper::start(LAN)?, SocketAddr::new(LAN.peer, PORT));
        redirect(LAN, &mapper, &dial(asked)?, asked)
    })?;
    stage.net.server.run(&format!(
        "nft 'table ip t {{ chain c {{ type filter hook input priority 0; tcp dport {PORT} drop; }}; }}'"
    ))?;
    stage.play().map(drop)
}

#[test]
fn an_id_that_goes_while_it_waits_for_the_mapper_frees_its_port() -> Result<()> {
    scripted(|| {
        let (mapper, end) = (Mapper::start(LAN)?, dial((LAN.peer, PORT).into())?);
        let local = end.id().local().context("unbound")?;
        mapper.receive()?;
        end.destroy()?;
        eventually("the port to be free", || Ok(TcpListener::bind(local).ok())).map(drop)
    })
}

#[test]
fn a_connection_that_is_answered_asks_no_mapper() -> Result<()> {
    scripted(|| {
        let mapper = Mapper::start(LAN)?;
        // A busy machine may make the peer look silent, but not every time.
        eventually("a connection without a question", || {
            let mut opened = LAN.connect(&Hello::revision_1(), &[])?;
            converse(&opened.end, &mut opened.peer)?;
            std::thread::sleep(A_WHILE * 2);
            Ok((mapper.drain()? == 0).then_some(()))
        })
    })
}

#[test]
fn a_slow_listener_that_the_mapper_has_not_moved_keeps_its_connection() -> Result<()> {
    scripted(|| {
        let mapper = Mapper::start(LAN)?;
        for kind in [ACCEPT, REFUSAL] {
            let (end, door) = LAN.dial(&[])?;
            let ((mut peer, _), asked) = (door.open()?, door.0.local_addr()?);
            mapper.answer(&end, asked, kind, asked.port())?;
            peer.put(&Hello::revision_1().bytes(REPLY))?;
            end.events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
        }
        Ok(())
    })
}

#[test]
fn a_refusal_stands_if_the_mapper_knows_no_such_listener_or_there_is_no_mapper() -> Result<()> {
    scripted(|| {
        let (mapper, asked) = (Mapper::start(LAN)?, SocketAddr::new(LAN.peer, PORT));
        let end = dial(asked)?;
        mapper.answer(&end, asked, REFUSAL, PORT)?;
        is_refused(&end)?;
        drop(mapper);
        // More than the peer's kernel answers with ICMP.
        (0..20).try_for_each(|_| is_refused(&dial(asked)?))
    })
}

#[test]
fn a_silent_mapper_is_left_alone_for_a_while() -> Result<()> {
    scripted(|| {
        let (mapper, asked) = (Mapper::start(LAN)?, SocketAddr::new(LAN.peer, PORT));
        is_refused(&dial(asked)?)?;
        assert!(mapper.drain()? >= 3);
        is_refused(&dial(asked)?)?;
        assert_eq!(mapper.drain()?, 0);
        eventually("the mapper to be asked again", || {
            std::thread::sleep(A_WHILE);
            is_refused(&dial(asked)?)?;
            Ok((mapper.drain()? > 0).then_some(()))
        })
    })
}

/// Asks the program's host about each port, and returns those that it confirms.
fn confirmed(route: Route, ports: &[u16]) -> Result<Vec<u16>> {
    let (mapper, caller) = (Mapper::start(route)?, SocketAddr::new(route.peer, 40_000));
    let about = |kind, port| message(kind, b"a handle", caller, (route.program, port).into());
    mapper.0.send_to(b"not a question", (route.program, MAPPER_PORT))?;
    for &port in ports {
        mapper.0.send_to(&about(QUESTION, port), (route.program, MAPPER_PORT))?;
    }
    mapper.0.set_read_timeout(Some(A_WHILE * 5))?;
    let mut confirmed = Vec::new();
    while let Ok((answer, from)) = mapper.receive() {
        let port = number(&answer[4..6]) as u16;
        assert_eq!((answer, from), (about(ACCEPT, port), (route.program, MAPPER_PORT).into()));
        confirmed.push(port);
    }
    Ok(confirmed)
}

#[test]
fn a_process_confirms_its_own_listeners_and_is_silent_about_other_ports() -> Result<()> {
    scripted(|| {
        let channel = Channel::new()?;
        for route in ROUTES {
            channel.listen((route.program, PORT).into())?;
            channel.id()?.bind((route.program, PORT + 1).into())?;
            let heard = eventually("an answer", || {
                Ok(Some(confirmed(route, &[PORT + 2, PORT + 1, PORT])?).filter(|it| !it.is_empty()))
            })?;
            assert_eq!(heard, [PORT]);
        }
        Ok(())
    })
}

#[test]
fn a_peer_that_is_not_allowed_learns_of_no_listener() -> Result<()> {
    let script = || {
        let channel = Channel::new()?;
        channel.listen((LAN.program, PORT).into())?;
        assert!(confirmed(LAN, &[PORT])?.is_empty());
        Ok(())
    };
    Stage::new(script)?.with("UWARP_ALLOW", "198.51.100.0/24").play().map(drop)
}
