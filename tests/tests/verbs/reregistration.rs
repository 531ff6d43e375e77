//! `ibv_rereg_mr`.

use std::ptr::null_mut;

use rdma_sys::ibv_rereg_mr_flags as Change;

use crate::prelude::*;

const READ_ONLY: ibv_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_READ;

fn set_access(region: &Region, access: ibv_access_flags) -> i32 {
    let change = Change::IBV_REREG_MR_CHANGE_ACCESS.0 as i32;
    ffi!(ibv_rereg_mr(region.raw(), change, null_mut(), null_mut(), 0, access.0 as i32))
}

fn set_range(region: &Region, start: *mut u8, length: usize) -> i32 {
    let change = Change::IBV_REREG_MR_CHANGE_TRANSLATION.0 as i32;
    ffi!(ibv_rereg_mr(region.raw(), change, null_mut(), start.cast(), length, 0))
}

#[test]
fn a_region_gains_and_loses_rights_and_keeps_its_addresses() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let region = b.pd.register_at(Region::map(64), 64, 1000, READ_ONLY)?;
        let write = || Work::write(&[a.memory.sge(0..8)], region.remote(0));
        a.memory.write(0, b"now mine");
        assert_eq!(set_access(&region, ALL_ACCESS), 0);
        a.perform(write())?;
        assert_eq!(region.read(0..8), b"now mine");

        assert_eq!(set_access(&region, READ_ONLY), 0);
        a.qp.post(write())?;
        assert_eq!(a.sent.any()?.status, IBV_WC_REM_ACCESS_ERR);
        Ok(())
    })
}

#[test]
fn a_region_moves_to_another_domain_and_range_unless_that_is_refused() -> Result<()> {
    alone(|| {
        let ((a, b), first) = (connected()?, Pd::new()?);
        let region = first.register(64, ALL_ACCESS)?;
        let change = Change::IBV_REREG_MR_CHANGE_PD.0 as i32;
        assert_eq!(ffi!(ibv_rereg_mr(region.raw(), change, b.pd.0.raw(), null_mut(), 0, 0)), 0);
        first.destroy()?;

        assert_ne!(set_range(&region, std::ptr::dangling_mut(), 64), 0);
        region.write(0, b"at first");
        a.perform(Work::read(&[a.memory.sge(0..8)], region.remote(0)))?;

        let (old, new) = (region.remote(0), Region::map(64));
        assert_eq!(set_range(&region, new, 64), 0);
        a.perform(Work::write(&[a.memory.sge(0..8)], Remote { address: new as u64, ..old }))?;
        assert_eq!(ffi!(*new.cast::<[u8; 8]>()), *b"at first");
        a.qp.post(Work::read(&[a.memory.sge(0..8)], old))?;
        assert_eq!(a.sent.any()?.status, IBV_WC_REM_ACCESS_ERR);
        Ok(())
    })
}
