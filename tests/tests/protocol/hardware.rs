//! Connections and rejections with a peer that plays irdma and cxgb4.

use std::net::Shutdown;

use crate::prelude::*;

/// The place that cxgb4 names in an RTR.
const RTR_PLACE: Remote = Remote { address: 1, key: 1 };

#[test]
fn a_nic_connects_and_gets_as_much_private_data_as_it_has_room_for() -> Result<()> {
    scripted(|| {
        for (driver, room) in [(Driver::Irdma, 255), (Driver::Cxgb4, 252)] {
            let (request, answer) = (driver.request(4, 4).carrying(b"ask"), pattern(1, room));
            let Opened { end, mut peer, hello, event } = LAN.accept(&request, &answer)?;
            let Verdict::Accepted { rtr, data } = driver.judge(&request, hello)? else {
                anyhow::bail!("{driver:?} was rejected");
            };
            assert_eq!((&event.private_data[..], data), (&b"ask"[..], answer));
            if rtr == RTR_READ {
                peer.send(&read(1, RTR_PLACE, 0, RTR_PLACE))?;
                peer.expect(&tagged(READ_RESPONSE, RTR_PLACE, &[]))?;
            } else {
                peer.send(&tagged(WRITE, RTR_PLACE, &[]))?;
            }
            converse(&end, &mut peer)?;
        }
        Ok(())
    })
}

#[test]
fn a_nic_reads_our_rejection_and_its_private_data() -> Result<()> {
    scripted(|| {
        for driver in Driver::BOTH {
            for request in [driver.request(0, 0), driver.request(1, 64)] {
                let (listening, mut peer) = LAN.knock()?;
                peer.put(&request.bytes(REQUEST))?;
                listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id.reject(b"busy")?;
                let verdict = driver.judge(&request, peer.hello(REPLY)?)?;
                assert_eq!(verdict, Verdict::Rejected(b"busy".to_vec()));
            }
        }
        Ok(())
    })
}

#[test]
fn a_nic_accepts_our_request() -> Result<()> {
    scripted(|| {
        for driver in Driver::BOTH {
            let (end, door) = LAN.dial(b"ask")?;
            let (mut peer, request) = door.open()?;
            let reply = driver.acceptance(&request)?.carrying(b"answer");
            peer.put(&reply.bytes(REPLY))?;
            peer.agree(&reply, &request);
            assert_eq!(end.events.expect(RDMA_CM_EVENT_ESTABLISHED)?.private_data, b"answer");
            let rtr = peer.receive_any()?;
            if driver == Driver::Irdma {
                let [sink, source] = ends_of(&rtr);
                assert_eq!(rtr, read(1, sink, 0, source));
                peer.send(&tagged(READ_RESPONSE, sink, &[]))?;
            } else {
                assert!(is_empty_write(&rtr));
            }
            converse(&end, &mut peer)?;
        }
        Ok(())
    })
}

#[test]
fn a_nics_rejection_reaches_the_program() -> Result<()> {
    scripted(|| {
        for driver in Driver::BOTH {
            let (end, door) = LAN.dial(&[])?;
            let (mut peer, _) = door.open()?;
            let terms = Terms { mode: PEER_TO_PEER | RTR_READ, ird: 3, ord: 40 };
            // irdma's FIN is in the same segment.
            socket2::SockRef::from(&peer.socket).set_tcp_cork(driver == Driver::Irdma)?;
            peer.put(&Hello::enhanced(terms).flags(REJECT).carrying(b"full").bytes(REPLY))?;
            peer.socket.shutdown(Shutdown::Write)?;
            let event = end.events.expect(RDMA_CM_EVENT_REJECTED)?;
            assert_eq!((event.status, event.private_data), (-libc::ECONNREFUSED, b"full".to_vec()));
            assert_eq!((event.initiator_depth, event.responder_resources), (3, 40));
        }
        Ok(())
    })
}

#[test]
fn a_request_that_is_too_long_for_cxgb4_goes_again_as_revision_1() -> Result<()> {
    scripted(|| {
        let (end, door) = LAN.dial(&[7; 255])?;
        assert!(!Driver::Cxgb4.has_room_for(&door.open()?.1));
        let (_peer, request) = door.answer(&Hello::revision_1())?;
        assert!(Driver::Cxgb4.has_room_for(&request) && request.data == [7; 255]);
        end.events.expect(RDMA_CM_EVENT_ESTABLISHED).map(drop)
    })
}
