//! Requests and completions in the words of libibverbs, for the log.

use std::fmt;

use control::WcError;
use iwarp::Status;

use super::work::{Completed, Completion, Operation, Payload, Remote, SendRequest, Sge};
use crate::memory::Binding;

const ERRORS: [(Status, WcError); 10] = [
    (Status::Flushed, WcError::WrFlush),
    (Status::LocalLength, WcError::LocLen),
    (Status::LocalProtection, WcError::LocProt),
    (Status::WindowBind, WcError::MwBind),
    (Status::BadResponse, WcError::BadResp),
    (Status::RemoteAccess, WcError::RemAccess),
    (Status::RemoteInvalidRequest, WcError::RemInvReq),
    (Status::RemoteOperation, WcError::RemOp),
    (Status::RetryExceeded, WcError::RetryExc),
    (Status::RnrRetryExceeded, WcError::RnrRetryExc),
];

pub(super) fn error_of(status: Status) -> Option<WcError> {
    ERRORS.iter().find(|(known, _)| *known == status).map(|(_, error)| *error)
}

pub(crate) fn status_of(error: WcError) -> Status {
    ERRORS.iter().find(|(_, known)| *known == error).map_or(Status::Flushed, |(status, _)| *status)
}

/// Immediate data as the program would read it after `ntohl`.
fn immediate(bytes: [u8; 4]) -> impl fmt::Display {
    fmt::from_fn(move |out| write!(out, "imm={:#x}", u32::from_be_bytes(bytes)))
}

impl fmt::Display for Sge {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "[addr={:#x} length={} lkey={}]", self.address, self.length, self.key)
    }
}

impl fmt::Display for Remote {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "remote_addr={:#x} rkey={}", self.address, self.key)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Send { invalidate: None } => write!(out, "SEND"),
            Self::Send { invalidate: Some(key) } => write!(out, "SEND_WITH_INV rkey={key}"),
            Self::SendImmediate(bytes) => write!(out, "SEND_WITH_IMM {}", immediate(bytes)),
            Self::Write { to, immediate: None } => write!(out, "RDMA_WRITE {to}"),
            Self::Write { to, immediate: Some(bytes) } => {
                write!(out, "RDMA_WRITE_WITH_IMM {to} {}", immediate(bytes))
            }
            Self::Read { from } => write!(out, "RDMA_READ {from}"),
            Self::FetchAdd { at, add } => write!(out, "ATOMIC_FETCH_AND_ADD {at} add={add}"),
            Self::CompareSwap { at, compare, swap } => {
                write!(out, "ATOMIC_CMP_AND_SWP {at} compare={compare} swap={swap}")
            }
            Self::Bind(Binding { window, region, address, length, access }) => write!(
                out,
                "BIND_MW rkey={window} mr={region} addr={address:#x} length={length} access={access}"
            ),
            Self::Invalidate(key) => write!(out, "LOCAL_INV rkey={key}"),
        }
    }
}

impl fmt::Display for SendRequest<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "wr_id={:#x} {}", self.id.0, self.operation)?;
        self.flags.iter_names().try_for_each(|(name, _)| write!(out, " {name}"))?;
        match self.payload {
            Payload::Registered(list) => list.iter().try_for_each(|sge| write!(out, " {sge}")),
            Payload::Inline(bytes) => write!(out, " INLINE length={}", bytes.len()),
        }
    }
}

impl fmt::Display for Completed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Send => write!(out, "SEND"),
            Self::Write => write!(out, "RDMA_WRITE"),
            Self::Read => write!(out, "RDMA_READ"),
            Self::FetchAdd => write!(out, "FETCH_ADD"),
            Self::CompareSwap => write!(out, "COMP_SWAP"),
            Self::Bind => write!(out, "BIND_MW"),
            Self::Invalidate => write!(out, "LOCAL_INV"),
            Self::Receive { invalidated: None } => write!(out, "RECV"),
            Self::Receive { invalidated: Some(key) } => write!(out, "RECV invalidated_rkey={key}"),
            Self::ReceiveImmediate { immediate: bytes } => write!(out, "RECV {}", immediate(bytes)),
            Self::ReceiveDatagram { source, immediate: bytes, .. } => {
                write!(out, "RECV src_qp={source}")?;
                bytes.map_or(Ok(()), |bytes| write!(out, " {}", immediate(bytes)))
            }
            Self::ReceiveWrite { immediate: bytes } => {
                write!(out, "RECV_RDMA_WITH_IMM {}", immediate(bytes))
            }
        }
    }
}

impl fmt::Display for Completion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "qp {} wr_id={:#x} {}", self.qp, self.id.0, self.kind)?;
        match error_of(self.status) {
            Some(error) => write!(out, " failed with {error}"),
            None => write!(out, " succeeded, {} bytes", self.length),
        }
    }
}
