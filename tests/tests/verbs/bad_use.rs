//! Mistakes, and the errno or completion status that each gets.

use std::ptr::null_mut;

use crate::prelude::*;

#[test]
fn full_queues_refuse_more_and_carry_on() -> Result<()> {
    alone(|| {
        let small = Setup { depth: 4, ..Setup::default() };
        let (a, b) = connected_with(small, small)?;
        (0..4).try_for_each(|id| a.qp.receive(id, &[]))?;
        assert_eq!(errno(a.qp.receive(4, &[])), ENOMEM);

        // The Send finds no receive, so the Reads behind it get no answer.
        let reads = (1..6).map(|id| Work::read(&[a.memory.sge(0..8)], b.memory.remote(0)).id(id));
        a.perform(Work::send(&[]))?;
        assert_eq!(a.qp.post_list(reads.collect()), Err((ENOMEM, 5)));
        b.qp.receive(0, &[])?;
        b.received.success()?;
        (1..5).try_for_each(|id| a.sent.success().map(|entry| assert_eq!(entry.wr_id, id)))?;
        a.greet(&b)
    })
}

#[test]
fn a_bad_local_entry_fails_its_request_and_flushes_the_rest() -> Result<()> {
    alone(|| {
        for case in 0..4 {
            let (a, b) = connected()?;
            let (good, to) = (a.memory.sge(0..8), b.memory.remote(0));
            let bad = match case {
                0 => Work::send(&[ibv_sge { lkey: good.lkey ^ 0x100, ..good }]),
                1 => Work::write(&[good, a.memory.sge(1 << 19..(1 << 20) + 1)], to),
                2 => Work::write(&[b.memory.sge(0..8)], to),
                _ => Work::read(&[a.pd.register(8, ibv_access_flags(0))?.sge(0..8)], to),
            };
            let list = vec![
                Work::write(&[good], to).id(1),
                bad.unsignalled().id(2),
                Work::write(&[good], to).id(3),
            ];
            assert_eq!(a.qp.post_list(list), Ok(()));
            let entries = [a.sent.any()?, a.sent.any()?, a.sent.any()?].map(outcome);
            assert_eq!(
                entries,
                [(1, IBV_WC_SUCCESS), (2, IBV_WC_LOC_PROT_ERR), (3, IBV_WC_WR_FLUSH_ERR)],
                "case {case}"
            );
            assert_eq!(a.qp.state()?, IBV_QPS_ERR);
            b.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
        }
        Ok(())
    })
}

#[test]
fn a_receive_that_is_too_short_or_has_a_bad_key_fails() -> Result<()> {
    alone(|| {
        for (len, flip, status) in [(99, 0, IBV_WC_LOC_LEN_ERR), (100, 1, IBV_WC_LOC_PROT_ERR)] {
            let (a, b) = connected()?;
            let sge = b.memory.sge(0..len);
            b.qp.receive(1, &[ibv_sge { lkey: sge.lkey ^ flip, ..sge }])?;
            a.memory.write(0, &[1; 100]);
            a.qp.post(Work::send(&[a.memory.sge(0..100)]))?;
            assert_eq!(outcome(b.received.any()?), (1, status));
            assert_eq!(b.memory.read(99..100), [0]);
            a.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
        }
        Ok(())
    })
}

#[test]
fn a_queue_pair_in_the_wrong_state_refuses() -> Result<()> {
    alone(|| {
        let end = End::new(Setup::default())?;
        assert_eq!(
            end.qp.post_list(vec![Work::send(&[]).id(1), Work::send(&[]).id(2)]),
            Err((EINVAL, 1))
        );
        assert_eq!(
            [IBV_QPS_RTS, IBV_QPS_SQE, 99].map(|state| errno(end.qp.move_to(state))),
            [EINVAL; 3]
        );
        end.qp.move_to(IBV_QPS_RESET)?;
        assert_eq!(errno(end.qp.receive(0, &[])), EINVAL);
        assert_eq!(errno(end.qp.move_to(IBV_QPS_RTR)), EINVAL);
        end.qp.move_to(IBV_QPS_ERR)?;
        assert_eq!(errno(end.qp.move_to(IBV_QPS_INIT)), EINVAL);
        Ok(())
    })
}

#[test]
fn objects_in_use_are_busy_and_stay_usable() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let refusals =
            [a.pd.destroy(), a.sent.destroy(), a.received.destroy(), a.completions.destroy()];
        assert_eq!(refusals.map(errno), [EBUSY; 4]);
        a.greet(&b)?;
        b.qp.destroy()?;
        assert_eq!(errno(b.pd.destroy()), EBUSY, "its region remains");
        a.destroy()
    })
}

#[test]
fn what_iwarp_lacks_is_not_supported() -> Result<()> {
    alone(|| {
        let end = End::new(Setup::default())?;
        let (pd, qp) = (end.pd.0.raw(), end.qp.0.raw());
        for qp_type in [ibv_qp_type::IBV_QPT_UC, ibv_qp_type::IBV_QPT_RAW_PACKET] {
            let mut init = ibv_qp_init_attr { qp_type, ..end.qp.query()?.1 };
            assert_eq!(errno(Handle::new(ffi!(ibv_create_qp(pd, &raw mut init)))), EOPNOTSUPP);
        }
        assert_eq!(ffi!(ibv_attach_mcast(qp, &zeroed(), 0)), EOPNOTSUPP);
        let xrc_domain = ffi!(extended_operations().open_xrcd.unwrap()(context(), &mut zeroed()));
        assert_eq!(errno(Handle::new(xrc_domain)), EOPNOTSUPP);
        Ok(())
    })
}

#[test]
fn the_reported_limits_are_the_enforced_ones() -> Result<()> {
    alone(|| {
        let mut device: ibv_device_attr = zeroed();
        check(ffi!(ibv_query_device(context(), &raw mut device)))?;
        let end = End::new(Setup::default())?;
        let (depth, sges) = (device.max_qp_wr as u32, device.max_sge as u32);
        let create =
            |[max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data]: [u32; 5]| {
                let cap = ibv_qp_cap {
                    max_send_wr,
                    max_recv_wr,
                    max_send_sge,
                    max_recv_sge,
                    max_inline_data,
                };
                let mut init = ibv_qp_init_attr { cap, ..end.qp.query().unwrap().1 };
                errno(Handle::new(ffi!(ibv_create_qp(end.pd.0.raw(), &raw mut init))))
            };
        let most = [depth, depth, sges, sges, 512];
        assert_eq!([create(most), create([0; 5])], [0, 0]);
        for index in 0..most.len() {
            let mut over = most;
            over[index] += 1;
            assert_eq!(create(over), EINVAL, "{over:?}");
        }
        let depths = [device.max_cqe, device.max_cqe + 1, 0, -1];
        assert_eq!(depths.map(|depth| errno(Cq::new(depth, None))), [0, EINVAL, EINVAL, EINVAL]);
        let depths = [device.max_srq_wr, device.max_srq_wr + 1];
        assert_eq!(depths.map(|depth| errno(Srq::new(&end.pd, depth as u32))), [0, EINVAL]);

        assert_eq!(
            errno(Handle::new(ffi!(ibv_create_cq(context(), 1, null_mut(), null_mut(), 1)))),
            EINVAL
        );
        let mut no_cq = ibv_qp_init_attr { send_cq: null_mut(), ..end.qp.query()?.1 };
        assert_eq!(errno(Handle::new(ffi!(ibv_create_qp(end.pd.0.raw(), &raw mut no_cq)))), EINVAL);
        assert_eq!(ffi!(___ibv_query_port(context(), 2, &mut zeroed())), EINVAL);
        Ok(())
    })
}
