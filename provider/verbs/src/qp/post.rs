//! Posting lists of work requests.

use std::ffi::c_int;
use std::fmt::Display;

use control::Verb;
use engine::{
    Binding, Destination, Key, Operation, Payload, Remote, SendFlags, SendQueue, SendRequest, Sge,
    WorkId, limits,
};

use super::Qp;
use super::list::List;
use crate::abi::consts::*;
use crate::abi::device::{ibv_mw, ibv_mw_bind_info};
use crate::abi::queues::{ibv_qp, ibv_recv_wr, ibv_send_wr, ibv_sge};
use crate::boundary::{Result, array, refusal, require};
use crate::call::{Call, call};
use crate::{ah, memory};

const _: () = assert!(size_of::<Sge>() == size_of::<ibv_sge>());

/// # Safety
/// As for [`array`].
pub(super) unsafe fn sges<'a>(list: *const ibv_sge, len: impl TryInto<usize>) -> Result<&'a [Sge]> {
    // SAFETY: the two types have the same layout.
    unsafe { array(list.cast(), len) }
}

pub(super) fn remote(address: u64, key: u32) -> Remote {
    Remote { address, key: Key(key) }
}

/// # Safety
/// `window` and the region in `info` are live or null.
pub(super) unsafe fn binding(
    window: *const ibv_mw,
    rkey: u32,
    info: &ibv_mw_bind_info,
) -> Result<Operation> {
    // SAFETY: by the contract above.
    let (window, region) = unsafe { window.as_ref().zip(info.mr.as_ref()) }
        .ok_or_else(|| refusal(libc::EINVAL, "a bind needs a window and a region"))?;
    Ok(Operation::Bind(Binding {
        // Only the low byte of a key is the program's to choose.
        window: Key(window.handle & !0xff | rkey & 0xff),
        region: Key(region.lkey),
        address: info.addr,
        length: info.length,
        access: memory::access(info.mw_access_flags)?,
    }))
}

/// Reads only the fields that the opcode uses, since programs leave the rest uninitialised.
#[inline(always)]
unsafe fn operation(wr: *const ibv_send_wr) -> Result<Operation> {
    // SAFETY: the verb's contract; the opcode says which members of the unions are set.
    unsafe {
        let rdma = || remote((*wr).wr.rdma.remote_addr, (*wr).wr.rdma.rkey);
        let at = || remote((*wr).wr.atomic.remote_addr, (*wr).wr.atomic.rkey);
        Ok(match (*wr).opcode {
            IBV_WR_SEND => Operation::Send { invalidate: None },
            IBV_WR_SEND_WITH_IMM => Operation::SendImmediate((*wr).imm_data.to_ne_bytes()),
            IBV_WR_SEND_WITH_INV => Operation::Send { invalidate: Some(Key((*wr).imm_data)) },
            IBV_WR_RDMA_WRITE => Operation::Write { to: rdma(), immediate: None },
            IBV_WR_RDMA_WRITE_WITH_IMM => {
                Operation::Write { to: rdma(), immediate: Some((*wr).imm_data.to_ne_bytes()) }
            }
            IBV_WR_RDMA_READ => Operation::Read { from: rdma() },
            IBV_WR_ATOMIC_FETCH_AND_ADD => {
                Operation::FetchAdd { at: at(), add: (*wr).wr.atomic.compare_add }
            }
            IBV_WR_ATOMIC_CMP_AND_SWP => Operation::CompareSwap {
                at: at(),
                compare: (*wr).wr.atomic.compare_add,
                swap: (*wr).wr.atomic.swap,
            },
            IBV_WR_LOCAL_INV => Operation::Invalidate(Key((*wr).imm_data)),
            IBV_WR_BIND_MW => {
                binding((*wr).bind_mw.mw, (*wr).bind_mw.rkey, &(*wr).bind_mw.bind_info)?
            }
            IBV_WR_TSO..=IBV_WR_ATOMIC_WRITE => {
                return Err(refusal(libc::EOPNOTSUPP, "iWARP has no such operation"));
            }
            _ => return Err(refusal(libc::EINVAL, "an unknown opcode")),
        })
    }
}

/// The bytes of an inline entry, whose address is a plain pointer and whose key means nothing.
unsafe fn inline_bytes<'a>(sge: &Sge) -> Result<&'a [u8]> {
    // SAFETY: the verb's contract.
    unsafe { array(sge.address as *const u8, sge.length) }
}

/// What takes requests.
trait Queue {
    fn check(&self, request: &SendRequest<'_>) -> engine::Result<()>;

    fn push(&mut self, request: &SendRequest<'_>) -> engine::Result<()>;
}

impl Queue for SendQueue<'_> {
    fn check(&self, request: &SendRequest<'_>) -> engine::Result<()> {
        SendQueue::check(self, request)
    }

    #[inline(always)]
    fn push(&mut self, request: &SendRequest<'_>) -> engine::Result<()> {
        SendQueue::push(self, request)
    }
}

/// A datagram queue pair, and where its next request goes.
impl Queue for (&engine::Qp, Destination) {
    fn check(&self, request: &SendRequest<'_>) -> engine::Result<()> {
        self.0.check_datagrams([*request].into_iter())
    }

    fn push(&mut self, request: &SendRequest<'_>) -> engine::Result<()> {
        self.0.post_datagram(request, &self.1)
    }
}

#[inline(always)]
unsafe fn post_one(queue: &mut impl Queue, wr: *const ibv_send_wr) -> Result<()> {
    // SAFETY: the verb's contract.
    unsafe {
        let (operation, bits) = (operation(wr)?, (*wr).send_flags);
        let (id, flags) = (WorkId((*wr).wr_id), SendFlags::from_bits_truncate(bits));
        let list = match operation {
            Operation::Bind(_) | Operation::Invalidate(_) => &[],
            _ => sges((*wr).sg_list, (*wr).num_sge)?,
        };
        let is_inline = bits & IBV_SEND_INLINE != 0 && operation.sends_payload();
        let mut request = SendRequest { id, operation, payload: Payload::Registered(list), flags };
        match list {
            [only] if is_inline => request.payload = Payload::Inline(inline_bytes(only)?),
            [_, ..] if is_inline => return post_gathered(queue, request, list),
            _ => {}
        }
        Ok(queue.push(&request)?)
    }
}

#[inline(never)]
unsafe fn post_gathered(
    queue: &mut impl Queue,
    request: SendRequest,
    pieces: &[Sge],
) -> Result<()> {
    queue.check(&request)?;
    let (mut buffer, mut len) = ([0; limits::INLINE], 0);
    for piece in pieces {
        let end = len + piece.length as usize;
        require(end <= buffer.len(), "more inline data than max_inline_data")?;
        // SAFETY: the verb's contract.
        buffer[len..end].copy_from_slice(unsafe { inline_bytes(piece) }?);
        len = end;
    }
    Ok(queue.push(&SendRequest { payload: Payload::Inline(&buffer[..len]), ..request })?)
}

/// Where a datagram goes. Only a Send has an address.
unsafe fn destination(wr: *const ibv_send_wr) -> Result<Destination> {
    // SAFETY: the verb's contract.
    unsafe {
        let is_send = matches!((*wr).opcode, IBV_WR_SEND | IBV_WR_SEND_WITH_IMM);
        require(is_send, "a datagram queue pair can only Send")?;
        ah::destination((*wr).wr.ud)
    }
}

/// Takes a request only to put it into words.
impl Queue for String {
    fn check(&self, _: &SendRequest<'_>) -> engine::Result<()> {
        Ok(())
    }

    fn push(&mut self, request: &SendRequest<'_>) -> engine::Result<()> {
        *self = request.to_string();
        Ok(())
    }
}

#[cold]
unsafe fn describe_send(qp: *mut ibv_qp, wr: *const ibv_send_wr) -> String {
    // SAFETY: the verb's contract.
    unsafe {
        let describe = || -> Result<String> {
            let to = Qp::get(qp)?.is_datagram.then(|| destination(wr)).transpose()?;
            let mut text = String::new();
            post_one(&mut text, wr)?;
            Ok(to.iter().fold(text, |text, to| format!("{text} {to}")))
        };
        describe().unwrap_or_else(|_| format!("wr_id={:#x} opcode={}", (*wr).wr_id, (*wr).opcode))
    }
}

#[cold]
unsafe fn describe_receive(wr: *const ibv_recv_wr) -> String {
    // SAFETY: the verb's contract.
    let (id, list) = unsafe { ((*wr).wr_id, sges((*wr).sg_list, (*wr).num_sge)) };
    list.unwrap_or_default()
        .iter()
        .fold(format!("wr_id={id:#x}"), |text, sge| format!("{text} {sge}"))
}

pub(crate) unsafe extern "C" fn post_send(
    qp: *mut ibv_qp,
    first: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        let list = &List::new(first);
        let call = call!(PostSend, "{}{}", Qp::name(qp), list.describe(|wr| describe_send(qp, wr)));
        let errno = call.status(|| {
            let qp = Qp::get(qp)?;
            if qp.is_datagram {
                return list.walk(|wr| post_one(&mut (&qp.pair, destination(wr)?), wr));
            }
            qp.pair.post_send(|queue| list.walk(|wr| post_one(queue, wr)))?
        });
        list.conclude(errno, bad)
    }
}

/// Hands each receive of a C list to `post`, up to the first that is refused.
///
/// # Safety
/// `first` and `bad` are as `ibv_post_recv` requires.
#[inline]
pub(crate) unsafe fn post_receives(
    (verb, queue): (Verb, impl Display),
    first: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
    post: impl Fn(WorkId, &[Sge]) -> Result<()>,
) -> c_int {
    // SAFETY: by the contract above.
    unsafe {
        let list = &List::new(first);
        let call = Call::new(verb, |out| {
            write!(out, "{queue}{}", list.describe(|wr| describe_receive(wr)))
        });
        let post =
            |wr: *const ibv_recv_wr| post(WorkId((*wr).wr_id), sges((*wr).sg_list, (*wr).num_sge)?);
        list.conclude(call.status(|| list.walk(post)), bad)
    }
}

pub(crate) unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp,
    list: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the verb's contract.
    unsafe {
        post_receives((Verb::PostRecv, Qp::name(qp)), list, bad, |id, sges| {
            Ok(Qp::get(qp)?.pair.post_receive(id, sges)?)
        })
    }
}
