//! Idle processes share a fanout group, and none depends on another for its frames.

use std::collections::{BTreeMap, BTreeSet};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixListener};

use uwarp_tests::{Pings, Process, Program, wait_until};

use crate::daemons::{are_untouched, daemonise, engine_threads};
use crate::prelude::*;

/// Enough to make a host crowded.
const CROWD: usize = 10;

/// Stock servers that each wait for one client.
struct Idlers<'a> {
    net: &'a Pair,
    /// By port.
    servers: BTreeMap<u16, (Pings, Process)>,
    next_port: u16,
}

/// A member of a group, as its socket's name gives it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    group: u16,
    place: usize,
    first_port: Option<u16>,
}

impl<'a> Idlers<'a> {
    fn start(net: &'a Pair, count: usize) -> Result<Self> {
        let mut idlers = Self { net, servers: BTreeMap::new(), next_port: 9000 };
        (0..count).try_for_each(|_| idlers.add())?;
        Ok(idlers)
    }

    fn add(&mut self) -> Result<()> {
        let families: [IpAddr; 2] = [Pair::SERVER.v4.into(), Pair::SERVER.v6.into()];
        let port = self.next_port;
        let pings = Pings { port, ..Pings::to(families[usize::from(port % 2)]) };
        self.servers.insert(port, (pings, own_tcp().serve(&self.net.server, &pings.server())?));
        self.next_port += 1;
        Ok(())
    }

    /// Waits until all are members, and gives their ports in the order of their places.
    fn settle(&self) -> Result<Vec<u16>> {
        let ports = || -> Result<Vec<u16>> {
            let ports = members(&self.net.server)?.into_iter().filter_map(|it| it.first_port);
            Ok(ports.filter(|port| self.servers.contains_key(port)).collect())
        };
        let count = self.servers.len();
        wait_until("all to share", || {
            Ok(ports()?.len() == count && suspended(&self.net.server)? >= count)
        })?;
        ports()
    }

    fn signal(&self, port: u16, signal: Signal) -> Result<()> {
        self.servers[&port].1.signal(signal)
    }

    fn kill(&mut self, port: u16) -> Result<()> {
        self.signal(port, Signal::SIGKILL)?;
        self.servers.remove(&port).context("no such server")?.1.finish().map(drop)
    }

    /// Has one serve a client, after which it exits.
    fn visit(&mut self, port: u16) -> Result<()> {
        let (pings, mut server) = self.servers.remove(&port).context("no such server")?;
        let mut client = own_tcp().spawn(&self.net.client, &pings.client())?;
        pings.check(&client.succeed_with(&mut server)?)
    }
}

fn members(host: &Host) -> Result<BTreeSet<Member>> {
    let member = |row: &str| {
        let mut fields = row.split_once("@uwarp/fanout/")?.1.split(['/', '-']).skip(1);
        let (group, place) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Member { group, place, first_port: fields.next()?.parse().ok() })
    };
    Ok(host.proc_net("unix")?.lines().filter_map(member).collect())
}

fn groups(host: &Host) -> Result<usize> {
    Ok(BTreeSet::from_iter(members(host)?.iter().map(|member| member.group)).len())
}

/// How many rings are bound to the ethertype that no frame has.
fn suspended(host: &Host) -> Result<usize> {
    let is_suspended = |row: &&str| row.split_whitespace().nth(3) == Some("88b5");
    Ok(host.proc_net("packet")?.lines().filter(is_suspended).count())
}

/// For a role beside the idlers: waits until its own ring is suspended too.
fn fall_idle() -> Result<()> {
    wait_until("the ring to be suspended", || Ok(suspended(&Host::here())? == CROWD + 1))
}

/// Plays `role` beside the idlers, with a server on the other host.
fn among_idlers(role: impl Fn() -> Result<()>) -> Result<()> {
    let roles = Roles::new(&[("role", &role), ("server", &serve_all)]);
    let net = Pair::new()?;
    let _server = roles.serve(&own_tcp(), &net.client, "server")?;
    let idlers = Idlers::start(&net, CROWD)?;
    idlers.settle()?;
    roles.spawn(&own_tcp(), &net.server, "role")?.succeed().map(drop)
}

const FAR_SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Pair::CLIENT.v4), PORT);

#[test]
fn idle_servers_share_one_group_and_each_gets_its_clients() -> Result<()> {
    let net = Pair::new()?;
    let mut idlers = Idlers::start(&net, CROWD)?;
    let ports = idlers.settle()?;
    assert_eq!(groups(&net.server)?, 1);
    // From the last on, so that each is still a member when its client comes.
    for (others, &port) in ports.iter().enumerate().rev() {
        idlers.visit(port)?;
        assert_eq!(members(&net.server)?.len(), others);
    }
    wait_until("the last ring to close", || Ok(suspended(&net.server)? == 0))
}

#[test]
fn a_killed_or_stopped_member_costs_no_other_its_clients() -> Result<()> {
    let net = Pair::new()?;
    let mut idlers = Idlers::start(&net, CROWD + 5)?;
    let ports = idlers.settle()?;
    let (first, stopped, last) = (ports[0], ports[3], ports[CROWD + 4]);
    idlers.signal(stopped, Signal::SIGSTOP)?;
    // The kernel gives the last member its place.
    idlers.kill(first)?;
    idlers.visit(last)?;
    idlers.add()?;
    let ports = idlers.settle()?;
    idlers.visit(*ports.iter().rfind(|&&port| port != stopped).context("no member")?)?;
    idlers.signal(stopped, Signal::SIGCONT)?;
    idlers.visit(stopped)
}

#[test]
fn a_process_takes_no_place_that_the_names_have_wrong() -> Result<()> {
    let net = Pair::new()?;
    let mut idlers = Idlers::start(&net, CROWD)?;
    let ports = idlers.settle()?;
    let group = members(&net.server)?.first().context("no member")?.group;
    let name = format!("uwarp/fanout/{}/{group}/{CROWD}/", ffi!(libc::geteuid()));
    let address = net::SocketAddr::from_abstract_name(name)?;
    let _no_member = net.server.enter(|| Ok(UnixListener::bind_addr(&address)?))?;
    idlers.add()?;
    idlers.settle()?;
    assert_eq!(groups(&net.server)?, 2);
    idlers.visit(idlers.next_port - 1)?;
    idlers.visit(ports[CROWD - 1])
}

#[test]
fn two_servers_with_one_port_take_different_groups() -> Result<()> {
    let net = Pair::new()?;
    let idlers = Idlers::start(&net, CROWD)?;
    idlers.settle()?;
    let both = [Pings::to(Pair::SERVER.v4), Pings::to(Pair::SERVER.v6)];
    let servers = both.map(|pings| own_tcp().serve(&net.server, &pings.server()));
    wait_until("both to share", || Ok(suspended(&net.server)? == CROWD + 2))?;
    assert_eq!(groups(&net.server)?, 2);
    both.into_iter().zip(servers).try_for_each(|(pings, server)| {
        pings.check(&own_tcp().spawn(&net.client, &pings.client())?.succeed_with(&mut server?)?)
    })
}

#[test]
fn a_connection_works_while_forwarded_and_takes_the_ring_back_when_busy() -> Result<()> {
    among_idlers(|| {
        let mut crowd = Crowd::new()?;
        crowd.connect(FAR_SERVER, 1)?;
        fall_idle()?;
        crowd.exercise()?;
        wait_until("the ring to resume", || {
            (0..20).try_for_each(|_| crowd.exercise())?;
            Ok(suspended(&Host::here())? == CROWD)
        })?;
        fall_idle()?;
        crowd.exercise()?;
        crowd.disconnect()
    })
}

#[test]
fn an_idle_process_takes_a_new_port_and_joins_again_with_it() -> Result<()> {
    const NEW_PORT: u16 = 5000;
    among_idlers(|| {
        let mut crowd = Crowd::new()?;
        crowd.connect(FAR_SERVER, 1)?;
        fall_idle()?;
        let (events, address) = (Channel::new()?, SocketAddr::new(SERVER.ip(), NEW_PORT));
        events.listen(address)?;
        wait_until("the group to know the port", || {
            Ok(members(&Host::here())?.iter().any(|member| member.first_port == Some(NEW_PORT)))
        })?;
        fall_idle()?;
        std::net::TcpStream::connect_timeout(&address, uwarp_tests::PATIENCE)?;
        crowd.exercise()
    })
}

#[test]
fn an_idle_member_hears_that_its_peer_was_killed() -> Result<()> {
    const READY: &str = "The ring is suspended.";
    let survivor = || {
        let (end, _) = transfer::connect(FAR_SERVER)?;
        fall_idle()?;
        println!("{READY}");
        end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
    };
    let roles = Roles::new(&[("survivor", &survivor), ("server", &serve_all)]);
    let net = Pair::new()?;
    let server = roles.serve(&own_tcp(), &net.client, "server")?;
    let _idlers = Idlers::start(&net, CROWD)?;
    let mut survivor = roles.spawn(&own_tcp(), &net.server, "survivor")?;
    survivor.wait_for_output(READY)?;
    server.signal(Signal::SIGKILL)?;
    survivor.succeed().map(drop)
}

#[test]
fn a_member_adds_no_descriptor_and_leaves_when_the_program_closes_them() -> Result<()> {
    among_idlers(|| {
        let _ends = connected()?;
        let descriptors = || Usage::of(std::process::id()).map(|usage| usage.descriptors);
        let before = descriptors()?;
        fall_idle()?;
        assert_eq!(descriptors()?, before);
        let files = daemonise(3)?;
        wait_until("the threads to end", || Ok(engine_threads()? == 0))?;
        assert_eq!(members(&Host::here())?.len(), CROWD);
        are_untouched(&files)
    })
}

#[test]
fn a_member_ends_with_the_programs_last_thread() -> Result<()> {
    const PROGRAM: &str = "tests/tests/reliability/last_thread.c";
    let flags = ["-pthread", "-lrdmacm"].map(String::from);
    let program = Program::compile(&uwarp_tests::repository().join(PROGRAM), &flags)?;
    let net = Pair::new()?;
    let _idlers = Idlers::start(&net, CROWD)?;
    let mut member = own_tcp().serve(&net.server, &program.line())?;
    wait_until("it to share", || Ok(suspended(&net.server)? == CROWD + 1))?;
    member.signal(Signal::SIGUSR1)?;
    member.succeed().map(drop)
}

#[test]
fn a_ring_keeps_its_hook_when_told_to_or_among_few_or_for_datagrams() -> Result<()> {
    let (net, small_net) = (Pair::new()?, Pair::new()?);
    let _few = Idlers::start(&small_net, 3)?;
    let _told = own_tcp().with("UWARP_FANOUT", "off").serve(&net.server, "rping -s")?;
    let datagrams = own_tcp().spawn(&net.server, "stdbuf -oL ibv_ud_pingpong -g 0")?;
    datagrams.wait_for_output("local address")?;
    // These come later, and the last of them only when the first have had time to join.
    let mut idlers = Idlers::start(&net, CROWD)?;
    for _ in 0..2 {
        idlers.settle()?;
        idlers.add()?;
    }
    idlers.settle()?;
    assert_eq!(suspended(&net.server)?, CROWD + 2);
    assert_eq!(suspended(&small_net.server)?, 0);
    Ok(())
}

#[test]
#[ignore = "long: `make soak` runs it"]
fn soak_members_come_and_go_at_random() -> Result<()> {
    let (net, mut random) = (Pair::new()?, fastrand::Rng::with_seed(7));
    let mut idlers = Idlers::start(&net, 48)?;
    for _ in 0..200 {
        let mut any = || *random.choice(idlers.servers.keys()).expect("a server");
        let (killed, stopped, visited) = (any(), any(), any());
        idlers.signal(stopped, Signal::SIGSTOP)?;
        if ![stopped, visited].contains(&killed) {
            idlers.kill(killed)?;
        }
        std::thread::sleep(Duration::from_millis(random.u64(0..900)));
        if visited != stopped {
            idlers.visit(visited)?;
        }
        idlers.signal(stopped, Signal::SIGCONT)?;
        (idlers.servers.len()..48).try_for_each(|_| idlers.add())?;
    }
    idlers.settle()?.into_iter().rev().try_for_each(|port| idlers.visit(port))
}
