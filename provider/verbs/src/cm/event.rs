//! Connection manager events, from the engine's report to librdmacm's record.

use std::sync::Arc;

use engine::{CmEvent, CmId, CmObserver, Parameters};

use super::registry::{self, Handle};
use super::roce;
use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::ucma::rdma_ucm_event_resp;

pub(super) enum Event {
    Engine(CmEvent),
    /// The peer's reply, which rejects our request.
    Rejection(Parameters),
    /// A listener's new connection.
    Request {
        child: Handle,
        parameters: Parameters,
    },
    /// From `rdma_write_cm_event`, or librdmacm's own resolver thread.
    Written {
        kind: u32,
        status: i32,
        argument: [u8; 8],
    },
}

impl Event {
    pub(super) fn child(&self) -> Option<Handle> {
        if let Self::Request { child, .. } = self { Some(*child) } else { None }
    }

    /// `uid` is librdmacm's name for `owner`. A request has the listener's uid and the child's id.
    pub(super) fn into_c(self, owner: Handle, uid: u64, is_passive: bool) -> rdma_ucm_event_resp {
        let id = self.child().unwrap_or(owner).0;
        let is_roce = roce::is_reported();
        let bare = |kind, errno: i32| (kind, -errno, Parameters::default());
        let data = |private_data| Parameters { private_data, ..Parameters::default() };
        let (event, status, parameters) = match self {
            Self::Request { parameters, .. } => (RDMA_CM_EVENT_CONNECT_REQUEST, 0, parameters),
            Self::Rejection(peer) if is_roce => {
                (RDMA_CM_EVENT_REJECTED, roce::REJECTED_BY_PROGRAM, peer)
            }
            Self::Rejection(peer) => (RDMA_CM_EVENT_REJECTED, -libc::ECONNREFUSED, peer),
            Self::Written { kind, status, argument } => {
                let mut record =
                    rdma_ucm_event_resp { uid, id, event: kind, status, ..Zeroed::zeroed() };
                [record.param.qp_num, record.param.qkey] = zerocopy::transmute!(argument);
                return record;
            }
            Self::Engine(event) => match event {
                CmEvent::AddressResolved => bare(RDMA_CM_EVENT_ADDR_RESOLVED, 0),
                CmEvent::AddressError { errno } => bare(RDMA_CM_EVENT_ADDR_ERROR, errno),
                CmEvent::RouteResolved => bare(RDMA_CM_EVENT_ROUTE_RESOLVED, 0),
                CmEvent::ConnectError { errno } => bare(RDMA_CM_EVENT_CONNECT_ERROR, errno),
                CmEvent::Unreachable { errno } => bare(RDMA_CM_EVENT_UNREACHABLE, errno),
                CmEvent::Rejected { errno: libc::ECONNREFUSED, .. } if is_roce => {
                    (RDMA_CM_EVENT_REJECTED, roce::NO_LISTENER, Parameters::default())
                }
                CmEvent::Rejected { errno, private_data } => {
                    (RDMA_CM_EVENT_REJECTED, -errno, data(private_data))
                }
                // librdmacm makes it an ESTABLISHED if the id has a queue pair.
                CmEvent::Established(parameters) if is_roce && !is_passive => {
                    (RDMA_CM_EVENT_CONNECT_RESPONSE, 0, parameters)
                }
                CmEvent::Established(parameters) => (RDMA_CM_EVENT_ESTABLISHED, 0, parameters),
                CmEvent::Disconnected => bare(RDMA_CM_EVENT_DISCONNECTED, 0),
                CmEvent::AddressChanged => bare(RDMA_CM_EVENT_ADDR_CHANGE, 0),
            },
        };
        let mut record = rdma_ucm_event_resp { uid, id, event, status, ..Zeroed::zeroed() };
        // MPA allows 512 bytes, but librdmacm counts them in one byte.
        let len = parameters.private_data.len().min(u8::MAX.into());
        record.param.private_data[..len].copy_from_slice(&parameters.private_data[..len]);
        record.param.private_data_len = len as u8;
        record.param.responder_resources = parameters.responder_resources;
        record.param.initiator_depth = parameters.initiator_depth;
        record
    }
}

impl CmObserver for Handle {
    fn notify(&self, event: CmEvent) {
        registry::lock().push(*self, Event::Engine(event));
    }

    fn rejected(&self, peer: Parameters) {
        registry::lock().push(*self, Event::Rejection(peer));
    }

    fn request(&self, id: CmId, parameters: Parameters) -> Option<Arc<dyn CmObserver>> {
        Some(Arc::new(registry::lock().offer(*self, id, parameters)?))
    }
}
