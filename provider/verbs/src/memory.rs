//! Protection domains, memory regions and memory windows.

use std::ffi::{c_int, c_void};

use engine::{Access, Device, ObjectKind};

use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::device::{ibv_context, ibv_mr, ibv_mr_init_attr, ibv_mw, ibv_pd};
use crate::abi::version::verbs_mr;
use crate::boundary::{Result, refusal, require, supported};
use crate::call::call;
use crate::context::Context;
use crate::object::Object;

pub(crate) type Pd = Object<ibv_pd, engine::Pd>;
type Mr = Object<verbs_mr, engine::Mr>;
type Mw = Object<ibv_mw, engine::Mw>;

pub(crate) fn access(flags: u32) -> Result<Access> {
    /// Ten flags that a device may ignore.
    const OPTIONAL: u32 = 0x3ff * IBV_ACCESS_OPTIONAL_FIRST;
    Access::from_bits(flags & !(IBV_ACCESS_HUGETLB | OPTIONAL))
        .ok_or_else(|| refusal(libc::EINVAL, "an unknown access flag"))
}

pub(crate) unsafe extern "C" fn alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    call!(AllocPd).pointer(|| {
        let pd = Pd::create(ibv_pd { context, handle: 0 }, engine::Pd::new(Device::current()?));
        // SAFETY: the verb's contract.
        Ok(unsafe { Context::get(context) }.adopt(ObjectKind::Domain, pd, dealloc_pd))
    })
}

pub(crate) unsafe extern "C" fn dealloc_pd(pd: *mut ibv_pd) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(DeallocPd, "{}", Pd::name(pd))
            .status(|| Pd::destroy(pd, |pd| Ok(engine::Pd::destroy(pd)?)))
    }
}

/// A region's arguments, for the log.
fn range(addr: *mut c_void, length: usize, flags: u32) -> String {
    format!("addr={addr:p}, length={length}, access={}", Access::from_bits_retain(flags))
}

/// `is_plain` says that the request names memory by its address.
unsafe fn register(
    pd: *mut ibv_pd,
    (addr, length, iova): (*mut c_void, usize, u64),
    flags: u32,
    is_plain: bool,
) -> *mut ibv_mr {
    // SAFETY: the verb's contract.
    let call = unsafe { call!(RegMr, "{}, {}", Pd::name(pd), range(addr, length, flags)) };
    call.pointer(|| {
        supported(is_plain, "only memory with an address can be registered")?;
        // SAFETY: the verb's contract, which includes leaving the range to the device.
        let region = unsafe { Pd::get(pd)?.register(addr.cast(), length, iova, access(flags)?) }?;
        let key = region.key().0;
        // libibverbs fills in the rest.
        let ibv_mr = ibv_mr { handle: key, lkey: key, rkey: key, ..Zeroed::zeroed() };
        let mr = Mr::create(verbs_mr { ibv_mr, mr_type: 0, access: flags }, region);
        // SAFETY: a domain's context outlives it.
        Ok(unsafe { Context::get((*pd).context) }.adopt(ObjectKind::Region, mr, dereg_mr))
    })
}

pub(crate) unsafe extern "C" fn reg_mr(
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    iova: u64,
    flags: u32,
) -> *mut ibv_mr {
    // SAFETY: the verb's contract.
    unsafe { register(pd, (addr, length, iova), flags, true) }
}

pub(crate) unsafe extern "C" fn reg_mr_ex(
    pd: *mut ibv_pd,
    init: *const ibv_mr_init_attr,
) -> *mut ibv_mr {
    // SAFETY: the verb's contract.
    unsafe {
        let init = &*init;
        let is_plain = init.comp_mask & !IBV_REG_MR_MASK_IOVA == IBV_REG_MR_MASK_ADDR;
        let iova =
            if init.comp_mask & IBV_REG_MR_MASK_IOVA == 0 { init.addr as u64 } else { init.iova };
        register(pd, (init.addr, init.length, iova), init.access, is_plain)
    }
}

/// libibverbs updates the public fields after a success.
pub(crate) unsafe extern "C" fn rereg_mr(
    mr: *mut verbs_mr,
    changes: u32,
    pd: *mut ibv_pd,
    addr: *mut c_void,
    length: usize,
    flags: u32,
) -> c_int {
    // SAFETY: the verb's contract, which includes leaving the range to the device.
    unsafe {
        call!(
            ReregMr,
            "{}, flags={changes:#x}, {}, {}",
            Mr::name(mr),
            Pd::name(if changes & IBV_REREG_MR_CHANGE_PD == 0 { (*mr).ibv_mr.pd } else { pd }),
            range(addr, length, flags)
        )
        .status(|| {
            require(changes != 0, "nothing is to change")?;
            let (old, asks) = (&(*mr).ibv_mr, |change| changes & change != 0);
            let pd = if asks(IBV_REREG_MR_CHANGE_PD) { pd } else { old.pd };
            let flags = if asks(IBV_REREG_MR_CHANGE_ACCESS) { flags } else { (*mr).access };
            let (addr, length, iova) = match asks(IBV_REREG_MR_CHANGE_TRANSLATION) {
                true => (addr, length, Some(addr as u64)),
                false => (old.addr, old.length, None),
            };
            let domain = Pd::get(pd)?;
            require((*pd).context == old.context, "the domain is another context's")?;
            Mr::get(mr)?.reregister(domain, addr.cast(), length, iova, access(flags)?)?;
            (*mr).access = flags;
            Ok(())
        })
    }
}

pub(crate) unsafe extern "C" fn dereg_mr(mr: *mut ibv_mr) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(DeregMr, "{}", Mr::name(mr)).status(|| Mr::destroy(mr, |mr| Ok(mr.deregister()?)))
    }
}

pub(crate) unsafe extern "C" fn alloc_mw(pd: *mut ibv_pd, r#type: u32) -> *mut ibv_mw {
    // SAFETY: the verb's contract.
    let call = unsafe { call!(AllocMw, "{}, type={}", Pd::name(pd), r#type) };
    call.pointer(|| {
        supported(r#type != IBV_MW_TYPE_1, "iWARP has only type 2 memory windows")?;
        require(r#type == IBV_MW_TYPE_2, "an unknown type of memory window")?;
        // SAFETY: the verb's contract.
        let (window, context) = unsafe { (Pd::get(pd)?.allocate_window()?, (*pd).context) };
        let rkey = window.key().0;
        let mw = Mw::create(ibv_mw { context, pd, rkey, handle: rkey, r#type }, window);
        // SAFETY: a domain's context outlives it.
        Ok(unsafe { Context::get(context) }.adopt(ObjectKind::Window, mw, dealloc_mw))
    })
}

pub(crate) unsafe extern "C" fn dealloc_mw(mw: *mut ibv_mw) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(DeallocMw, "{}", Mw::name(mw))
            .status(|| Mw::destroy(mw, |mw| Ok(engine::Mw::destroy(mw)?)))
    }
}
