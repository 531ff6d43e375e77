//! Regions whose pages come and go.

use std::ptr::null_mut;

use crate::prelude::*;

const PAGE: usize = 4096;
const ON_DEMAND: ibv_access_flags = ibv_access_flags::IBV_ACCESS_ON_DEMAND;

fn is_resident(page: *mut u8) -> Result<bool> {
    let mut state = 0;
    check(ffi!(libc::mincore(page.cast(), PAGE, &raw mut state)))?;
    Ok(state & 1 != 0)
}

#[test]
fn a_sparse_region_larger_than_the_machine_costs_only_the_pages_that_are_used() -> Result<()> {
    const SIZE: usize = 64 << 30;
    alone(|| {
        let (a, b) = connected()?;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        let start = ffi!(libc::mmap(null_mut(), SIZE, rights, kind, -1, 0)).cast::<u8>();
        let region = b.pd.register_at(start, SIZE, 0, ALL_ACCESS)?;
        assert!(!is_resident(start)? && !is_resident(start.wrapping_add(SIZE / 2))?);

        a.memory.write(0, b"far away");
        a.perform(Work::write(&[a.memory.sge(0..8)], region.remote(SIZE - 8)))?;
        assert_eq!(region.read(SIZE - 8..SIZE), b"far away");

        region.deregister()?;
        check(ffi!(libc::munmap(start.wrapping_add(SIZE / 2).cast(), PAGE)))?;
        assert_eq!(errno(b.pd.register_at(start, SIZE, 0, ALL_ACCESS)), EFAULT);
        Ok(())
    })
}

#[test]
fn a_region_on_demand_follows_its_mappings_and_a_hole_fails_the_request() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let start = Region::map(3 * PAGE);
        let [second, third] = [1, 2].map(|page| start.wrapping_add(page * PAGE).cast());
        check(ffi!(libc::mprotect(second, 2 * PAGE, libc::PROT_NONE)))?;
        let region = b.pd.register_at(start, 3 * PAGE, 0, ALL_ACCESS | ON_DEMAND)?;
        assert!(!is_resident(start)?);

        check(ffi!(libc::mprotect(second, PAGE, libc::PROT_READ | libc::PROT_WRITE)))?;
        a.memory.write(0, b"just now");
        a.perform(Work::write(&[a.memory.sge(0..8)], region.remote(PAGE)))?;
        assert_eq!(region.read(PAGE..PAGE + 8), b"just now");

        check(ffi!(libc::munmap(third, PAGE)))?;
        a.qp.post(Work::read(&[a.memory.sge(0..8)], region.remote(2 * PAGE)))?;
        assert_eq!(a.sent.any()?.status, IBV_WC_REM_ACCESS_ERR);
        Ok(())
    })
}

#[test]
fn an_implicit_region_is_the_whole_address_space() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let everything = a.pd.register_at(null_mut(), usize::MAX, 0, ALL_ACCESS | ON_DEMAND)?;
        let message = pattern(1, 100_000);
        let at = message.as_ptr().expose_provenance();
        a.perform(Work::write(&[everything.sge(at..at + message.len())], b.memory.remote(0)))?;
        assert!(b.memory.read(0..message.len()) == message);

        a.qp.post(Work::write(&[everything.sge(0..8)], b.memory.remote(0)))?;
        assert_eq!(a.sent.any()?.status, IBV_WC_LOC_PROT_ERR);
        Ok(())
    })
}
