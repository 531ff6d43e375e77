//! The `ibv_wr_*` interface, which builds a batch of requests call by call and posts all or none.

use std::ffi::c_int;
use std::ops::Range;

use engine::{Destination, Key, Operation, Payload, SendFlags, SendRequest, Sge, WorkId, limits};

use super::Qp;
use super::post::{binding, remote, sges};
use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::device::{ibv_mw, ibv_mw_bind_info};
use crate::abi::queues::{Method, Ud, ibv_ah, ibv_data_buf, ibv_qp, ibv_qp_ex, ibv_sge};
use crate::ah;
use crate::boundary::{Errno, Result, array, refusal, require};
use crate::call::call;

/// The operations that a queue pair of a type may be created with.
pub(super) fn operations(qp_type: u32) -> u64 {
    if qp_type == IBV_QPT_UD { SENDS } else { RELIABLE }
}

const SENDS: u64 = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
const RELIABLE: u64 = SENDS
    | IBV_QP_EX_WITH_SEND_WITH_INV
    | IBV_QP_EX_WITH_RDMA_WRITE
    | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
    | IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
    | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
    | IBV_QP_EX_WITH_BIND_MW
    | IBV_QP_EX_WITH_LOCAL_INV;

/// The requests since `ibv_wr_start`. Its buffers are kept for the next batch.
#[derive(Default)]
pub(super) struct Batch {
    requests: Vec<Staged>,
    sges: Vec<Sge>,
    inline: Vec<u8>,
    /// One for each request, on a datagram queue pair.
    destinations: Vec<Destination>,
    /// The building calls return nothing, so `ibv_wr_complete` reports their first failure.
    failure: Option<Errno>,
}

struct Staged {
    id: WorkId,
    operation: Operation,
    flags: SendFlags,
    payload: Stored,
}

/// Where in the batch a request's payload is.
enum Stored {
    Sges(Range<usize>),
    Inline(Range<usize>),
}

impl Batch {
    fn clear(&mut self) {
        self.requests.clear();
        self.sges.clear();
        self.inline.clear();
        self.destinations.clear();
        self.failure = None;
    }

    fn set_payload(&mut self, payload: Stored) -> Result<()> {
        let last = self
            .requests
            .last_mut()
            .ok_or_else(|| refusal(libc::EINVAL, "data was set before any operation"))?;
        last.payload = payload;
        Ok(())
    }

    fn set_sges(&mut self, sges: &[Sge]) -> Result<()> {
        require(sges.len() <= limits::SGES, "more gather entries than max_send_sge")?;
        let start = self.sges.len();
        self.sges.extend_from_slice(sges);
        self.set_payload(Stored::Sges(start..self.sges.len()))
    }

    /// # Safety
    /// Each piece describes readable bytes.
    unsafe fn set_inline(&mut self, pieces: &[ibv_data_buf]) -> Result<()> {
        let start = self.inline.len();
        for piece in pieces {
            require(
                piece.length <= limits::INLINE - (self.inline.len() - start),
                "more inline data than max_inline_data",
            )?;
            // SAFETY: by the contract above.
            self.inline.extend_from_slice(unsafe { array(piece.addr, piece.length) }?);
        }
        self.set_payload(Stored::Inline(start..self.inline.len()))
    }

    fn set_destination(&mut self, to: Destination) -> Result<()> {
        self.destinations.push(to);
        require(self.destinations.len() == self.requests.len(), "each request needs one address")
    }

    fn requests(&self) -> impl ExactSizeIterator<Item = SendRequest<'_>> + Clone {
        self.requests.iter().map(|&Staged { id, operation, flags, ref payload }| {
            let payload = match payload {
                Stored::Sges(range) => Payload::Registered(&self.sges[range.clone()]),
                Stored::Inline(range) => Payload::Inline(&self.inline[range.clone()]),
            };
            SendRequest { id, operation, payload, flags }
        })
    }

    /// The requests, for the log.
    fn describe(&self) -> String {
        let mut destinations = self.destinations.iter().map(|to| format!(" {to}"));
        let describe = |it| format!(", {{{it}{}}}", destinations.next().unwrap_or_default());
        self.requests().map(describe).collect()
    }

    fn post(&self, qp: &Qp) -> Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        let requests = self.requests();
        // All of a batch is posted, or none.
        if qp.is_datagram {
            require(self.destinations.len() == requests.len(), "each request needs one address")?;
            qp.pair.check_datagrams(requests.clone())?;
            let mut datagrams = requests.zip(&self.destinations);
            return Ok(datagrams.try_for_each(|(request, to)| qp.pair.post_datagram(&request, to))?);
        }
        Ok(qp.pair.post_send(|queue| {
            queue.reserve(requests.len())?;
            requests.clone().try_for_each(|request| queue.check(&request))?;
            requests.into_iter().try_for_each(|request| queue.push(&request))
        })??)
    }
}

/// Applies one building call. These only fill vectors, so they run without the usual guard.
///
/// # Safety
/// This thread has started a batch on `qp`.
unsafe fn build(qp: *mut ibv_qp_ex, step: impl FnOnce(&mut Batch) -> Result<()>) {
    // SAFETY: by the contract above.
    let _ = unsafe {
        Qp::get(qp).map(|qp| {
            qp.batch.with(|batch| batch.failure = batch.failure.or_else(|| step(batch).err()))
        })
    };
}

/// Adds a request, whose id and flags the program has left in `qp`.
unsafe fn add(qp: *mut ibv_qp_ex, operation: Result<Operation>) {
    // SAFETY: this thread has started a batch on `qp`.
    unsafe {
        let (id, flags) = (WorkId((*qp).wr_id), SendFlags::from_bits_truncate((*qp).wr_flags));
        build(qp, |batch| {
            batch.requests.push(Staged {
                id,
                operation: operation?,
                flags,
                payload: Stored::Sges(0..0),
            });
            Ok(())
        });
    }
}

pub(super) fn with_methods(qp_base: ibv_qp) -> ibv_qp_ex {
    /// A building method with the given C arguments and body.
    macro_rules! method {
        (|$qp:ident $(, $arg:ident: $type:ty)*| $body:expr) => {{
            unsafe extern "C" fn method($qp: *mut ibv_qp_ex $(, $arg: $type)*) {
                // SAFETY: the verb's contract: this thread has started a batch.
                unsafe { $body }
            }
            method as Method
        }};
    }
    let unsupported = method!(|qp| add(qp, Err(Errno(libc::EOPNOTSUPP))));
    ibv_qp_ex {
        qp_base,
        wr_start: start as Method,
        wr_complete: complete as Method,
        wr_abort: abort as Method,

        wr_send: method!(|qp| add(qp, Ok(Operation::Send { invalidate: None }))),
        wr_send_imm: method!(|qp, data: u32| add(
            qp,
            Ok(Operation::SendImmediate(data.to_ne_bytes()))
        )),
        wr_send_inv: method!(|qp, key: Key| add(qp, Ok(Operation::Send { invalidate: Some(key) }))),
        wr_rdma_write: method!(|qp, key: u32, address: u64| {
            add(qp, Ok(Operation::Write { to: remote(address, key), immediate: None }))
        }),
        wr_rdma_write_imm: method!(|qp, key: u32, address: u64, data: u32| {
            let immediate = Some(data.to_ne_bytes());
            add(qp, Ok(Operation::Write { to: remote(address, key), immediate }))
        }),
        wr_rdma_read: method!(|qp, key: u32, address: u64| {
            add(qp, Ok(Operation::Read { from: remote(address, key) }))
        }),
        wr_atomic_fetch_add: method!(|qp, key: u32, address: u64, amount: u64| {
            add(qp, Ok(Operation::FetchAdd { at: remote(address, key), add: amount }))
        }),
        wr_atomic_cmp_swp: method!(|qp, key: u32, address: u64, compare: u64, swap: u64| {
            add(qp, Ok(Operation::CompareSwap { at: remote(address, key), compare, swap }))
        }),
        wr_bind_mw: method!(|qp, window: *mut ibv_mw, key: u32, info: *const ibv_mw_bind_info| {
            add(qp, binding(window, key, &*info))
        }),
        wr_local_inv: method!(|qp, key: Key| add(qp, Ok(Operation::Invalidate(key)))),

        wr_set_ud_addr: method!(|qp, ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32| {
            build(qp, |batch| {
                batch.set_destination(ah::destination(Ud { ah, remote_qpn, remote_qkey })?)
            })
        }),
        wr_set_sge: method!(|qp, key: Key, address: u64, length: u32| {
            build(qp, |batch| batch.set_sges(&[Sge { address, length, key }]))
        }),
        wr_set_sge_list: method!(|qp, len: usize, list: *const ibv_sge| {
            build(qp, |batch| batch.set_sges(sges(list, len)?))
        }),
        wr_set_inline_data: method!(|qp, addr: *const u8, length: usize| {
            build(qp, |batch| batch.set_inline(&[ibv_data_buf { addr, length }]))
        }),
        wr_set_inline_data_list: method!(|qp, len: usize, list: *const ibv_data_buf| {
            build(qp, |batch| batch.set_inline(array(list, len)?))
        }),

        wr_send_tso: unsupported,
        wr_set_xrc_srqn: unsupported,
        ..Zeroed::zeroed()
    }
}

unsafe extern "C" fn start(qp: *mut ibv_qp_ex) {
    // SAFETY: the verb's contract.
    let _ = unsafe { Qp::get(qp) }.map(|qp| qp.batch.begin());
}

unsafe extern "C" fn complete(handle: *mut ibv_qp_ex) -> c_int {
    // SAFETY: the verb's contract: this thread has started a batch.
    unsafe {
        let requests = || Qp::get(handle).map(|qp| qp.batch.with(|batch| batch.describe()));
        let posted = call!(WrComplete, "{}{}", Qp::name(handle), requests().unwrap_or_default())
            .status(|| Qp::get(handle).and_then(|qp| qp.batch.with(|batch| batch.post(qp))));
        abort(handle);
        posted
    }
}

unsafe extern "C" fn abort(qp: *mut ibv_qp_ex) {
    // SAFETY: the verb's contract: this thread has started a batch.
    unsafe {
        if let Ok(qp) = Qp::get(qp) {
            qp.batch.with(Batch::clear);
            qp.batch.end();
        }
    }
}
