//! A completion does not wait for the delayed ACK of Linux's TCP.

use uwarp_tests::{Capture, Segment, Tap};

use crate::prelude::*;

const WRITES: usize = 40;

/// Sends lone Writes to a socket that delays its ACKs, and returns what both ends sent.
fn lone_writes(signalled: bool) -> Result<Vec<Segment>> {
    let stage = Stage::new(|| {
        let (end, mut peer) = running()?;
        send_inward(&end, &mut peer, 1, 1)?;
        for round in 0..if signalled { WRITES } else { 3 } {
            // Linux goes by the traffic, and this tells it that an answer will carry the ACK.
            socket2::SockRef::from(&peer.socket).set_tcp_quickack(false)?;
            let bytes = pattern(round as u64, 100);
            end.memory.write(0, &bytes);
            let work = Work::write(&[end.memory.sge(0..100)], THEIRS);
            if signalled {
                end.perform(work)?;
            } else {
                end.qp.post(work.unsignalled())?;
                assert!(end.sent.stays_empty()?);
            }
            peer.expect(&tagged(WRITE, THEIRS, &bytes))?;
        }
        Ok(())
    })?;
    let tap = Tap::start(&stage.net.client, "eth0", Tap::WHOLE)?;
    stage.play()?;
    Ok(Capture::finish(tap)?.segments())
}

fn is_prompt(segment: &Segment) -> bool {
    segment.source == Pair::CLIENT.mac && segment.payload.len() == 1
}

#[test]
fn a_lone_signalled_write_is_followed_by_one_old_byte_that_draws_its_ack() -> Result<()> {
    let segments = lone_writes(true)?;
    let mut answered = 0;
    for run in segments.windows(3).filter(|run| is_prompt(&run[1])) {
        let [write, prompt, ack] = run else { unreachable!("a window has three") };
        let ours = |segment: &&Segment| segment.source == prompt.source;
        let original = segments.iter().filter(ours).find(|segment| segment.end() == prompt.end());
        assert_eq!(original.and_then(|segment| segment.payload.last()), prompt.payload.first());
        // Nothing came between the Write and its prompt, and the ACK came straight after.
        let lone = write.payload.len() == 120 && write.sequence == prompt.end();
        answered += usize::from(lone && ack.acknowledgement == write.end());
    }
    assert!(segments.iter().filter(|segment| is_prompt(segment)).count() <= WRITES);
    // On a busy machine the peer's timer wins now and then.
    assert!(answered >= WRITES / 2, "{answered} of {WRITES} were acknowledged on a prompt");
    Ok(())
}

#[test]
fn an_unsignalled_write_is_not_prompted_for() -> Result<()> {
    assert!(!lone_writes(false)?.iter().any(is_prompt));
    Ok(())
}
