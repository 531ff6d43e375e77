//! Handshakes that never finish take bounded memory, keep nobody out, and go away.

use std::collections::HashSet;
use std::io::Write;
use std::net::TcpStream;

use crate::forger::{Forger, HALF_A_REQUEST, Segment};
use crate::prelude::*;

/// The documented limit on unfinished handshakes.
const LIMIT: usize = 16_384;
const BYTES_EACH: u64 = 4096;
/// Well past the limit.
const FLOOD: usize = 2 * LIMIT;
/// Ends the flood even if the server stops answering.
const MOST_SYNS: u32 = 200_000;

#[derive(Clone, Copy, PartialEq)]
enum StopsAt {
    Syn,
    HalfAnMpaRequest,
}

fn withstands(stage: StopsAt) -> Result<()> {
    let roles = Roles::new(&[("server", &serve_all), ("client", &|| visit(10))]);
    let net = Pair::new()?;
    let server = roles.serve(&own_tcp(), &net.server, "server")?;
    let before = Usage::of(server.id())?;

    let mut forger = Forger::new(&net)?;
    let mut syns =
        (0..MOST_SYNS).map(|n| Segment::syn(100 + (n % 100) as u8, 1 + (n / 100) as u16));
    let mut answered = HashSet::new();
    let mut flood_while = |more: &dyn Fn(usize) -> bool| -> Result<()> {
        while more(answered.len()) {
            let burst: Vec<_> = syns.by_ref().take(64).collect();
            let last = burst.last().with_context(|| server.to_string())?;
            burst.iter().try_for_each(|syn| forger.send(&syn.frame()))?;
            // It goes as fast as the server reads. Any faster only fills the ring, as it would a link.
            let deadline = Instant::now() + A_WHILE;
            while !answered.contains(&last.from) && Instant::now() < deadline {
                let Some(answer) = forger.next_answer()? else { continue };
                if answered.insert(answer.from) && stage == StopsAt::HalfAnMpaRequest {
                    forger.send(&answer.frame())?;
                }
            }
        }
        Ok(())
    };
    flood_while(&|answered| answered < FLOOD)?;
    let mut client = roles.spawn(&own_tcp(), &net.client, "client")?;
    flood_while(&|_| client.is_running())?;
    client.succeed()?;

    let after = Usage::of(server.id())?;
    let growth = after.memory.saturating_sub(before.memory);
    println!("The flood took {} MiB.", growth >> 20);
    assert!(growth < LIMIT as u64 * BYTES_EACH, "the flood took {growth} bytes");
    assert!(after.descriptors <= before.descriptors + 1);
    let mut most = 0;
    server.wait_for("the handshakes to time out", || {
        let Some(report) = net.server.reports()?.pop() else { return Ok(false) };
        most = most.max(report.connections.iter().filter(|known| known.mpa.is_none()).count());
        Ok(report.connections.is_empty())
    })?;
    assert!(most <= LIMIT, "{most} handshakes were kept");
    Ok(())
}

#[test]
fn a_flood_of_syns_is_bounded_and_keeps_no_client_out() -> Result<()> {
    withstands(StopsAt::Syn)
}

#[test]
fn a_flood_of_unfinished_mpa_requests_is_bounded_and_keeps_no_client_out() -> Result<()> {
    withstands(StopsAt::HalfAnMpaRequest)
}

/// Frames cannot be forged on one host, so the kernel's sockets make the flood.
#[test]
fn unfinished_requests_from_the_same_host_keep_no_client_out_and_go_away() -> Result<()> {
    let roles = Roles::new(&[("server", &serve_all), ("client", &|| visit(10))]);
    Placement::each(&Placement::ONE_HOST, |net| {
        let server = roles.serve(&net.uwarp(), net.server(), "server")?;
        let begin = |_| -> Result<_> {
            let mut stream = TcpStream::connect((net.address, PORT))?;
            Ok(stream.write_all(HALF_A_REQUEST).map(|()| stream)?)
        };
        let _flood: Vec<_> = net.client().enter(|| (0..200).map(begin).collect())?;
        roles.spawn(&net.uwarp(), net.client(), "client")?.succeed()?;
        server.wait_for("the handshakes to time out", || Ok(connections(net.server())?.is_empty()))
    })
}
