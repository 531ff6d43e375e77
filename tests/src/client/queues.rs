//! Completion channels and queues, shared receive queues and queue pairs.

use std::io;
use std::ptr::null_mut;

use anyhow::{Result, ensure};
use rdma_sys::*;

use super::{A_WHILE, Handle, PATIENCE, Pd, Work, check, context, eventually, is_readable, zeroed};
use crate::ffi;

#[derive(Debug)]
pub struct CompletionChannel(pub Handle<ibv_comp_channel>);

impl CompletionChannel {
    pub fn new() -> io::Result<Self> {
        Handle::new(ffi!(ibv_create_comp_channel(context()))).map(Self)
    }

    pub fn fd(&self) -> i32 {
        ffi!((*self.0.raw()).fd)
    }

    /// Waits for an event, and returns its queue without acknowledging it.
    pub fn event(&self) -> Result<*mut ibv_cq> {
        ensure!(is_readable(self.fd(), PATIENCE), "no completion event");
        let (mut cq, mut cq_context) = (null_mut(), null_mut());
        check(ffi!(ibv_get_cq_event(self.0.raw(), &raw mut cq, &raw mut cq_context)))?;
        Ok(cq)
    }

    pub fn destroy(&self) -> io::Result<()> {
        self.0.end(ibv_destroy_comp_channel)
    }
}

#[derive(Debug)]
pub struct Cq(pub Handle<ibv_cq>);

impl Cq {
    pub fn new(depth: i32, channel: Option<&CompletionChannel>) -> io::Result<Self> {
        let channel = channel.map_or(null_mut(), |channel| channel.0.raw());
        Handle::new(ffi!(ibv_create_cq(context(), depth, null_mut(), channel, 0))).map(Self)
    }

    pub fn poll(&self) -> Result<Option<ibv_wc>> {
        let mut entry = zeroed();
        let count = ffi!(ibv_poll_cq(self.0.raw(), 1, &raw mut entry));
        ensure!(count >= 0, "polling failed with {count}");
        Ok((count == 1).then_some(entry))
    }

    /// Waits for the next completion, whatever its status.
    pub fn any(&self) -> Result<ibv_wc> {
        eventually("a completion", || self.poll())
    }

    /// Waits for the next completion, which must be a success.
    pub fn success(&self) -> Result<ibv_wc> {
        let entry = self.any()?;
        ensure!(entry.status == 0, "request {} ended with status {}", entry.wr_id, entry.status);
        Ok(entry)
    }

    /// Whether the queue is still empty after a while.
    pub fn stays_empty(&self) -> Result<bool> {
        std::thread::sleep(A_WHILE);
        Ok(self.poll()?.is_none())
    }

    pub fn arm(&self, solicited_only: bool) -> io::Result<()> {
        check(ffi!(ibv_req_notify_cq(self.0.raw(), solicited_only.into())))
    }

    pub fn destroy(&self) -> io::Result<()> {
        self.0.end(ibv_destroy_cq)
    }
}

fn post_receive(
    id: u64,
    sges: &[ibv_sge],
    post: impl Fn(*mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> i32,
) -> io::Result<()> {
    let mut wr = ibv_recv_wr {
        wr_id: id,
        next: null_mut(),
        sg_list: sges.as_ptr().cast_mut(),
        num_sge: sges.len() as i32,
    };
    check(post(&raw mut wr, &mut null_mut()))
}

#[derive(Debug)]
pub struct Srq(pub Handle<ibv_srq>);

impl Srq {
    pub fn new(pd: &Pd, max_wr: u32) -> io::Result<Self> {
        let attr = ibv_srq_attr { max_wr, max_sge: 1, srq_limit: 0 };
        let mut init = ibv_srq_init_attr { srq_context: null_mut(), attr };
        Handle::new(ffi!(ibv_create_srq(pd.0.raw(), &raw mut init))).map(Self)
    }

    pub fn receive(&self, id: u64, sges: &[ibv_sge]) -> io::Result<()> {
        post_receive(id, sges, |wr, bad| ffi!(ibv_post_srq_recv(self.0.raw(), wr, bad)))
    }

    pub fn destroy(&self) -> io::Result<()> {
        self.0.end(ibv_destroy_srq)
    }
}

#[derive(Debug)]
pub struct Qp(pub Handle<ibv_qp>);

impl Qp {
    pub fn number(&self) -> u32 {
        ffi!((*self.0.raw()).qp_num)
    }

    pub fn receive(&self, id: u64, sges: &[ibv_sge]) -> io::Result<()> {
        post_receive(id, sges, |wr, bad| ffi!(ibv_post_recv(self.0.raw(), wr, bad)))
    }

    pub fn post(&self, work: Work) -> io::Result<()> {
        self.post_list(vec![work]).map_err(|(errno, _)| io::Error::from_raw_os_error(errno))
    }

    /// Posts a linked list. A failure gives the errno, and the id of the request in `bad_wr`.
    pub fn post_list(&self, mut list: Vec<Work>) -> Result<(), (i32, u64)> {
        let mut first = null_mut();
        for Work { wr, sges } in list.iter_mut().rev() {
            (wr.next, wr.sg_list, wr.num_sge) = (first, sges.as_mut_ptr(), sges.len() as i32);
            first = wr;
        }
        let mut bad = null_mut();
        match ffi!(ibv_post_send(self.0.raw(), first, &raw mut bad)) {
            0 => Ok(()),
            errno => Err((errno, ffi!(bad.as_ref()).expect("bad_wr is set").wr_id)),
        }
    }

    pub fn move_to(&self, qp_state: ibv_qp_state::Type) -> io::Result<()> {
        self.modify(ibv_qp_attr { qp_state, ..zeroed() }, ibv_qp_attr_mask::IBV_QP_STATE)
    }

    pub fn modify(&self, mut attr: ibv_qp_attr, mask: ibv_qp_attr_mask) -> io::Result<()> {
        check(ffi!(ibv_modify_qp(self.0.raw(), &raw mut attr, mask.0 as i32)))
    }

    pub fn query(&self) -> io::Result<(ibv_qp_attr, ibv_qp_init_attr)> {
        let (mut attr, mut init) = (zeroed(), zeroed());
        // Every attribute that the kernel's providers can be asked for.
        let mask = ibv_qp_attr_mask::IBV_QP_RATE_LIMIT.0 as i32 - 1;
        check(ffi!(ibv_query_qp(self.0.raw(), &raw mut attr, mask, &raw mut init)))?;
        Ok((attr, init))
    }

    pub fn state(&self) -> io::Result<ibv_qp_state::Type> {
        Ok(self.query()?.0.qp_state)
    }

    pub fn destroy(&self) -> io::Result<()> {
        self.0.end(ibv_destroy_qp)
    }
}
