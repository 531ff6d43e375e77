//! Who speaks first: the ready-to-receive messages of RFC 6581, and the hold of RFC 5044 §7.1.2.

use std::time::{Duration, Instant};

use crate::prelude::*;

const GRACE: Duration = Duration::from_millis(200);

/// Has the program post a Send that the peer expects as its first.
fn speak(end: &End) -> Result<Vec<u8>> {
    end.memory.write(0, b"first");
    end.qp.post(Work::send(&[end.memory.sge(0..5)]))?;
    Ok(send(1, b"first"))
}

#[test]
fn a_responder_picks_one_rtr_and_is_silent_until_it_comes() -> Result<()> {
    scripted(|| {
        for (offered, picked) in [
            (RTR_SEND | RTR_READ | RTR_WRITE, RTR_WRITE),
            (RTR_SEND | RTR_READ, RTR_READ),
            (RTR_SEND, RTR_SEND),
        ] {
            let request = Hello::enhanced(Terms::of(PEER_TO_PEER | offered));
            let Opened { end, mut peer, hello, .. } = LAN.accept(&request, &[])?;
            assert_eq!(hello.terms, Some(Terms::of(PEER_TO_PEER | picked)));
            let first = speak(&end)?;
            assert!(peer.hears_nothing_for(GRACE + A_WHILE)?);
            match picked {
                RTR_WRITE => peer.send(&tagged(WRITE, NOWHERE, &[]))?,
                RTR_SEND => peer.send(&send(1, &[]))?,
                _ => {
                    peer.send(&read(1, THEIRS, 0, NOWHERE))?;
                    peer.expect(&tagged(READ_RESPONSE, THEIRS, &[]))?;
                }
            }
            peer.expect(&first)?;
            // An RTR takes a sequence number, but no receive.
            send_inward(&end, &mut peer, if picked == RTR_SEND { 2 } else { 1 }, 9)?;
        }
        Ok(())
    })
}

#[test]
fn an_initiator_opens_with_the_rtr_that_the_reply_picks() -> Result<()> {
    scripted(|| {
        for picked in [RTR_WRITE, RTR_READ, RTR_SEND] {
            let reply = Hello::enhanced(Terms::of(PEER_TO_PEER | picked));
            let Opened { end, mut peer, .. } = LAN.connect(&reply, &[])?;
            let rtr = peer.receive_any()?;
            // Chelsio NICs are reported to refuse a key of zero.
            match picked {
                RTR_WRITE => assert!(is_empty_write(&rtr) && number(&rtr[2..6]) != 0),
                RTR_SEND => assert_eq!(rtr, send(1, &[])),
                _ => {
                    let [sink, source] = ends_of(&rtr);
                    assert!(rtr == read(1, sink, 0, source) && sink.key != 0 && source.key != 0);
                    peer.send(&tagged(READ_RESPONSE, sink, &[]))?;
                }
            }
            send_inward(&end, &mut peer, 1, 9)?;
            assert!(end.sent.poll()?.is_none(), "the RTR made a completion");
            send_outward(&end, &mut peer, if picked == RTR_SEND { 2 } else { 1 }, 9)?;
        }
        Ok(())
    })
}

#[test]
fn without_an_rtr_a_responder_speaks_first_only_after_the_grace() -> Result<()> {
    scripted(|| {
        for request in [Hello::revision_1(), Hello::enhanced(Terms::of(0))] {
            let start = Instant::now();
            let Opened { end, mut peer, .. } = LAN.accept(&request, &[])?;
            peer.expect(&speak(&end)?)?;
            assert!(start.elapsed() >= GRACE);
            end.sent.success()?;
        }
        Ok(())
    })
}

#[test]
fn the_initiators_first_fpdu_ends_the_hold() -> Result<()> {
    scripted(|| {
        // A busy machine may use up the grace, but not every time.
        eventually("an answer within the grace", || {
            let start = Instant::now();
            let Opened { end, mut peer, .. } = LAN.accept(&Hello::revision_1(), &[])?;
            let first = speak(&end)?;
            peer.send(&tagged(WRITE, end.memory.remote(100), b"go"))?;
            peer.expect(&first)?;
            Ok((start.elapsed() < GRACE).then_some(()))
        })
    })
}

#[test]
fn an_initiator_wakes_a_silent_responder_with_five_empty_writes() -> Result<()> {
    scripted(|| {
        let mut opened = LAN.connect(&Hello::enhanced(Terms::of(0)), &[])?;
        for _ in 0..5 {
            assert!(is_empty_write(&opened.peer.receive_any()?));
        }
        assert!(opened.peer.hears_nothing()? && opened.end.sent.poll()?.is_none());
        Ok(())
    })
}
