//! Type 2 memory windows, and invalidation.

use crate::prelude::*;

/// Binds `window` to bytes 1000 to 2000 of the end's memory, for reading and writing.
fn bind(end: &End, window: &Handle<ibv_mw>, key_byte: u32) -> (Work, Remote) {
    let (mw, mut work) = (window.raw(), Work::new(IBV_WR_BIND_MW, &[]));
    let remote = Remote { key: ffi!((*mw).rkey) & !0xff | key_byte, ..end.memory.remote(1000) };
    let rights =
        ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
    let bind_info = ibv_mw_bind_info {
        mr: end.memory.raw(),
        addr: remote.address,
        length: 1000,
        mw_access_flags: rights.0,
    };
    work.wr.bind_mw_tso_union.bind_mw = bind_mw_t { mw, rkey: remote.key, bind_info };
    (work, remote)
}

fn window(end: &End, kind: ibv_mw_type::Type) -> std::io::Result<Handle<ibv_mw>> {
    Handle::new(ffi!(ibv_alloc_mw(end.pd.0.raw(), kind)).unwrap_or_default())
}

/// A connection whose second end has bound a window.
fn with_window() -> Result<(End, End, Handle<ibv_mw>, Remote)> {
    let (a, b) = connected()?;
    let window = window(&b, ibv_mw_type::IBV_MW_TYPE_2)?;
    let (work, remote) = bind(&b, &window, 1);
    assert_eq!(b.perform(work)?.opcode, IBV_WC_BIND_MW);
    Ok((a, b, window, remote))
}

fn read_status(end: &End, len: usize, from: Remote) -> Result<ibv_wc_status::Type> {
    end.qp.post(Work::read(&[end.memory.sge(0..len)], from))?;
    Ok(end.sent.any()?.status)
}

#[test]
fn a_window_opens_its_range_and_nothing_more() -> Result<()> {
    alone(|| {
        let (a, b, _, remote) = with_window()?;
        b.memory.write(1000, &pattern(1, 1000));
        assert_eq!(read_status(&a, 1000, remote)?, IBV_WC_SUCCESS);
        assert_eq!(a.memory.read(0..1000), pattern(1, 1000));
        assert_eq!(read_status(&a, 1001, remote)?, IBV_WC_REM_ACCESS_ERR);
        Ok(())
    })
}

#[test]
fn a_local_invalidate_closes_a_window_for_its_old_key() -> Result<()> {
    alone(|| {
        let (a, b, window, old) = with_window()?;
        assert_eq!(
            b.perform(Work::new(IBV_WR_LOCAL_INV, &[]).carrying(old.key))?.opcode,
            IBV_WC_LOCAL_INV
        );
        let (work, new) = bind(&b, &window, 2);
        b.perform(work)?;
        assert_eq!(read_status(&a, 8, new)?, IBV_WC_SUCCESS);
        assert_eq!(read_status(&a, 8, old)?, IBV_WC_REM_ACCESS_ERR);
        Ok(())
    })
}

#[test]
fn a_send_with_invalidate_closes_the_peers_window() -> Result<()> {
    alone(|| {
        let (a, b, _, remote) = with_window()?;
        b.qp.receive(0, &[])?;
        a.perform(Work::new(IBV_WR_SEND_WITH_INV, &[]).carrying(remote.key))?;
        let arrival = b.received.success()?;
        assert_eq!(
            (arrival.wc_flags, carried(&arrival)),
            (ibv_wc_flags::IBV_WC_WITH_INV.0, remote.key)
        );
        assert_eq!(read_status(&a, 8, remote)?, IBV_WC_REM_ACCESS_ERR);
        Ok(())
    })
}

#[test]
fn binding_a_bound_window_fails() -> Result<()> {
    alone(|| {
        let (_, b, window, _) = with_window()?;
        b.qp.post(bind(&b, &window, 2).0)?;
        assert_eq!(b.sent.any()?.status, IBV_WC_MW_BIND_ERR);
        Ok(())
    })
}

#[test]
fn a_bound_window_keeps_its_region_registered() -> Result<()> {
    alone(|| {
        let (_, b, bound, _) = with_window()?;
        assert_eq!(errno(b.memory.deregister()), EBUSY);
        assert_eq!(errno(window(&b, ibv_mw_type::IBV_MW_TYPE_1)), EOPNOTSUPP);
        check(ffi!(ibv_dealloc_mw(bound.raw())))?;
        b.destroy()
    })
}
