//! What takes another uwarp to show: ACK hints, Reads of changing memory under loss, and the
//! largest message.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use uwarp_tests::{Capture, Host, Roles, Switch, Tap, own_tcp};

use crate::prelude::*;

#[test]
fn only_a_request_that_the_program_waits_for_asks_for_a_prompt_ack() -> Result<()> {
    const SIGNALLED: usize = 1000;
    const UNSIGNALLED: usize = 500;
    let converse = || {
        let (a, b) = connected()?;
        for size in [SIGNALLED, UNSIGNALLED].repeat(10) {
            let send = Work::send(&[a.memory.sge(0..size)]);
            b.qp.receive(0, &[b.memory.sge(0..size)])?;
            match size {
                SIGNALLED => a.perform(send).map(drop)?,
                _ => a.qp.post(send.unsignalled())?,
            }
            b.received.success()?;
            b.greet(&a)?;
        }
        Ok(())
    };
    let roles = Roles::new(&[("converse", &converse)]);
    let host = Host::new("alone")?;
    let tap = Tap::start(&host, "lo", Tap::WHOLE)?;
    roles.spawn(&own_tcp(), &host, "converse")?.succeed()?;
    let capture = Capture::finish(tap)?;
    // A flight is always hurried while it recovers from a timeout, which a busy host can cause.
    for (size, push, least) in [(SIGNALLED, 1, 10), (UNSIGNALLED, 0, 3)] {
        // Each has 18 bytes of headers, a length and a CRC.
        let filter = format!("tcp.len == {} && tcp.flags.push == {push}", size + 24);
        assert!(capture.field(&filter, "tcp.seq")?.len() >= least, "too few with {filter}");
    }
    Ok(())
}

#[test]
fn a_read_of_changing_memory_never_draws_a_crc_error_under_loss() -> Result<()> {
    const SIZE: usize = 200_001;
    let address = (Pair::SERVER.v4, PORT).into();
    let scribble = || {
        let (end, done) = (transfer::accept(address)?, AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                let fills = (1..=u8::MAX).cycle().take_while(|_| !done.load(Ordering::Relaxed));
                fills.for_each(|fill| end.memory.write(transfer::SLOT, &[fill; SIZE]));
            });
            let outcome = end.events.expect(RDMA_CM_EVENT_DISCONNECTED);
            done.store(true, Ordering::Relaxed);
            outcome.map(drop)
        })
    };
    let read = || {
        let (end, remote) = transfer::connect(address)?;
        let mut torn = 0;
        // A Read with bytes from more than one fill shows that the memory changed under it.
        eventually("fifty torn Reads", || {
            end.perform(Work::read(&[end.memory.sge(0..SIZE)], remote))?;
            torn += usize::from(end.memory.read(0..1) != end.memory.read(SIZE - 1..SIZE));
            Ok((torn == 50).then_some(()))
        })
    };
    let roles = Roles::new(&[("scribble", &scribble), ("read", &read)]);
    let (client, server, mut lan) = (Host::new("client")?, Host::new("server")?, Switch::new()?);
    lan.plug(&client, &Pair::CLIENT)?;
    lan.plug(&server, &Pair::SERVER)?;
    server.run("ethtool -K eth0 tso off gso off")?;
    lan.lose(3)?;
    for large_fpdus in ["on", "off"] {
        let uwarp = own_tcp().with("UWARP_LARGE_FPDUS", large_fpdus).with("UWARP_LOG", "warn");
        let mut scribbler = roles.serve(&uwarp, &server, "scribble")?;
        roles.spawn(&uwarp, &client, "read")?.succeed_with(&mut scribbler)?;
    }
    assert!(lan.lost()? >= 50);
    Ok(())
}

#[test]
#[ignore = "takes 4 GiB of memory"]
fn soak_a_message_of_2_gib_is_sent_written_and_read() -> Result<()> {
    const SIZE: usize = 1 << 31;
    // A prime, so that no two blocks start alike in a frame.
    const BLOCK: usize = 1_000_003;
    let transfer = || {
        let setup = Setup { memory: SIZE, ..Setup::default() };
        let (a, b) = connected_with(setup, setup)?;
        let (whole, block) = ([a.memory.sge(0..SIZE)], pattern(1, BLOCK + 3000));
        b.qp.receive(0, &[b.memory.sge(0..SIZE)])?;
        for (round, (work, from, to)) in (0..).zip([
            (Work::send(&whole), &a, &b),
            (Work::write(&whole, b.memory.remote(0)), &a, &b),
            (Work::read(&whole, b.memory.remote(0)), &b, &a),
        ]) {
            let blocks = (0..SIZE).step_by(BLOCK).zip(round..);
            let blocks = blocks.map(|(at, shift)| (at, &block[shift..][..BLOCK.min(SIZE - at)]));
            blocks.clone().for_each(|(at, bytes)| from.memory.write(at, bytes));
            a.qp.post(work)?;
            // One wait may be too short on a busy machine.
            assert_eq!((0..10).find_map(|_| a.sent.any().ok()).map(|done| done.status), Some(0));
            for (at, bytes) in blocks {
                assert!(to.memory.read(at..at + bytes.len()) == bytes, "round {round} at {at}");
            }
        }
        assert_eq!(b.received.success()?.byte_len as usize, SIZE);
        Ok(())
    };
    let roles = Roles::new(&[("transfer", &transfer)]);
    let transfer = roles.spawn(&own_tcp(), &Host::new("alone")?, "transfer")?;
    transfer.within(Duration::from_mins(10)).succeed().map(drop)
}
