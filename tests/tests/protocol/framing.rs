//! FPDUs on the byte stream: markers, cuts and sizes.

use uwarp_tests::{Capture, Tap};

use crate::prelude::*;

/// Sizes that put a marker in every part of an FPDU, and several in one.
fn sizes() -> impl Iterator<Item = (u32, usize)> {
    (1..).zip((0..530).chain([1500, 9001]))
}

#[test]
fn markers_are_sent_when_the_peer_asks() -> Result<()> {
    scripted(|| {
        for flags in [MARKERS, MARKERS | CRC] {
            let hello = Hello::revision_1().flags(flags);
            for mut opened in [LAN.accept(&hello, &[])?, LAN.connect(&hello, &[])?] {
                let (end, peer) = (&opened.end, &mut opened.peer);
                assert!(!opened.hello.has(MARKERS));
                send_inward(end, peer, 1, 1001)?;
                let message = pattern(1, 9001);
                end.memory.write(0, &message);
                for batch in sizes().collect::<Vec<_>>().chunks(60) {
                    for &(_, size) in batch {
                        end.qp.post(Work::send(&[end.memory.sge(0..size)]))?;
                    }
                    for &(msn, size) in batch {
                        let header = |offset| Untagged::new(SEND, msn).at(offset).with(&[]);
                        assert!(peer.collect(header)? == message[..size]);
                        end.sent.success()?;
                    }
                }
            }
        }
        Ok(())
    })
}

#[test]
fn markers_are_understood_when_we_ask() -> Result<()> {
    let script = || {
        for flags in [CRC, MARKERS | CRC] {
            let hello = Hello::revision_1().flags(flags);
            for mut opened in [LAN.accept(&hello, &[])?, LAN.connect(&hello, &[])?] {
                let (end, peer) = (&opened.end, &mut opened.peer);
                assert!(opened.hello.has(MARKERS));
                let mut written = Vec::new();
                for (seed, size) in sizes() {
                    let bytes = pattern(seed.into(), size);
                    peer.send(&tagged(WRITE, end.memory.remote(10_000 + written.len()), &bytes))?;
                    written.extend(bytes);
                }
                converse(end, peer)?;
                assert!(end.memory.read(10_000..10_000 + written.len()) == written);
            }
        }
        Ok(())
    };
    Stage::new(script)?.with("UWARP_MARKERS", "on").play().map(drop)
}

#[test]
fn a_whole_conversation_may_arrive_a_byte_at_a_time() -> Result<()> {
    let script = || {
        let (mut end, (listening, mut peer)) = (End::new(Setup::default())?, LAN.knock()?);
        let request = Hello::usual().carrying(b"slowly");
        trickle(&mut peer, &request.bytes(REQUEST))?;
        assert_eq!(end.answer(&listening, &[])?.private_data, b"slowly");
        let reply = peer.hello(REPLY)?;
        peer.agree(&request, &reply);

        end.qp.receive(0, &[end.memory.sge(0..100)])?;
        let (bytes, target) = (pattern(1, 501), end.memory.remote(1000));
        for segment in [
            tagged(WRITE, NOWHERE, &[]),
            tagged(WRITE, target, &bytes),
            unfinished(send(1, b"one ")),
            Untagged::new(SEND, 1).at(4).with(b"by one"),
            read(1, THEIRS, 501, target),
        ] {
            let fpdu = peer.frame(&segment);
            trickle(&mut peer, &fpdu)?;
        }
        peer.expect(&tagged(READ_RESPONSE, THEIRS, &bytes))?;
        assert_eq!(end.received.success()?.byte_len, 10);
        assert_eq!(end.memory.read(0..10), b"one by one");
        Ok(())
    };
    let stage = Stage::new(script)?.with("UWARP_MARKERS", "on");
    let tap = Tap::start(&stage.net.client, "eth0", Tap::WHOLE)?;
    stage.play()?;
    let mut segments = Capture::finish(tap)?.segments();
    segments.retain(|segment| segment.source == Pair::SERVER.mac);
    assert_eq!(segments.iter().map(|segment| segment.payload.len()).max(), Some(1));
    Ok(())
}

/// Sends each byte in a segment of its own, which the end of a record keeps from growing.
fn trickle(peer: &mut Peer, bytes: &[u8]) -> Result<()> {
    for &byte in bytes {
        socket2::SockRef::from(&peer.socket).send_with_flags(&[byte], libc::MSG_EOR)?;
    }
    Ok(())
}

#[test]
fn the_largest_ulpdu_is_accepted() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        let bytes = pattern(1, 65_535 - 14);
        peer.send(&tagged(WRITE, end.memory.remote(100_000), &bytes))?;
        send_inward(&end, &mut peer, 1, 65_535 - UNTAGGED_HEADER)?;
        assert!(end.memory.read(100_000..100_000 + bytes.len()) == bytes);
        Ok(())
    })
}

#[test]
fn each_fpdu_fills_one_segment_of_its_path_even_for_a_peer_that_reflects_our_flags() -> Result<()> {
    const MTU: usize = 1402;
    const TCP_WITH_TIMESTAMPS: usize = 32;
    const LENGTH_AND_CRC: usize = 6;
    let stage = Stage::new(|| {
        let ipv6 = Route { program: Pair::CLIENT.v6.into(), peer: Pair::SERVER.v6.into() };
        for (route, ip_header) in [(LAN, 20), (ipv6, 40)] {
            let (end, door) = route.dial(&[])?;
            let (mut peer, request) = door.open()?;
            let reply = Hello::usual().flags(request.flags);
            peer.put(&reply.bytes(REPLY))?;
            peer.agree(&reply, &request);
            end.events.expect(RDMA_CM_EVENT_ESTABLISHED)?;

            end.qp.post(Work::write(&[end.memory.sge(0..200_001)], THEIRS))?;
            peer.send(&read(1, THEIRS, 200_001, end.memory.remote(0)))?;
            let (mut left, mut largest) = (2 * 200_001, 0);
            while left > 0 {
                let segment = peer.receive()?;
                left -= segment.len() - ddp_header(&segment).len();
                largest = largest.max(segment.len());
            }
            assert_eq!(largest + LENGTH_AND_CRC, (MTU - ip_header - TCP_WITH_TIMESTAMPS) & !3);
        }
        Ok(())
    })?;
    stage.net.client.ip(&format!("link set eth0 mtu {MTU}"))?;
    stage.play().map(drop)
}
