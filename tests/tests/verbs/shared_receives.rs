//! Shared receive queues.

use crate::prelude::*;

const LIMIT: i32 = ibv_srq_attr_mask::IBV_SRQ_LIMIT.0 as i32;
const MAX_WR: i32 = ibv_srq_attr_mask::IBV_SRQ_MAX_WR.0 as i32;

fn sharing(pd: &Pd, srq: &Srq) -> Result<(End, End)> {
    connected_with(Setup::default(), Setup { srq: Some((pd, srq)), ..Setup::default() })
}

fn attributes(srq: &Srq) -> Result<ibv_srq_attr> {
    let mut attr = zeroed();
    check(ffi!(ibv_query_srq(srq.0.raw(), &raw mut attr)))?;
    Ok(attr)
}

#[test]
fn queue_pairs_draw_on_one_queue_and_wait_for_it() -> Result<()> {
    alone(|| {
        let pd = Pd::new()?;
        let (srq, buffers) = (Srq::new(&pd, 4)?, pd.register(4096, ALL_ACCESS)?);
        let pairs = [sharing(&pd, &srq)?, sharing(&pd, &srq)?];
        for (id, (sender, receiver)) in (0..10).zip(pairs.iter().cycle()) {
            sender.memory.write(0, &pattern(id, 4096));
            sender.qp.post(Work::send(&[sender.memory.sge(0..4096)]))?;
            if id < 2 {
                assert!(receiver.received.stays_empty()?);
            }
            srq.receive(id, &[buffers.sge(0..4096)])?;
            let arrival = receiver.received.success()?;
            assert_eq!((arrival.wr_id, arrival.qp_num), (id, receiver.qp.number()));
            assert_eq!(buffers.read(0..4096), pattern(id, 4096));
            sender.sent.success()?;
        }
        assert_eq!(errno(pairs[0].1.qp.receive(0, &[])), EINVAL);
        Ok(())
    })
}

#[test]
fn falling_below_the_limit_raises_one_event_and_disarms_it() -> Result<()> {
    alone(|| {
        let pd = Pd::new()?;
        let srq = Srq::new(&pd, 8)?;
        let (a, b) = sharing(&pd, &srq)?;
        (0..8).try_for_each(|id| srq.receive(id, &[]))?;
        check(ffi!(ibv_modify_srq(
            srq.0.raw(),
            &mut ibv_srq_attr { srq_limit: 6, ..zeroed() },
            LIMIT
        )))?;
        let consume = |count| {
            (0..count)
                .try_for_each(|_| a.perform(Work::send(&[])).and(b.received.success()).map(drop))
        };
        let is_quiet = || !is_readable(ffi!((*context()).async_fd), A_WHILE);

        consume(2)?;
        assert!(is_quiet() && attributes(&srq)?.srq_limit == 6);
        consume(1)?;
        assert!(async_event()? == (IBV_EVENT_SRQ_LIMIT_REACHED, srq.0.raw().addr()));
        consume(3)?;
        assert!(is_quiet() && attributes(&srq)?.srq_limit == 0);
        Ok(())
    })
}

#[test]
fn a_failed_queue_pair_leaves_the_receives_to_the_others() -> Result<()> {
    alone(|| {
        let pd = Pd::new()?;
        let srq = Srq::new(&pd, 4)?;
        let ((_, failed), (a, b)) = (sharing(&pd, &srq)?, sharing(&pd, &srq)?);
        srq.receive(7, &[])?;
        failed.qp.move_to(IBV_QPS_ERR)?;
        assert!(async_event()? == (IBV_EVENT_QP_LAST_WQE_REACHED, failed.qp.0.raw().addr()));
        assert!(failed.received.stays_empty()?);
        a.perform(Work::send(&[]))?;
        assert_eq!(b.received.success()?.wr_id, 7);

        failed.destroy()?;
        assert_eq!(errno(srq.destroy()), EBUSY);
        b.destroy()?;
        assert_eq!(errno(pd.destroy()), EBUSY);
        Ok(srq.destroy().and(pd.destroy())?)
    })
}

#[test]
fn a_full_queue_refuses_receives_until_it_is_enlarged() -> Result<()> {
    alone(|| {
        let srq = Srq::new(&Pd::new()?, 2)?;
        (0..2).try_for_each(|id| srq.receive(id, &[]))?;
        assert_eq!(errno(srq.receive(2, &[])), ENOMEM);
        let modify = |max_wr, srq_limit, mask| {
            ffi!(ibv_modify_srq(
                srq.0.raw(),
                &mut ibv_srq_attr { max_wr, max_sge: 0, srq_limit },
                mask
            ))
        };
        assert_eq!(
            [modify(1, 0, MAX_WR), modify(0, 3, LIMIT), modify(3, 0, MAX_WR)],
            [EINVAL, EINVAL, 0]
        );
        assert_eq!(attributes(&srq)?.max_wr, 3);
        Ok(srq.receive(2, &[])?)
    })
}
