//! Each error's Terminate, and what the program sees of one that it sends or receives.

use crate::prelude::*;

/// Checks that the connection has ended, and that the program has heard why.
fn ended(end: &End, peer: &mut Peer, event: ibv_event_type) -> Result<()> {
    peer.expect_close()?;
    assert_eq!(async_event()?, (event, end.qp.0.raw().addr()));
    end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
}

/// Sends the segment that `make` builds, on a connection of its own with a receive of 8 bytes.
fn provoke(
    cause: Cause,
    echo: fn(&[u8]) -> Echo,
    event: ibv_event_type,
    make: impl FnOnce(&End) -> Vec<u8>,
) -> Result<()> {
    let (end, mut peer) = running()?;
    end.qp.receive(0, &[end.memory.sge(100..108)])?;
    let segment = make(&end);
    peer.send(&segment)?;
    peer.expect(&terminate(cause, echo(&segment)))?;
    ended(&end, &mut peer, event)?;
    let status = if cause == (1, 2, 5) { IBV_WC_LOC_LEN_ERR } else { IBV_WC_WR_FLUSH_ERR };
    assert_eq!(end.received.any()?.status, status);
    assert_eq!(end.memory.read(0..100), [0; 100]);
    Ok(())
}

/// Eight bytes that the peer may not have, and the code for that under RDMAP and under DDP.
type Forbidden = (fn(&End) -> Remote, Cause, Cause);

const FORBIDDEN: [Forbidden; 5] = [
    (|end| Remote { key: !end.memory.remote(0).key, ..end.memory.remote(0) }, (0, 1, 0), (1, 1, 0)),
    (|end| end.memory.remote(Setup::default().memory - 7), (0, 1, 1), (1, 1, 1)),
    (|end| region(&end.pd, ibv_access_flags::IBV_ACCESS_LOCAL_WRITE), (0, 1, 2), (0, 1, 2)),
    (|_| region(&Pd::new().expect("a domain"), ALL_ACCESS), (0, 1, 3), (1, 1, 2)),
    (|end| Remote { address: u64::MAX - 3, ..end.memory.remote(0) }, (0, 1, 4), (1, 1, 3)),
];

fn region(pd: &Pd, access: ibv_access_flags) -> Remote {
    pd.register(4096, access).expect("a region").remote(0)
}

fn header(segment: &[u8]) -> Echo<'_> {
    Echo::Header(segment)
}

#[test]
fn a_forbidden_read_is_echoed_whole() -> Result<()> {
    scripted(|| {
        FORBIDDEN.into_iter().try_for_each(|(source, cause, _)| {
            let request = |end: &End| read(1, THEIRS, 8, source(end));
            provoke(cause, |segment| Echo::Read(segment), IBV_EVENT_QP_ACCESS_ERR, request)
        })
    })
}

#[test]
fn a_forbidden_write_is_echoed_by_its_header() -> Result<()> {
    scripted(|| {
        FORBIDDEN.into_iter().try_for_each(|(sink, _, cause)| {
            provoke(cause, header, IBV_EVENT_QP_ACCESS_ERR, |end| tagged(WRITE, sink(end), &[1; 8]))
        })
    })
}

#[test]
fn a_forbidden_atomic_or_invalidation_is_refused() -> Result<()> {
    scripted(|| {
        for (word, cause, _) in [FORBIDDEN[0], FORBIDDEN[2], FORBIDDEN[3]] {
            let request = |end: &End| atomic(1, 1, word(end), fetch_add(1, 0));
            provoke(cause, header, IBV_EVENT_QP_ACCESS_ERR, request)?;
        }
        provoke((0, 1, 9), header, IBV_EVENT_QP_ACCESS_ERR, |end| {
            let invalidate = !end.memory.remote(0).key;
            Untagged { invalidate, ..Untagged::new(SEND_INVALIDATE, 1) }.with(&[])
        })
    })
}

#[test]
fn a_segment_that_breaks_the_protocol_gets_its_own_code() -> Result<()> {
    type Case = (Cause, fn(&End) -> Vec<u8>);
    fn flipped(mut segment: Vec<u8>, at: usize, bits: u8) -> Vec<u8> {
        segment[at] ^= bits;
        segment
    }
    let cases: [Case; 13] = [
        ((0, 2, 5), |_| flipped(send(1, &[]), 1, 0xc0)),
        ((0, 2, 6), |_| Untagged::new(15, 1).with(&[])),
        ((0, 2, 6), |end| tagged(SEND, end.memory.remote(0), &[1])),
        ((0, 2, 6), |end| tagged(READ_RESPONSE, end.memory.remote(0), &[1])),
        ((0, 2, 6), |end| atomic(1, 1, end.memory.remote(0), (1, [1; 4]))),
        ((0, 2, 7), |end| atomic(1, 1, end.memory.remote(4), fetch_add(1, 0))),
        ((0, 2, 0xff), |end| read(1, THEIRS, 8, end.memory.remote(0))[..40].to_vec()),
        ((1, 1, 4), |end| flipped(tagged(WRITE, end.memory.remote(0), &[1]), 0, 3)),
        ((1, 2, 1), |_| Untagged { queue: 4, ..Untagged::new(SEND, 1) }.with(&[])),
        ((1, 2, 3), |_| send(2, &[])),
        ((1, 2, 4), |_| Untagged::new(SEND, 1).at(4).with(&[1])),
        ((1, 2, 5), |_| send(1, &[1; 9])),
        ((1, 2, 6), |_| flipped(send(1, &[]), 0, 3)),
    ];
    scripted(|| {
        let mut cases = cases.into_iter();
        cases.try_for_each(|(cause, make)| provoke(cause, header, IBV_EVENT_QP_REQ_ERR, make))
    })
}

#[test]
fn a_read_beyond_the_ird_finds_no_buffer() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        let request = |msn| read(msn, THEIRS, 8, end.memory.remote(0));
        // They share a segment, so none is answered before the last is read.
        let burst: Vec<u8> = (1..=17).flat_map(|msn| peer.frame(&request(msn))).collect();
        peer.put(&burst)?;
        peer.expect(&terminate((1, 2, 2), Echo::Header(&request(17))))?;
        ended(&end, &mut peer, IBV_EVENT_QP_REQ_ERR)
    })
}

#[test]
fn a_response_that_does_not_fit_its_read_fails_it() -> Result<()> {
    scripted(|| {
        for (cause, key_change, length) in [((1, 1, 0), 1, 8), ((1, 1, 1), 0, 9)] {
            let (end, mut peer) = running()?;
            end.qp.post(Work::read(&[end.memory.sge(0..8)], THEIRS))?;
            let [sink, _] = ends_of(&peer.receive()?);
            let sink = Remote { key: sink.key ^ key_change, ..sink };
            let response = tagged(READ_RESPONSE, sink, &vec![1; length]);
            peer.send(&response)?;
            peer.expect(&terminate(cause, Echo::Header(&response)))?;
            assert_eq!(end.sent.any()?.status, IBV_WC_BAD_RESP_ERR);
            assert_eq!(end.memory.read(0..9), [0; 9]);
        }
        Ok(())
    })
}

#[test]
fn the_programs_own_error_echoes_nothing() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        let sge = end.memory.sge(0..8);
        end.qp.post(Work::send(&[ibv_sge { lkey: !sge.lkey, ..sge }]))?;
        assert_eq!(end.sent.any()?.status, IBV_WC_LOC_PROT_ERR);
        peer.expect(&terminate((0, 0, 0), Echo::Nothing))?;
        ended(&end, &mut peer, IBV_EVENT_QP_FATAL)
    })
}

#[test]
fn a_bad_crc_or_marker_places_and_completes_nothing() -> Result<()> {
    let script = || {
        for (code, writes) in [(2, false), (2, true), (3, false)] {
            let (end, mut peer) = running()?;
            end.qp.receive(0, &[end.memory.sge(0..600)])?;
            let write = tagged(WRITE, end.memory.remote(0), &[1; 600]);
            let mut fpdu = peer.frame(&if writes { write } else { send(1, &[1; 600]) });
            // A marker and the RTR came first, so this is the second marker's last byte.
            fpdu[if code == 3 { 512 - 24 + 3 } else { 100 }] ^= 4;
            if code == 3 {
                peer.seal(&mut fpdu);
            }
            fpdu.extend(peer.frame(&send(if writes { 1 } else { 2 }, b"too late")));
            peer.put(&fpdu)?;
            peer.expect(&terminate((2, 0, code), Echo::Nothing))?;
            ended(&end, &mut peer, IBV_EVENT_QP_FATAL)?;
            assert_eq!(end.received.any()?.status, IBV_WC_WR_FLUSH_ERR);
            assert_eq!(end.memory.read(0..600), [0; 600]);
        }
        Ok(())
    };
    let log = Stage::new(script)?.with("UWARP_MARKERS", "on").play()?;
    assert!(log.contains("sent a Terminate: an FPDU has a bad CRC"), "{log}");
    Ok(())
}

#[test]
fn a_reply_with_impossible_terms_is_terminated() -> Result<()> {
    scripted(|| {
        let too_deep = Terms { ord: 129, ..Terms::of(0) };
        for (terms, code) in [(too_deep, 6), (Terms::of(PEER_TO_PEER), 7)] {
            let (end, door) = LAN.dial(&[])?;
            let (mut peer, _) = door.answer(&Hello::enhanced(terms))?;
            peer.expect(&terminate((2, 0, code), Echo::Nothing))?;
            peer.expect_close()?;
            end.events.expect(RDMA_CM_EVENT_CONNECT_ERROR)?;
        }
        Ok(())
    })
}

#[test]
fn a_received_terminate_becomes_a_status_an_event_and_a_line_in_the_log() -> Result<()> {
    let cases = || {
        [
            ((0, 1, 1), IBV_WC_REM_ACCESS_ERR, IBV_EVENT_QP_ACCESS_ERR, "a Read or atomic leaves"),
            ((1, 2, 2), IBV_WC_REM_INV_REQ_ERR, IBV_EVENT_QP_REQ_ERR, "no receive is posted"),
            ((0, 2, 8), IBV_WC_REM_OP_ERR, IBV_EVENT_QP_FATAL, "the device failed"),
            ((2, 0, 2), IBV_WC_WR_FLUSH_ERR, IBV_EVENT_QP_FATAL, "an FPDU has a bad CRC"),
        ]
    };
    let log = Stage::new(|| {
        for (cause, status, event, _) in cases() {
            let (end, mut peer) = running()?;
            let sge = [end.memory.sge(0..8)];
            for work in [Work::send(&sge), Work::read(&sge, THEIRS), Work::send(&sge)] {
                end.qp.post(work)?;
            }
            let [_, request, _] = [peer.receive()?, peer.receive()?, peer.receive()?];
            assert_eq!(end.sent.any()?.status, IBV_WC_SUCCESS);
            let echo = match cause {
                (0, 1, _) => Echo::Read(&request),
                (2, ..) => Echo::Nothing,
                _ => Echo::Header(&request),
            };
            peer.send(&terminate(cause, echo))?;
            assert_eq!(end.sent.any()?.status, status);
            assert_eq!(end.sent.any()?.status, IBV_WC_WR_FLUSH_ERR);
            ended(&end, &mut peer, event)?;
        }
        Ok(())
    })?
    .play()?;
    for (.., words) in cases() {
        assert!(log.contains(&format!("received a Terminate: {words}")), "{log}");
    }
    Ok(())
}

#[test]
fn a_terminate_fails_the_write_that_it_names_if_that_is_still_in_flight() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        // The peer stops reading, so TCP cannot take all of it.
        let source = end.pd.register(64 << 20, ALL_ACCESS)?;
        end.qp.post(Work::write(&[source.sge(0..64 << 20)], THEIRS))?;
        let segment = peer.receive()?;
        peer.send(&terminate((1, 1, 0), Echo::Header(&segment)))?;
        assert_eq!(end.sent.any()?.status, IBV_WC_REM_ACCESS_ERR);
        Ok(())
    })
}
