//! What any RoCE device does with reliable queue pairs in one process.

use std::thread;
use std::time::Duration;

use crate::prelude::*;

contracts! {
    every_operation_works_in_both_directions,
    a_queue_pair_may_be_its_own_peer,
    a_request_waits_for_a_peer_that_is_later,
    queue_pairs_are_reset_and_reused_one_after_the_other,
    a_peers_end_leaves_an_idle_queue_pair_alone_and_fails_the_next_request,
    the_error_state_flushes_both_queues,
    a_reset_raises_no_event,
    a_send_with_immediate_data_takes_one_receive,
    a_finite_rnr_retry_fails_the_sender_alone,
    a_finite_rnr_retry_waits_for_its_time,
    a_queue_pair_serves_only_what_its_access_flags_allow,
    a_bad_remote_key_fails_both_ends,
    a_bad_receive_fails_both_ends,
    a_query_gives_back_what_was_set,
}

fn use_every_operation(a: &End, b: &End) -> Result<()> {
    const SIZE: usize = 100_000;
    let (message, [first, second, third]) = (pattern(1, SIZE), [1, 2, 3].map(|n| n * 2 * SIZE));
    a.memory.write(0, &message);
    b.qp.receive(1, &[b.memory.sge(first..first + SIZE)])?;
    a.perform(Work::send(&[a.memory.sge(0..SIZE)]))?;
    assert_eq!(outcome(&b.received)?, (1, IBV_WC_SUCCESS));
    a.perform(Work::write(&[a.memory.sge(0..SIZE)], b.memory.remote(second)))?;
    a.perform(Work::read(&[a.memory.sge(third..third + SIZE)], b.memory.remote(second)))?;
    assert!(b.memory.read(first..first + SIZE) == message);
    assert!(a.memory.read(third..third + SIZE) == message);

    b.memory.write(8, &40u64.to_ne_bytes());
    a.perform(Work::fetch_add(a.memory.sge(0..8), b.memory.remote(8), 2))?;
    a.perform(Work::compare_swap(a.memory.sge(0..8), b.memory.remote(8), 42, 7))?;
    assert_eq!(a.memory.read(0..8), 42u64.to_ne_bytes());
    assert_eq!(b.memory.read(8..16), 7u64.to_ne_bytes());
    Ok(())
}

fn every_operation_works_in_both_directions() -> Result<()> {
    let (a, b) = paired()?;
    use_every_operation(&a, &b).and_then(|()| use_every_operation(&b, &a))
}

fn a_queue_pair_may_be_its_own_peer() -> Result<()> {
    let end = End::unconnected()?;
    for _ in 0..2 {
        end.qp.connect(end.qp.name()?, Settings::default())?;
        use_every_operation(&end, &end)?;
        end.qp.move_to(IBV_QPS_RESET)?;
    }
    end.destroy()
}

/// Has `first` connect and send before `second` connects.
fn send_early(first: &End, second: &End) -> Result<()> {
    first.qp.connect(second.qp.name()?, Settings::default())?;
    first.qp.post(Work::send(&[first.memory.sge(0..5)]).id(1))?;
    assert!(first.sent.stays_empty()?);
    second.qp.move_to(IBV_QPS_RESET)?;
    second.qp.connect(first.qp.name()?, Settings::default())?;
    second.qp.receive(2, &[second.memory.sge(0..5)])?;
    assert_eq!(outcome(&first.sent)?, (1, IBV_WC_SUCCESS));
    assert_eq!(second.received.success()?.byte_len, 5);
    Ok(())
}

fn a_request_waits_for_a_peer_that_is_later() -> Result<()> {
    let [a, b, c, d] = [(); 4].map(|()| End::unconnected());
    send_early(&a?, &b?).and(send_early(&d?, &c?))
}

fn queue_pairs_are_reset_and_reused_one_after_the_other() -> Result<()> {
    let (a, b) = paired()?;
    for (first, second) in [(&a, &b), (&b, &a), (&a, &b)] {
        first.greet(second)?;
        first.qp.move_to(IBV_QPS_RESET)?;
        second.qp.move_to(IBV_QPS_ERR)?;
        send_early(first, second)?;
    }
    Ok(())
}

fn a_peers_end_leaves_an_idle_queue_pair_alone_and_fails_the_next_request() -> Result<()> {
    for lower_stays in [true, false] {
        let (a, b) = paired()?;
        let (stays, goes) = if lower_stays { (a, b) } else { (b, a) };
        goes.greet(&stays)?;
        stays.qp.receive(1, &[stays.memory.sge(0..8)])?;
        goes.destroy()?;
        assert!(stays.received.stays_empty()?);
        assert_eq!(stays.qp.state()?, IBV_QPS_RTS);

        let send = |id| Work::send(&[stays.memory.sge(0..8)]).id(id).unsignalled();
        stays.qp.post(send(2)).and(stays.qp.post(send(3)))?;
        assert_eq!(outcome(&stays.sent)?, (2, IBV_WC_RETRY_EXC_ERR));
        assert_eq!(outcome(&stays.sent)?, (3, IBV_WC_WR_FLUSH_ERR));
        assert_eq!(outcome(&stays.received)?, (1, IBV_WC_WR_FLUSH_ERR));
        assert_eq!(stays.qp.state()?, IBV_QPS_ERR);
    }
    Ok(())
}

fn the_error_state_flushes_both_queues() -> Result<()> {
    let (a, b) = (End::unconnected()?, End::unconnected()?);
    a.qp.connect(b.qp.name()?, Settings::default())?;
    a.qp.receive(1, &[a.memory.sge(0..8)])?;
    a.qp.post(Work::send(&[a.memory.sge(0..8)]).id(2))?;
    a.qp.move_to(IBV_QPS_ERR)?;
    assert_eq!(outcome(&a.received)?, (1, IBV_WC_WR_FLUSH_ERR));
    assert_eq!(outcome(&a.sent)?, (2, IBV_WC_WR_FLUSH_ERR));
    Ok(())
}

/// Gloo acknowledges its events before it destroys its queue pair, and would then hang.
fn a_reset_raises_no_event() -> Result<()> {
    let (a, b) = paired()?;
    a.greet(&b)?;
    a.qp.receive(1, &[a.memory.sge(0..8)])?;
    a.received.arm(false)?;
    a.qp.move_to(IBV_QPS_RESET).and(a.qp.destroy())?;
    assert!(!is_readable(a.completions.fd(), A_WHILE));
    Ok(())
}

fn a_send_with_immediate_data_takes_one_receive() -> Result<()> {
    let (a, b) = paired()?;
    (0..3).try_for_each(|id| b.qp.receive(id, &[b.memory.sge(0..200_000)]))?;
    for (id, length) in [(0, 0), (1, 200_000)] {
        a.memory.write(0, &pattern(id, length));
        let send = Work::new(IBV_WR_SEND_WITH_IMM, &[a.memory.sge(0..length)]);
        assert_eq!(a.perform(send.carrying(0x0102_0304))?.opcode, IBV_WC_SEND);
        let entry = b.received.success()?;
        assert_eq!((entry.wr_id, entry.opcode, entry.byte_len), (id, IBV_WC_RECV, length as u32));
        assert_eq!(immediate(&entry), Some(0x0102_0304));
        assert!(b.memory.read(0..length) == pattern(id, length));
    }
    assert!(b.received.stays_empty()?);
    Ok(())
}

fn a_finite_rnr_retry_fails_the_sender_alone() -> Result<()> {
    for (rnr_retry, opcode) in [(0, IBV_WR_SEND), (3, IBV_WR_RDMA_WRITE_WITH_IMM)] {
        let (a, b) =
            paired_with(Settings { rnr_retry, ..Settings::default() }, Settings::default())?;
        let work = |id| Work::new(opcode, &[a.memory.sge(0..8)]).at(b.memory.remote(0)).id(id);
        b.qp.receive(0, &[b.memory.sge(0..8)])?;
        a.qp.post_list(vec![work(1), work(2), work(3)]).expect("there is room");
        assert_eq!(outcome(&a.sent)?, (1, IBV_WC_SUCCESS));
        assert_eq!(outcome(&a.sent)?, (2, IBV_WC_RNR_RETRY_EXC_ERR));
        assert_eq!(outcome(&a.sent)?, (3, IBV_WC_WR_FLUSH_ERR));
        assert_eq!((a.qp.state()?, b.qp.state()?), (IBV_QPS_ERR, IBV_QPS_RTS));
    }
    Ok(())
}

fn a_finite_rnr_retry_waits_for_its_time() -> Result<()> {
    // Six retries of 655 ms.
    let settings = Settings { rnr_retry: 6, min_rnr_timer: 0, ..Settings::default() };
    let (a, b) = paired_with(settings, settings)?;
    a.qp.post(Work::send(&[a.memory.sge(0..8)]))?;
    thread::sleep(Duration::from_millis(700));
    assert!(a.sent.poll()?.is_none());
    b.qp.receive(0, &[b.memory.sge(0..8)])?;
    a.sent.success().and(b.received.success())?;
    use_every_operation(&a, &b)
}

fn a_queue_pair_serves_only_what_its_access_flags_allow() -> Result<()> {
    type Request = fn(ibv_sge, Remote) -> Work;
    let requests: [(_, Request); 3] = [
        (ibv_access_flags::IBV_ACCESS_REMOTE_WRITE, |sge, at| Work::write(&[sge], at)),
        (ibv_access_flags::IBV_ACCESS_REMOTE_READ, |sge, at| Work::read(&[sge], at)),
        (ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC, |sge, at| Work::fetch_add(sge, at, 1)),
    ];
    for (right, request) in requests {
        let others = ibv_access_flags(ALL_ACCESS.0 & !right.0);
        for (access, status) in [(right, IBV_WC_SUCCESS), (others, IBV_WC_REM_INV_REQ_ERR)] {
            let (a, b) =
                paired_with(Settings::default(), Settings { access, ..Settings::default() })?;
            a.memory.write(0, &[1; 8]);
            a.qp.post(request(a.memory.sge(0..8), b.memory.remote(0)))?;
            assert_eq!(outcome(&a.sent)?, (0, status), "{access:?}");
            assert!(status == IBV_WC_SUCCESS || b.memory.read(0..8) == [0; 8]);
        }
    }
    Ok(())
}

fn a_bad_remote_key_fails_both_ends() -> Result<()> {
    let (a, b) = paired()?;
    b.qp.receive(1, &[b.memory.sge(0..8)])?;
    let nowhere = Remote { key: b.memory.remote(0).key ^ 0x100, ..b.memory.remote(0) };
    a.qp.post(Work::read(&[a.memory.sge(0..8)], nowhere).id(2))?;
    assert_eq!(outcome(&a.sent)?, (2, IBV_WC_REM_ACCESS_ERR));
    assert_eq!(outcome(&b.received)?, (1, IBV_WC_WR_FLUSH_ERR));
    assert_eq!((a.qp.state()?, b.qp.state()?), (IBV_QPS_ERR, IBV_QPS_ERR));
    Ok(())
}

fn a_bad_receive_fails_both_ends() -> Result<()> {
    let (a, b) = paired()?;
    b.qp.receive(1, &[ibv_sge { lkey: 0x1234_5600, ..b.memory.sge(0..8) }])?;
    a.qp.post(Work::send(&[a.memory.sge(0..8)]).id(2))?;
    assert_eq!(outcome(&a.sent)?, (2, IBV_WC_REM_OP_ERR));
    assert!(matches!(outcome(&b.received)?, (1, status) if status != IBV_WC_SUCCESS));
    assert_eq!((a.qp.state()?, b.qp.state()?), (IBV_QPS_ERR, IBV_QPS_ERR));
    Ok(())
}

fn a_query_gives_back_what_was_set() -> Result<()> {
    let access = ibv_access_flags::IBV_ACCESS_REMOTE_READ;
    let (a, b) =
        paired_with(Settings { access, rnr_retry: 5, min_rnr_timer: 9 }, Settings::default())?;
    let (attr, _) = a.qp.query()?;
    assert_eq!((attr.qp_state, attr.dest_qp_num), (IBV_QPS_RTS, b.qp.number()));
    assert_eq!((attr.qp_access_flags, attr.path_mtu), (access.0, ibv_mtu::IBV_MTU_1024));
    assert_eq!(
        [attr.rnr_retry, attr.min_rnr_timer, attr.timeout, attr.max_rd_atomic],
        [5, 9, 14, 4]
    );
    let named = address_of(b.qp.name()?.address)?;
    assert_eq!(ffi!(attr.ah_attr.grh.dgid.raw), ffi!(named.grh.dgid.raw));
    Ok(())
}
