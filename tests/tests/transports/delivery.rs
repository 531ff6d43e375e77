//! What a completion means on a kernel socket, and how its peer's end is found.

use std::time::{Duration, Instant};

use rdma_sys::ibv_wc_status::*;
use rdma_sys::rdma_cm_event_type::*;
use uwarp_tests::client::*;

use crate::prelude::*;

const SERVER: SocketAddr = SocketAddr::new(IpAddr::V4(Pair::SERVER.v4), PORT);
const READY: &str = "It is connected.";
const LENGTH: usize = 50_000;

/// Holds a connection, and posts no receive until `SIGUSR1` comes.
fn late_receiver() -> Result<()> {
    let mut signals = zeroed();
    ffi!(libc::sigaddset(&raw mut signals, libc::SIGUSR1));
    let end = transfer::accept(SERVER)?;
    // The sender has no receive for these, so its socket closes with bytes unread, and sends RST.
    (0..4).try_for_each(|_| end.qp.post(Work::send(&[end.memory.sge(0..1 << 18)])))?;
    println!("{READY}");
    ffi!(libc::sigwait(&raw const signals, &mut 0));
    end.qp.receive(1, &[end.memory.sge(0..LENGTH)])?;
    end.received.success()?;
    ensure!(end.memory.read(0..LENGTH) == pattern(7, LENGTH), "the message is corrupt");
    Ok(())
}

#[test]
fn a_completed_send_outlives_a_sender_that_is_killed() -> Result<()> {
    let sender = || {
        let (end, _) = transfer::connect(SERVER)?;
        end.memory.write(0, &pattern(7, LENGTH));
        end.perform(Work::send(&[end.memory.sge(0..LENGTH)]))?;
        ffi!(libc::raise(libc::SIGKILL));
        Ok(())
    };
    let roles = Roles::new(&[("receiver", &late_receiver), ("sender", &sender)]);
    let net = Pair::new()?;
    let holding = kernel_tcp().through("env --block-signal=USR1");
    let mut receiver = roles.serve(&holding, &net.server, "receiver")?;
    let ended = roles.spawn(&kernel_tcp(), &net.client, "sender")?.finish()?;
    ensure!(ended.status.code().is_none(), "{ended:?}");
    receiver.signal(Signal::SIGUSR1)?;
    receiver.succeed().map(drop)
}

fn holder() -> Result<()> {
    let _end = transfer::accept(SERVER)?;
    loop {
        std::thread::park();
    }
}

/// Programs written for RoCE tell the peer by other means that it may read what they have written.
#[test]
fn a_write_completes_only_once_the_peer_has_placed_it() -> Result<()> {
    let writer = || {
        let (end, remote) = transfer::connect(SERVER)?;
        let write = || Work::write(&[end.memory.sge(0..8)], remote);
        end.perform(write())?;
        ffi!(libc::raise(libc::SIGSTOP));
        end.qp.post(write())?;
        let until = Instant::now() + Duration::from_millis(500);
        while Instant::now() < until {
            ensure!(end.sent.stays_empty()?, "it completed while the peer was stopped");
        }
        println!("{READY}");
        end.sent.success().map(drop)
    };
    let roles = Roles::new(&[("holder", &holder), ("writer", &writer)]);
    let net = Pair::new()?;
    let holder = roles.serve(&kernel_tcp(), &net.server, "holder")?;
    let mut writer = roles.spawn(&kernel_tcp(), &net.client, "writer")?;
    writer.wait_until_stopped()?;
    holder.signal(Signal::SIGSTOP).and(holder.wait_until_stopped())?;
    writer.signal(Signal::SIGCONT).and(writer.wait_for_output(READY))?;
    holder.signal(Signal::SIGCONT)?;
    writer.succeed().map(drop)
}

#[test]
fn a_write_completes_while_the_peers_send_waits_for_a_receive() -> Result<()> {
    alone_under(&kernel_tcp(), || {
        let (a, b) = connected()?;
        b.perform(Work::send(&[]))?;
        a.perform(Work::write(&[a.memory.sge(0..8)], b.memory.remote(0))).map(drop)
    })
}

/// Waits behind a Send that the peer has no receive for, until the connection ends.
fn reader() -> Result<()> {
    let (end, remote) = transfer::connect(SERVER)?;
    end.perform(Work::send(&[]))?;
    end.qp.post(Work::read(&[end.memory.sge(0..8)], remote))?;
    ensure!(end.sent.stays_empty()?, "the Read was answered");
    println!("{READY}");
    end.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
    assert_eq!(end.sent.any()?.status, IBV_WC_WR_FLUSH_ERR);
    Ok(())
}

#[test]
fn a_killed_peer_on_its_own_tcp_is_found() -> Result<()> {
    let roles = Roles::new(&[("holder", &holder), ("reader", &reader)]);
    let net = Pair::new()?;
    let holder = roles.serve(&own_tcp(), &net.server, "holder")?;
    let mut reader = roles.spawn(&kernel_tcp(), &net.client, "reader")?;
    reader.wait_for_output(READY)?;
    holder.signal(Signal::SIGKILL)?;
    let start = Instant::now();
    reader.succeed()?;
    println!("the survivor took {:?}", start.elapsed());
    Ok(())
}

/// The default is longer than a role waits, so only the setting can pass this.
#[test]
fn a_host_that_falls_silent_is_given_up_after_the_configured_timeout() -> Result<()> {
    let roles = Roles::new(&[("holder", &holder), ("reader", &reader)]);
    let net = Pair::new()?;
    let _holder = roles.serve(&kernel_tcp(), &net.server, "holder")?;
    let mut reader =
        roles.spawn(&kernel_tcp().with("UWARP_TIMEOUT", "2"), &net.client, "reader")?;
    reader.wait_for_output(READY)?;
    net.server
        .run("nft 'table inet t { chain c { type filter hook input priority 0; drop; }; }'")?;
    reader.succeed().map(drop)
}
