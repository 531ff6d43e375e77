//! Queue pairs in different processes, which swap their numbers through files.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, thread};

use tempfile::TempDir;
use uwarp_tests::{Host, Routed, Signal, Uwarp};

use crate::prelude::*;

const BOARD: &str = "TEST_BOARD";
const CLIENT: IpAddr = IpAddr::V4(Pair::CLIENT.v4);
const SERVER: IpAddr = IpAddr::V4(Pair::SERVER.v4);

/// A directory in which roles leave numbers for each other, and a uwarp whose roles know it.
pub(crate) fn board() -> Result<(TempDir, Uwarp)> {
    let dir = TempDir::new()?;
    let uwarp = uwarp().with(BOARD, dir.path());
    Ok((dir, uwarp))
}

pub(crate) fn announce(topic: &str, number: u32) -> Result<()> {
    Ok(fs::write(PathBuf::from(env::var(BOARD)?).join(topic), number.to_be_bytes())?)
}

pub(crate) fn learn(topic: &str) -> Result<u32> {
    let path = PathBuf::from(env::var(BOARD)?).join(topic);
    eventually(topic, || {
        thread::sleep(Duration::from_millis(1));
        Ok(fs::read(&path).ok().and_then(|bytes| bytes.try_into().ok()).map(u32::from_be_bytes))
    })
}

/// Makes an end called `own`, and learns the name of the one called `other`.
fn introduce(own: &str, other: &str, address: IpAddr) -> Result<(End, Name)> {
    let end = End::unconnected()?;
    announce(own, end.qp.number())?;
    Ok((end, Name { address, number: learn(other)? }))
}

fn join(own: &str, other: &str, address: IpAddr) -> Result<End> {
    let (end, peer) = introduce(own, other, address)?;
    end.qp.connect(peer, Settings::default())?;
    Ok(end)
}

fn send(end: &End, seed: u64) -> Result<()> {
    end.memory.write(0, &pattern(seed, 5000));
    end.perform(Work::send(&[end.memory.sge(0..5000)])).map(drop)
}

fn receive(end: &End, seed: u64) -> Result<()> {
    end.qp.receive(0, &[end.memory.sge(0..5000)])?;
    end.received.success()?;
    assert!(end.memory.read(0..5000) == pattern(seed, 5000));
    Ok(())
}

/// The address of the other host of a [`Pair`].
fn other_host() -> Result<IpAddr> {
    Ok(if End::unconnected()?.qp.name()?.address == CLIENT { SERVER } else { CLIENT })
}

/// Runs `test` with the hosts of a pair either way round, since only the lower address dials.
fn both_ways(test: impl Fn(&Uwarp, &Host, &Host) -> Result<()>) -> Result<()> {
    let net = Pair::new()?;
    for (one, other) in [(&net.client, &net.server), (&net.server, &net.client)] {
        let (_dir, uwarp) = board()?;
        test(&uwarp, one, other)?;
    }
    Ok(())
}

#[test]
fn either_end_may_be_first_by_seconds() -> Result<()> {
    let early = || send(&join("early", "late", other_host()?)?, 1);
    let late = || {
        let (end, peer) = introduce("late", "early", other_host()?)?;
        thread::sleep(Duration::from_millis(2500));
        end.qp.connect(peer, Settings::default())?;
        receive(&end, 1)
    };
    let roles = Roles::new(&[("early", &early), ("late", &late)]);
    both_ways(|uwarp, one, other| {
        let mut late = roles.spawn(uwarp, other, "late")?;
        roles.spawn(uwarp, one, "early")?.succeed_with(&mut late).map(drop)
    })
}

#[test]
fn a_killed_peer_fails_the_next_request_and_nothing_before() -> Result<()> {
    let victim = || {
        send(&join("victim", "survivor", other_host()?)?, 1)?;
        println!("sent");
        learn("nothing").map(drop)
    };
    let survivor = || {
        let end = join("survivor", "victim", other_host()?)?;
        receive(&end, 1)?;
        learn("killed")?;
        assert_eq!(end.qp.state()?, IBV_QPS_RTS);
        end.qp.post(Work::send(&[]).id(1))?;
        assert_eq!(outcome(&end.sent)?, (1, IBV_WC_RETRY_EXC_ERR));
        Ok(())
    };
    let tell = || announce("killed", 0);
    let roles = Roles::new(&[("victim", &victim), ("survivor", &survivor), ("tell", &tell)]);
    both_ways(|uwarp, one, other| {
        let mut survivor = roles.spawn(uwarp, one, "survivor")?;
        let mut victim = roles.spawn(uwarp, other, "victim")?;
        victim.wait_for_output("sent")?;
        victim.signal(Signal::SIGKILL).and(victim.finish())?;
        roles.spawn(uwarp, other, "tell")?.succeed_with(&mut survivor).map(drop)
    })
}

#[test]
fn a_message_whose_sender_has_exited_still_waits_for_its_receive() -> Result<()> {
    let sender = || send(&join("sender", "receiver", SERVER)?, 1);
    let receiver = || {
        let end = join("receiver", "sender", CLIENT)?;
        // Longer than a connection of the connection manager's keeps such a message.
        thread::sleep(Duration::from_secs(4));
        receive(&end, 1)
    };
    let roles = Roles::new(&[("sender", &sender), ("receiver", &receiver)]);
    let ((_dir, uwarp), net) = (board()?, Pair::new()?);
    let mut receiver = roles.spawn(&uwarp, &net.server, "receiver")?;
    roles.spawn(&uwarp, &net.client, "sender")?.succeed_with(&mut receiver).map(drop)
}

#[test]
fn only_the_named_peer_can_attach() -> Result<()> {
    let server = || {
        let end = join("server", "named", CLIENT)?;
        receive(&end, 1)?;
        learn("done").map(drop)
    };
    let client = || {
        let (named, peer) = introduce("named", "server", SERVER)?;
        // One has the wrong number, and then the right one has the wrong address.
        let (stranger, mut elsewhere) = (End::unconnected()?, address_of(SERVER)?);
        elsewhere.grh.sgid_index = 1;
        stranger.qp.connect(peer, Settings::default())?;
        named.qp.connect_by(elsewhere, peer.number, Settings::default())?;
        for end in [&stranger, &named] {
            end.qp.post(Work::send(&[]))?;
        }
        for end in [&stranger, &named] {
            assert_eq!(outcome(&end.sent)?, (0, IBV_WC_RETRY_EXC_ERR));
        }
        named.qp.move_to(IBV_QPS_RESET)?;
        named.qp.connect(peer, Settings::default())?;
        send(&named, 1).and(announce("done", 0))
    };
    let roles = Roles::new(&[("server", &server), ("client", &client)]);
    let ((_dir, uwarp), net) = (board()?, Pair::new()?);
    net.client.ip("address add 192.0.2.0/24 dev eth0")?;
    let uwarp = uwarp.with("UWARP_TIMEOUT", "2");
    let mut server = roles.spawn(&uwarp, &net.server, "server")?;
    roles.spawn(&uwarp, &net.client, "client")?.succeed_with(&mut server).map(drop)
}

#[test]
fn a_listener_of_the_connection_managers_is_not_taken_for_the_peer() -> Result<()> {
    let play = || {
        let (end, listening) = (End::unconnected()?, Channel::new()?);
        // The port of the highest numbers but one slot, so that this end dials.
        listening.listen((CLIENT, 65535).into())?;
        end.qp.connect(Name { address: CLIENT, number: 0xfff000 }, Settings::default())?;
        end.qp.post(Work::send(&[]))?;
        let mut other = End::new(Setup::default())?;
        other.qp.receive(1, &[])?;
        other.answer(&listening, b"hello")?;
        assert_eq!(outcome(&other.received)?, (1, IBV_WC_WR_FLUSH_ERR));
        assert!(end.sent.poll()?.is_none());
        Ok(())
    };
    alone(play)
}

#[test]
fn traffic_crosses_routers_and_follows_a_change_of_route() -> Result<()> {
    let converse = |own, other, address: std::net::Ipv6Addr| {
        let end = join(own, other, address.into())?;
        let exchange = |seed| match own {
            "client" => send(&end, seed).and_then(|()| receive(&end, seed + 1)),
            _ => receive(&end, seed).and_then(|()| send(&end, seed + 1)),
        };
        exchange(1)?;
        println!("connected");
        learn("moved").and_then(|_| exchange(3))
    };
    let client = || converse("client", "server", Routed::SERVER.v6);
    let server = || converse("server", "client", Routed::CLIENT.v6);
    let roles = Roles::new(&[("client", &client), ("server", &server)]);
    let ((dir, uwarp), net) = (board()?, Routed::new()?);
    let mut server = roles.spawn(&uwarp, &net.server, "server")?;
    let mut client = roles.spawn(&uwarp, &net.client, "client")?;
    client.wait_for_output("connected").and(server.wait_for_output("connected"))?;
    net.cut(0).and(net.route_through(1))?;
    fs::write(dir.path().join("moved"), [0; 4])?;
    client.succeed_with(&mut server).map(drop)
}

#[test]
fn numbers_beyond_one_slot_connect() -> Result<()> {
    alone(|| {
        let first = End::unconnected()?;
        let mut init = first.qp.query()?.1;
        for _ in 0..5000 {
            Handle::new(ffi!(ibv_create_qp(first.pd.0.raw(), &raw mut init)))?;
        }
        let last = End::unconnected()?;
        assert_ne!(first.qp.number() >> 12, last.qp.number() >> 12);
        first.pair_with(&last, [Settings::default(); 2])?;
        first.greet(&last).and(last.greet(&first))
    })
}
