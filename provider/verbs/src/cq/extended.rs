//! `ibv_create_cq_ex`, whose queues are read one entry and one field at a time.

use std::ffi::c_int;

use super::{Cq, entry};
use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::device::ibv_context;
use crate::abi::queues::{Method, ibv_cq, ibv_cq_ex, ibv_cq_init_attr_ex};
use crate::boundary::{Errno, Result, require, supported};
use crate::call::{call, returns};

pub(crate) unsafe extern "C" fn create_cq_ex(
    context: *mut ibv_context,
    init: *const ibv_cq_init_attr_ex,
) -> *mut ibv_cq_ex {
    // SAFETY: the verb's contract. A field outside `comp_mask` may be missing, and is not read.
    unsafe {
        super::creating((*init).cqe, (*init).channel, (*init).comp_vector).pointer(|| {
            let mask = (*init).comp_mask;
            let flags = if mask & IBV_CQ_INIT_ATTR_MASK_FLAGS == 0 { 0 } else { (*init).flags };
            supported(
                mask & !IBV_CQ_INIT_ATTR_MASK_FLAGS == 0,
                "parent domains are not supported",
            )?;
            supported(
                flags & !IBV_CREATE_CQ_ATTR_SINGLE_THREADED == 0,
                "an overrun cannot be ignored",
            )?;
            supported(
                (*init).wc_flags & !IBV_WC_STANDARD_FLAGS == 0,
                "entries have only the standard fields",
            )?;
            super::create(context, (*init).cqe, (*init).channel, (*init).comp_vector)
        })
    }
}

pub(super) fn with_methods(cq: ibv_cq) -> ibv_cq_ex {
    /// A method that returns one field of the current entry.
    macro_rules! reader {
        ($field:ident) => {{
            unsafe extern "C" fn read(cq: *mut ibv_cq_ex) -> u32 {
                // SAFETY: the verb's contract: this thread is between start and end.
                unsafe { Cq::get(cq).map_or(0, |cq| cq.current.with(|entry| entry.$field as u32)) }
            }
            read as Method
        }};
    }
    /// For the fields that only InfiniBand has.
    extern "C" fn zero(_: *mut ibv_cq_ex) -> u32 {
        0
    }
    ibv_cq_ex {
        cq,
        start_poll: start_poll as Method,
        next_poll: next_poll as Method,
        end_poll: end_poll as Method,
        read_opcode: reader!(opcode),
        read_vendor_err: reader!(vendor_err),
        read_byte_len: reader!(byte_len),
        read_imm_data: reader!(imm_data),
        read_qp_num: reader!(qp_num),
        read_wc_flags: reader!(wc_flags),
        read_src_qp: reader!(src_qp),
        read_slid: zero as Method,
        read_sl: reader!(sl),
        read_dlid_path_bits: zero as Method,
        ..Zeroed::zeroed()
    }
}

/// `options` points to a mask. The program calls `end_poll` only after a success.
unsafe extern "C" fn start_poll(handle: *mut ibv_cq_ex, options: *const u32) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        call!(StartPoll, "{}", Cq::name(handle)).status(|| {
            require(options.as_ref().is_none_or(|&mask| mask == 0), "an unknown polling option")?;
            let cq = Cq::get(handle)?;
            cq.current.begin();
            advance(handle).inspect_err(|_| cq.current.end())
        })
    }
}

unsafe extern "C" fn next_poll(handle: *mut ibv_cq_ex) -> c_int {
    // SAFETY: the verb's contract: this thread is between start and end.
    unsafe { call!(NextPoll, "{}", Cq::name(handle)).status(|| advance(handle)) }
}

/// Makes the next entry the current one.
unsafe fn advance(handle: *mut ibv_cq_ex) -> Result<()> {
    // SAFETY: it is this thread's turn.
    unsafe {
        let cq = Cq::get(handle)?;
        let polled = cq.queue.poll(1, |completion| {
            let entry = entry::to_c(completion);
            ((*handle).wr_id, (*handle).status) = (entry.wr_id, entry.status);
            cq.current.with(|current| *current = entry);
        })?;
        if polled == 0 {
            return Err(Errno(libc::ENOENT));
        }
    }
    returns(0);
    Ok(())
}

unsafe extern "C" fn end_poll(handle: *mut ibv_cq_ex) {
    // SAFETY: the verb's contract: this thread is between start and end.
    let _ = unsafe { Cq::get(handle).map(|cq| cq.current.end()) };
}
