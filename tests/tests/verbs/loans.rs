//! Without CRCs, long messages are sent from the program's memory, for as long as it is ours.

use std::process::Command;

use crate::prelude::*;

const LENGTH: usize = 40_001;

fn without_crcs(program: impl Fn() -> Result<()>) -> Result<()> {
    alone_under(&own_tcp().with("UWARP_CRC", "off"), program)
}

/// Commands for `nft` that lose the frames on `interface` that `selector` picks.
fn losing(interface: &str, selector: &str) -> String {
    let chain = format!("{{ type filter hook egress device {interface} priority 0; }}");
    format!("add table netdev t; add chain netdev t c {chain}; add rule netdev t c {selector} drop")
}

fn nft(commands: &str) -> Result<()> {
    anyhow::ensure!(Command::new("nft").arg(commands).status()?.success(), "nft {commands}");
    Ok(())
}

#[test]
fn deregistration_copies_what_is_not_yet_acknowledged() -> Result<()> {
    without_crcs(|| {
        let (a, b) = connected()?;
        a.greet(&b)?;
        let source = a.pd.register(LENGTH, ALL_ACCESS)?;
        nft(&losing("lo", ""))?;
        a.qp.post(Work::write(&[source.sge(0..LENGTH)], b.memory.remote(0)))?;
        assert!(a.sent.stays_empty()?);
        // No program may do this. It shows that there was no copy before the deregistration.
        source.write(0, &pattern(1, LENGTH));
        source.deregister()?;
        source.poison();
        nft("delete table netdev t")?;
        a.sent.success()?;
        assert!(b.memory.read(0..LENGTH) == pattern(1, LENGTH));
        Ok(())
    })
}

#[test]
fn every_byte_arrives_under_loss_and_none_is_read_after_its_completion() -> Result<()> {
    const SIZE: usize = 200_001;
    without_crcs(|| {
        let (a, b) = connected()?;
        nft(&losing("lo", "numgen random mod 20 0"))?;
        for seed in 0..50 {
            let source = a.pd.register(SIZE, ALL_ACCESS)?;
            source.write(0, &pattern(seed, SIZE));
            a.perform(Work::write(&[source.sge(0..SIZE)], b.memory.remote(0)))?;
            source.poison();
            a.perform(Work::read(&[a.memory.sge(0..SIZE)], b.memory.remote(0)))?;
            assert!(a.memory.read(0..SIZE) == pattern(seed, SIZE));
        }
        Ok(())
    })
}

#[test]
fn a_send_that_is_lost_just_before_the_program_exits_is_sent_again() -> Result<()> {
    let send_and_exit = || {
        let (end, _) = transfer::connect(server_address())?;
        // A Send that the peer has taken shows that it is ready, and opens our window.
        end.perform(Work::send(&[end.memory.sge(0..4 * LENGTH)]))?;
        nft(&losing("eth0", "meta length gt 1000 numgen inc mod 1000000 0"))?;
        end.memory.write(0, &pattern(1, LENGTH));
        end.qp.post(Work::send(&[end.memory.sge(0..LENGTH)]))?;
        std::process::exit(0)
    };
    let receive = || {
        let end = transfer::accept(server_address())?;
        for _ in 0..2 {
            end.qp.receive(0, &[end.memory.sge(0..4 * LENGTH)])?;
        }
        (0..2).try_for_each(|_| end.received.success().map(drop))?;
        assert!(end.memory.read(0..LENGTH) == pattern(1, LENGTH));
        Ok(())
    };
    let roles = Roles::new(&[("send", &send_and_exit), ("receive", &receive)]);
    let (net, uwarp) = (Pair::new()?, own_tcp().with("UWARP_CRC", "off"));
    let mut receiver = roles.serve(&uwarp, &net.server, "receive")?;
    roles.spawn(&uwarp, &net.client, "send")?.succeed_with(&mut receiver).map(drop)
}
