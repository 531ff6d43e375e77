//! The objects and counters of `uwarp status`.

use std::net::{Ipv4Addr, SocketAddr};

use control::status::Report;
use socket2::{Domain, Socket, Type};

use crate::support::*;

fn text(cases: &Cases) -> Result<String> {
    Ok(command(&cases.host, &uwarp(), "status")?.stdout)
}

#[test]
fn a_hang_for_a_receive_shows_with_the_fill_of_each_queue() -> Result<()> {
    let cases = Cases::compile("status.c")?;
    on_both(|uwarp| {
        let process = cases.hang(&uwarp, "no_receive_is_posted")?;
        let stalled = |report: &Report| {
            let entries = report.objects.iter().flat_map(|it| &it.completion_queues);
            report.connections.iter().any(|it| it.stalled_for_ms > Some(20))
                && entries.map(|it| it.entries).sum::<u64>() > 0
        };
        let report = report_of(&cases.host, &process, stalled)?;
        let (objects, counters) = (report.objects.unwrap(), report.counters.unwrap());
        let [a, b] = &objects.queue_pairs[..] else { panic!("{objects:#?}") };
        let waiting = report.connections.iter().find(|it| it.stalled_for_ms.is_some()).unwrap();
        assert_eq!(waiting.qp_num, Some(b.qp_num));
        assert_eq!((a.receives, b.receives, b.max_receives, b.messages_received), (1, 0, 8, 1));
        let armed = objects.completion_queues.iter().filter(|it| it.armed);
        assert_eq!(armed.map(|it| it.id).collect::<Vec<_>>(), [b.recv_cq]);
        // Twenty of the messages were those of queue pairs that have gone.
        assert_eq!((counters.messages_received, objects.cm_ids), (21, 3));
        assert!(counters.messages_sent >= 21 && counters.stalled_ms > 20, "{counters:?}");
        assert_mentions(
            &text(&cases)?,
            &["for a receive to be posted", "receives 0/8", "21 received"],
        );
        Ok(())
    })
}

#[test]
fn a_leak_shows() -> Result<()> {
    let cases = Cases::compile("status.c")?;
    let _process = cases.hang(&uwarp(), "objects_leak")?;
    let text = text(&cases)?;
    let facts = [
        "cm ids 3, pds 2, cqs 9, srqs 1, qps 2",
        "regions 5 (5000 bytes), windows 1",
        "receives 1/4",
    ];
    assert_mentions(&text, &facts);
    assert_eq!(text.matches("entries 0/77, not armed").count(), 5, "{text}");
    Ok(())
}

#[test]
fn a_failed_queue_pair_says_why_and_errors_are_counted() -> Result<()> {
    let cases = Cases::compile("status.c")?;
    on_both(|uwarp| {
        let _process = cases.hang(&uwarp, "a_queue_pair_has_failed")?;
        let errors = "2 IBV_WC_WR_FLUSH_ERR";
        let facts =
            ["RC ERR", "failed: the peer refused a Read", "1 IBV_WC_REM_ACCESS_ERR", errors];
        assert_mentions(&text(&cases)?, &facts);
        Ok(())
    })
}

#[test]
fn a_queue_pair_names_the_peer_that_it_lacks() -> Result<()> {
    let cases = Cases::compile("status.c")?;
    let _process = cases.hang(&uwarp(), "the_named_peer_never_comes")?;
    let facts = ["RC RTR", "not connected to queue pair 0xabcdef at ", "address handles 1"];
    assert_mentions(&text(&cases)?, &facts);
    Ok(())
}

#[test]
fn frames_that_overflow_the_ring_are_counted() -> Result<()> {
    const SYNS: u64 = 600;
    let host = Host::new("host")?;
    let server = own_tcp().serve(&host, "rping -s -p 1001")?;
    let drops = || {
        Ok::<_, anyhow::Error>(report_of(&host, &server, |_| true)?.counters.unwrap().ring_drops)
    };
    assert_eq!(drops()?, 0);
    server.signal(Signal::SIGSTOP)?;
    server.wait_until_stopped()?;
    host.enter(|| {
        for _ in 0..SYNS {
            let socket = Socket::new(Domain::IPV4, Type::STREAM.nonblocking(), None)?;
            let _in_progress =
                socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, 1001)).into());
        }
        Ok(())
    })?;
    server.signal(Signal::SIGCONT)?;
    // The ring has at most 448 slots, and reading the count does not reset it.
    assert!(drops()? >= SYNS - 448 && drops()? >= SYNS - 448);
    Ok(())
}
