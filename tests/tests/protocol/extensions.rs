//! What two uwarps add to iWARP reaches no other peer, an older uwarp included.

use rdma_sys::ibv_wr_opcode::IBV_WR_SEND_WITH_IMM;

use crate::prelude::*;

/// The reserved flags by which any version of uwarp shows itself.
const UWARP_REQUEST: u8 = CRC | 0x0a;
const UWARP_REPLY: u8 = CRC | 0x0c;

fn send_immediate() -> Work {
    Work::new(IBV_WR_SEND_WITH_IMM, &[]).carrying(1)
}

#[test]
fn a_send_with_immediate_data_is_refused_at_the_post_and_the_connection_goes_on() -> Result<()> {
    let log = Stage::new(|| {
        let (end, mut peer) = running()?;
        assert_eq!(errno(end.qp.post(send_immediate())), libc::EOPNOTSUPP);
        converse(&end, &mut peer)?;

        let Opened { end, peer: _peer, .. } =
            LAN.connect(&Hello::usual().flags(UWARP_REPLY), &[])?;
        assert_eq!(errno(end.qp.post(send_immediate())), libc::EOPNOTSUPP);
        Ok(())
    })?
    .play()?;
    assert_eq!(log.matches("no Send with immediate data").count(), 1, "{log}");
    Ok(())
}

#[test]
fn the_rtr_has_the_sign_only_for_a_uwarp_that_offers_the_extensions() -> Result<()> {
    scripted(|| {
        for (flags, types, sign) in [
            (UWARP_REPLY, RTR_WRITE | RTR_SEND, 0x7577_0001),
            (UWARP_REPLY, RTR_WRITE, 0),
            (CRC, RTR_WRITE | RTR_SEND, 0),
        ] {
            let reply = Hello::enhanced(Terms::of(PEER_TO_PEER | types)).flags(flags);
            let mut opened = LAN.connect(&reply, &[])?;
            let rtr = tagged(WRITE, Remote { address: sign, key: 1 }, &[]);
            assert_eq!(opened.peer.receive_any()?, rtr, "{flags:#x}, {types:#x}");
        }
        Ok(())
    })
}

#[test]
fn an_older_uwarp_that_dials_leaves_the_offer_unanswered() -> Result<()> {
    scripted(|| {
        let all = Terms::of(PEER_TO_PEER | RTR_SEND | RTR_WRITE | RTR_READ);
        let Opened { end, mut peer, hello, .. } =
            LAN.accept(&Hello::enhanced(all).flags(UWARP_REQUEST), &[])?;
        assert_eq!(hello.terms.map(|terms| terms.mode), Some(PEER_TO_PEER | RTR_WRITE | RTR_SEND));
        peer.send(&tagged(WRITE, NOWHERE, &[]))?;
        converse(&end, &mut peer)?;
        end.qp.post(send_immediate())?;
        assert_eq!(end.sent.any()?.status, rdma_sys::ibv_wc_status::IBV_WC_REM_INV_REQ_ERR);
        Ok(())
    })
}
