//! MPA's request and reply: revisions, CRCs, private data, read depths and timeouts.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use crate::prelude::*;

#[test]
fn a_revision_1_request_gets_a_revision_1_reply() -> Result<()> {
    scripted(|| {
        let mut opened = LAN.accept(&Hello::revision_1().carrying(b"ask"), b"answer")?;
        assert_eq!(opened.event.private_data, b"ask");
        assert_eq!(opened.hello, Hello::revision_1().carrying(b"answer"));
        converse(&opened.end, &mut opened.peer)
    })
}

#[test]
fn the_request_offers_revision_2_and_a_revision_1_reply_is_accepted() -> Result<()> {
    scripted(|| {
        let mut opened = LAN.connect(&Hello::revision_1().carrying(b"answer"), b"ask")?;
        let offer = Terms::of(PEER_TO_PEER | RTR_SEND | RTR_WRITE | RTR_READ);
        assert_eq!((opened.hello.revision, opened.hello.terms), (2, Some(offer)));
        assert_eq!(opened.hello.data, b"ask");
        assert_eq!(opened.event.private_data, b"answer");
        converse(&opened.end, &mut opened.peer)
    })
}

#[test]
fn a_close_on_revision_2_gets_a_retry_with_revision_1() -> Result<()> {
    scripted(|| {
        for linger in [None, Some(Duration::ZERO)] {
            let (end, door) = LAN.dial(b"ask")?;
            // Without lingering, the close is a RST.
            socket2::SockRef::from(&door.open()?.0.socket).set_linger(linger)?;
            let (mut peer, request) = door.answer(&Hello::revision_1())?;
            assert_eq!((request.revision, request.terms), (1, None));
            assert_eq!(request.data, b"ask");
            end.events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
            converse(&end, &mut peer)?;
        }
        Ok(())
    })
}

#[test]
fn a_close_on_both_revisions_is_a_rejection() -> Result<()> {
    scripted(|| {
        let (end, door) = LAN.dial(&[])?;
        for revision in [2, 1] {
            assert_eq!(door.open()?.1.revision, revision);
        }
        assert_eq!(end.events.expect(RDMA_CM_EVENT_REJECTED)?.status, -libc::ECONNRESET);
        Ok(())
    })
}

/// The peer fills an unused CRC field with rubbish, and checks one that is used.
fn negotiate_crc(wanted: bool) -> Result<()> {
    for flags in [0, CRC] {
        let hello = Hello::enhanced(Terms::of(0)).flags(flags);
        let mut opened = LAN.accept(&hello, &[])?;
        assert_eq!(opened.hello.has(CRC), wanted || flags == CRC);
        converse(&opened.end, &mut opened.peer)?;

        let mut opened = LAN.connect(&hello, &[])?;
        assert_eq!(opened.hello.has(CRC), wanted);
        converse(&opened.end, &mut opened.peer)?;
    }
    Ok(())
}

#[test]
fn crcs_are_on_by_default_whatever_the_peer_wants() -> Result<()> {
    scripted(|| negotiate_crc(true))
}

#[test]
fn crcs_are_off_only_if_both_ends_say_so() -> Result<()> {
    Stage::new(|| negotiate_crc(false))?.with("UWARP_CRC", "off").play().map(drop)
}

#[test]
fn private_data_fills_the_frame_and_the_program_gets_all_that_librdmacm_can_count() -> Result<()> {
    scripted(|| {
        let ours = pattern(1, 255);
        for (hello, room) in [(Hello::revision_1(), 512), (Hello::usual(), 508)] {
            let hello = hello.carrying(&pattern(2, room));
            for opened in [LAN.accept(&hello, &ours)?, LAN.connect(&hello, &ours)?] {
                assert_eq!(opened.hello.data, ours);
                assert_eq!(opened.event.private_data, hello.data[..255]);
            }
        }
        Ok(())
    })
}

#[test]
fn a_request_like_siws_or_cxgb4s_never_gets_a_reply_that_is_too_long_for_them() -> Result<()> {
    scripted(|| {
        for request in [Hello::enhanced(Terms::of(0)), Driver::Cxgb4.request(16, 16)] {
            // An accept that fails rejects the request.
            for (length, error, replied) in [(253, Some(libc::EINVAL), 0), (252, None, 252)] {
                let (end, (listening, mut peer)) = (End::new(Setup::default())?, LAN.knock()?);
                peer.put(&request.bytes(REQUEST))?;
                let id = listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id;
                assert_eq!(errno(id.reject(&[1; 253])), libc::EINVAL);
                let accepted = id.accept(&end.qp, &vec![1; length]);
                assert_eq!(accepted.is_err().then(|| errno(accepted)), error);
                assert_eq!(peer.hello(REPLY)?.data, vec![1; replied]);
            }
        }
        Ok(())
    })
}

#[test]
fn a_frame_that_is_not_valid_ends_the_connection() -> Result<()> {
    scripted(|| {
        let invalid = |key| {
            [
                Hello::revision_1().carrying(&[0; 513]).bytes(key),
                Hello::usual().carrying(&[0; 509]).bytes(key),
                Hello { revision: 3, ..Hello::usual() }.bytes(key),
                Hello::usual().bytes(if key == REQUEST { REPLY } else { REQUEST }),
            ]
        };
        for (request, reply) in invalid(REQUEST).iter().zip(&invalid(REPLY)) {
            let (listening, mut peer) = LAN.knock()?;
            peer.put(request)?;
            peer.expect_close()?;
            assert!(!is_readable(listening.fd(), Duration::ZERO));

            let (end, door) = LAN.dial(&[])?;
            let (mut peer, _) = door.open()?;
            peer.put(reply)?;
            assert_eq!(end.events.expect(RDMA_CM_EVENT_CONNECT_ERROR)?.status, -libc::EPROTO);
            peer.expect_close()?;
        }
        Ok(())
    })
}

#[test]
fn a_rejection_carries_private_data_both_ways() -> Result<()> {
    scripted(|| {
        for hello in [Hello::revision_1(), Hello::usual()] {
            let (listening, mut peer) = LAN.knock()?;
            peer.put(&hello.bytes(REQUEST))?;
            listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id.reject(b"busy")?;
            let reply = peer.hello(REPLY)?;
            assert!(reply.has(REJECT) && reply.data == b"busy", "{reply:?}");
            assert_eq!(reply.terms.is_some(), hello.terms.is_some());
            peer.expect_close()?;

            let (end, door) = LAN.dial(&[])?;
            door.answer(&hello.flags(REJECT).carrying(b"full"))?;
            let event = end.events.expect(RDMA_CM_EVENT_REJECTED)?;
            assert_eq!(
                (event.status, &event.private_data[..]),
                (-libc::ECONNREFUSED, &b"full"[..])
            );
        }
        Ok(())
    })
}

#[test]
fn the_reply_fits_its_read_depths_to_the_request() -> Result<()> {
    scripted(|| {
        let opened = LAN.accept(&Hello::enhanced(Terms { mode: 0, ird: 3, ord: 40 }), &[])?;
        assert_eq!((opened.event.initiator_depth, opened.event.responder_resources), (3, 40));
        assert_eq!(opened.hello.terms, Some(Terms { mode: 0, ird: 40, ord: 3 }));
        Ok(())
    })
}

#[test]
fn a_peer_that_falls_silent_at_any_step_is_given_up() -> Result<()> {
    scripted(|| {
        // The three waits overlap, and each is checked to last at least as long as it should.
        let start = Instant::now();
        let (_listening, mut half_a_request) = LAN.knock()?;
        half_a_request.put(&Hello::usual().bytes(REQUEST)[..22])?;
        let (unanswered, door) = LAN.dial(&[])?;
        let (mut no_reply, _) = door.open()?;
        let mut no_rtr = LAN.accept(&Hello::usual(), &[])?;

        half_a_request.expect_close()?;
        assert!(start.elapsed() >= Duration::from_secs(5));
        assert_eq!(unanswered.events.expect(RDMA_CM_EVENT_UNREACHABLE)?.status, -libc::ETIMEDOUT);
        assert!(start.elapsed() >= Duration::from_secs(10));
        no_reply.expect_close()?;
        no_rtr.peer.expect(&terminate((2, 0, 5), Echo::Nothing))?;
        no_rtr.end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
    })
}

#[test]
fn the_peer_may_be_a_kernel_socket_on_the_same_host() -> Result<()> {
    scripted(|| {
        let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        for address in loopback.into_iter().chain([LAN.program, Pair::CLIENT.v6.into()]) {
            let (route, hello) = (Route { program: address, peer: address }, Hello::revision_1());
            for mut opened in [route.accept(&hello, &[])?, route.connect(&hello, &[])?] {
                converse(&opened.end, &mut opened.peer)?;
                send_outward(&opened.end, &mut opened.peer, 2, 300_001)?;
                drop(opened.peer);
                opened.end.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
            }
        }
        Ok(())
    })
}
