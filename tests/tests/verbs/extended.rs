//! The `ibv_wr_*` interface, and extended completion queues.

use crate::prelude::*;

/// Every operation that the device has: all up to Send with Invalidate.
const OPERATIONS: u64 = 0x3ff;
const TSO: u64 = ibv_qp_create_send_ops_flags::IBV_QP_EX_WITH_TSO.0 as u64;

fn extended() -> Result<(End, End, *mut ibv_qp_ex)> {
    let (a, b) = connected_with(
        Setup { send_ops: Some(OPERATIONS), depth: 16, ..Setup::default() },
        Setup::default(),
    )?;
    let qp = Handle::new(ffi!(ibv_qp_to_qp_ex(a.qp.0.raw())))?.raw();
    ffi!((*qp).wr_flags = SIGNALED.0);
    Ok((a, b, qp))
}

#[test]
fn a_batch_carries_every_operation() -> Result<()> {
    alone(|| {
        let (a, b, qp) = extended()?;
        let window = ffi!(ibv_alloc_mw(a.pd.0.raw(), ibv_mw_type::IBV_MW_TYPE_2)).unwrap();
        let (local, Remote { address, key }) = (a.memory.sge(0..8), b.memory.remote(0));
        let bind = ibv_mw_bind_info {
            mr: a.memory.raw(),
            addr: local.addr,
            length: 8,
            mw_access_flags: 4,
        };
        let pieces =
            [b"inli", b"ned!"].map(|piece| ibv_data_buf { addr: piece.as_ptr() as _, length: 4 });
        a.memory.write(0, b"gathered");
        (0..2).try_for_each(|id| b.qp.receive(id, &[b.memory.sge(24..32)]))?;
        check(ffi!({
            ibv_wr_start(qp);
            ibv_wr_rdma_write(qp, key, address);
            ibv_wr_set_sge_list(qp, 2, [a.memory.sge(0..3), a.memory.sge(3..8)].as_ptr());
            ibv_wr_rdma_write_imm(qp, key, address + 8, 77);
            ibv_wr_set_inline_data_list(qp, 2, pieces.as_ptr());
            ibv_wr_send(qp);
            ibv_wr_set_inline_data(qp, c"sent too".as_ptr() as _, 8);
            ibv_wr_atomic_fetch_add(qp, key, address + 16, 5);
            ibv_wr_set_sge(qp, local.lkey, local.addr + 8, 8);
            ibv_wr_atomic_cmp_swp(qp, key, address + 16, 5, u64::from_ne_bytes(*b"swapped "));
            ibv_wr_set_sge(qp, local.lkey, local.addr + 8, 8);
            ibv_wr_rdma_read(qp, key, address);
            ibv_wr_set_sge(qp, local.lkey, local.addr + 16, 32);
            ibv_wr_bind_mw(qp, window, (*window).rkey, &raw const bind);
            (*qp).wr_id = 9;
            ibv_wr_local_inv(qp, (*window).rkey);
            ibv_wr_complete(qp)
        }))?;
        for opcode in [
            IBV_WC_RDMA_WRITE,
            IBV_WC_RDMA_WRITE,
            IBV_WC_SEND,
            IBV_WC_FETCH_ADD,
            IBV_WC_COMP_SWAP,
            IBV_WC_RDMA_READ,
            IBV_WC_BIND_MW,
        ] {
            assert_eq!(a.sent.success()?.opcode, opcode);
        }
        assert_eq!(a.sent.success().map(|last| (last.wr_id, last.opcode))?, (9, IBV_WC_LOCAL_INV));
        assert_eq!(carried(&b.received.success()?), 77);
        assert_eq!(a.memory.read(16..48), b"gatheredinlined!swapped sent too");
        Ok(())
    })
}

#[test]
fn a_batch_that_fails_or_is_aborted_posts_nothing() -> Result<()> {
    alone(|| {
        let (a, b, qp) = extended()?;
        let Remote { address, key } = b.memory.remote(0);
        let begin = |writes| {
            ffi!(ibv_wr_start(qp));
            (0..writes).for_each(|_| ffi!(ibv_wr_rdma_write(qp, key, address)));
        };
        begin(2);
        ffi!(ibv_wr_abort(qp));
        begin(17);
        assert_eq!(ffi!(ibv_wr_complete(qp)), ENOMEM);
        begin(2);
        ffi!(ibv_wr_set_inline_data(qp, [0u8; 513].as_mut_ptr().cast(), 513));
        assert_eq!(ffi!(ibv_wr_complete(qp)), EINVAL);
        begin(2);
        ffi!(ibv_wr_set_sge(qp, key, address, u32::MAX));
        assert_eq!(ffi!(ibv_wr_complete(qp)), EINVAL);
        assert!(a.sent.stays_empty()?);

        begin(16);
        check(ffi!(ibv_wr_complete(qp)))?;
        (0..16).try_for_each(|_| a.sent.success().map(drop))
    })
}

#[test]
fn a_batch_carries_a_send_with_immediate_data() -> Result<()> {
    alone(|| {
        let (a, b, qp) = extended()?;
        b.qp.receive(0, &[b.memory.sge(0..8)])?;
        ffi!(ibv_wr_start(qp));
        ffi!(ibv_wr_send_imm(qp, 0x0102_0304));
        ffi!(ibv_wr_set_inline_data(qp, c"hello".as_ptr().cast_mut().cast(), 5));
        check(ffi!(ibv_wr_complete(qp)))?;
        let entry = b.received.success()?;
        assert_eq!((entry.opcode, entry.byte_len, carried(&entry)), (IBV_WC_RECV, 5, 0x0102_0304));
        assert_eq!(b.memory.read(0..5), b"hello");

        // The passive end has learnt that the active one takes it too.
        a.qp.receive(0, &[])?;
        b.perform(Work::new(IBV_WR_SEND_WITH_IMM, &[]).carrying(7))?;
        assert_eq!(carried(&a.received.success()?), 7);
        Ok(())
    })
}

#[test]
fn only_a_queue_pair_made_for_it_has_the_interface() -> Result<()> {
    alone(|| {
        assert!(ffi!(ibv_qp_to_qp_ex(End::new(Setup::default())?.qp.0.raw())).is_null());
        assert_eq!(errno(End::new(Setup { send_ops: Some(TSO), ..Setup::default() })), EOPNOTSUPP);
        Ok(())
    })
}

#[test]
fn an_extended_queue_is_read_field_by_field() -> Result<()> {
    alone(|| {
        let create = |wc_flags| {
            let mut init = ibv_cq_init_attr_ex { cqe: 8, wc_flags, ..zeroed() };
            Handle::new(ffi!(extended_operations().create_cq_ex.unwrap()(context(), &raw mut init)))
        };
        let timestamps = ibv_create_cq_wc_flags::IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
        assert_eq!(errno(create(timestamps.0.into())), EOPNOTSUPP);
        let cq = create(0x7f)?.raw();
        let (mut a, mut b) = (End::new(Setup::default())?, End::new(Setup::default())?);
        let mut init = ibv_qp_init_attr { recv_cq: cq.cast(), ..b.qp.query()?.1 };
        b.qp = Qp(Handle::new(ffi!(ibv_create_qp(b.pd.0.raw(), &raw mut init)))?);
        a.join(&mut b)?;
        assert_eq!(ffi!(ibv_start_poll(cq, &mut zeroed())), libc::ENOENT);

        (1..=2).try_for_each(|id| b.qp.receive(id, &[b.memory.sge(0..100)]))?;
        a.perform(Work::send(&[a.memory.sge(0..30)]))?;
        a.perform(
            Work::new(IBV_WR_RDMA_WRITE_WITH_IMM, &[a.memory.sge(0..40)])
                .at(b.memory.remote(0))
                .carrying(5),
        )?;
        a.perform(Work::read(&[], b.memory.remote(0)))?;
        let current = || {
            ffi!((
                (*cq).wr_id,
                (*cq).status,
                ibv_wc_read_opcode(cq),
                ibv_wc_read_byte_len(cq),
                ibv_wc_read_qp_num(cq)
            ))
        };
        check(ffi!(ibv_start_poll(cq, &mut zeroed())))?;
        assert_eq!(current(), (1, IBV_WC_SUCCESS, IBV_WC_RECV, 30, b.qp.number()));
        check(ffi!(ibv_next_poll(cq)))?;
        assert_eq!(current(), (2, IBV_WC_SUCCESS, IBV_WC_RECV_RDMA_WITH_IMM, 40, b.qp.number()));
        assert_eq!(
            ffi!((ibv_wc_read_wc_flags(cq), ibv_wc_read_imm_data(cq))),
            (ibv_wc_flags::IBV_WC_WITH_IMM.0, 5)
        );
        assert_eq!(ffi!(ibv_next_poll(cq)), libc::ENOENT);
        ffi!(ibv_end_poll(cq));
        b.qp.destroy()?;
        Ok(check(ffi!(ibv_destroy_cq(cq.cast())))?)
    })
}
