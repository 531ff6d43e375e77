//! The connection manager's commands and events as the calls of librdmacm, for the log.

use std::ffi::c_int;
use std::fmt::{self, Display, Formatter};

use control::Verb;
use engine::QpNumber;

use super::address;
use super::commands::Request;
use crate::abi::consts::*;
use crate::abi::ucma::*;
use crate::boundary::{Errno, Result, take_reason};

/// The call that a command stands for, if it is one that we serve.
pub(super) fn verb(request: &Request<'_>) -> Option<Verb> {
    // librdmacm probes for InfiniBand addressing with an id that the program knows nothing of.
    let is_probe = || request.body::<rdma_ucm_create_id>().is_ok_and(|it| it.ps == RDMA_PS_IB);
    Some(match request.command() {
        RDMA_USER_CM_CMD_CREATE_ID if !is_probe() => Verb::CreateId,
        RDMA_USER_CM_CMD_DESTROY_ID => Verb::DestroyId,
        RDMA_USER_CM_CMD_MIGRATE_ID => Verb::MigrateId,
        RDMA_USER_CM_CMD_SET_OPTION => Verb::SetOption,
        RDMA_USER_CM_CMD_GET_EVENT => Verb::GetCmEvent,
        RDMA_USER_CM_CMD_WRITE_CM_EVENT => Verb::WriteCmEvent,
        RDMA_USER_CM_CMD_BIND_IP => Verb::BindAddr,
        RDMA_USER_CM_CMD_RESOLVE_IP => Verb::ResolveAddr,
        RDMA_USER_CM_CMD_RESOLVE_ROUTE => Verb::ResolveRoute,
        RDMA_USER_CM_CMD_QUERY_ROUTE => Verb::QueryRoute,
        RDMA_USER_CM_CMD_INIT_QP_ATTR => Verb::InitQpAttr,
        RDMA_USER_CM_CMD_LISTEN => Verb::Listen,
        RDMA_USER_CM_CMD_CONNECT => Verb::Connect,
        RDMA_USER_CM_CMD_ACCEPT => Verb::Accept,
        RDMA_USER_CM_CMD_REJECT => Verb::Reject,
        RDMA_USER_CM_CMD_DISCONNECT => Verb::Disconnect,
        RDMA_USER_CM_CMD_NOTIFY => Verb::Notify,
        _ => return None,
    })
}

/// Logs the refusal of a command that has no [`verb`].
pub(super) fn log_unknown(request: &Request<'_>, errno: Errno) {
    if let Some(reason) = take_reason(Some(errno)) {
        let is_probe = request.command() == RDMA_USER_CM_CMD_CREATE_ID;
        let level = if is_probe { log::Level::Debug } else { log::Level::Info };
        log::log!(level, "librdmacm's command {} is refused: {reason}", request.command());
    }
}

pub(super) fn arguments(request: &Request<'_>, fd: c_int, out: &mut Formatter<'_>) -> fmt::Result {
    out.write_str(&try_arguments(request, fd).unwrap_or_default())
}

fn try_arguments(request: &Request<'_>, fd: c_int) -> Result<String> {
    Ok(match request.command() {
        RDMA_USER_CM_CMD_CREATE_ID => {
            format!("fd {fd}, ps={:#x}", request.body::<rdma_ucm_create_id>()?.ps)
        }
        RDMA_USER_CM_CMD_GET_EVENT => format!("fd {fd}"),
        RDMA_USER_CM_CMD_DESTROY_ID => format!("id {}", request.body::<rdma_ucm_destroy_id>()?.id),
        RDMA_USER_CM_CMD_QUERY_ROUTE => format!("id {}", request.body::<rdma_ucm_query>()?.id),
        RDMA_USER_CM_CMD_MIGRATE_ID => {
            format!("id {}, fd {fd}", request.body::<rdma_ucm_migrate_id>()?.id)
        }
        RDMA_USER_CM_CMD_SET_OPTION => {
            let command @ rdma_ucm_set_option { id, level, optname, .. } = request.body()?;
            let value = quoted(request.option_value(&command).unwrap_or_default());
            format!("id {id}, level={level}, optname={optname}, optval={value}")
        }
        RDMA_USER_CM_CMD_WRITE_CM_EVENT => {
            let rdma_ucm_write_cm_event { id, event, status, .. } = request.body()?;
            format!("id {id}, {}, status={status}", event_name(event))
        }
        RDMA_USER_CM_CMD_BIND_IP => {
            let rdma_ucm_bind_ip { id, addr, .. } = request.body()?;
            format!("id {id}, addr={}", socket(addr))
        }
        RDMA_USER_CM_CMD_RESOLVE_IP => {
            let rdma_ucm_resolve_ip { id, src_addr, dst_addr, timeout_ms } = request.body()?;
            let (source, destination) = (socket(src_addr), socket(dst_addr));
            format!("id {id}, src_addr={source}, dst_addr={destination}, timeout_ms={timeout_ms}")
        }
        RDMA_USER_CM_CMD_INIT_QP_ATTR => {
            let rdma_ucm_init_qp_attr { id, qp_state, .. } = request.body()?;
            format!("id {id}, qp_state={qp_state}")
        }
        RDMA_USER_CM_CMD_LISTEN => {
            let rdma_ucm_listen { id, backlog } = request.body()?;
            format!("id {id}, backlog={}", backlog.cast_signed())
        }
        RDMA_USER_CM_CMD_CONNECT => {
            let rdma_ucm_connect { id, conn_param } = request.body()?;
            format!("id {id}, qp {}, {}", QpNumber(conn_param.qp_num), terms(&conn_param))
        }
        RDMA_USER_CM_CMD_ACCEPT => {
            let rdma_ucm_accept { id, conn_param, .. } = request.body()?;
            format!("id {id}, qp {}, {}", QpNumber(conn_param.qp_num), terms(&conn_param))
        }
        RDMA_USER_CM_CMD_REJECT => {
            let rdma_ucm_reject { id, private_data, private_data_len: length, .. } =
                request.body()?;
            format!("id {id}, private_data={}", quoted(&private_data[..length.into()]))
        }
        // The others begin with their id, and we use no more of them.
        _ => format!("id {}", request.body::<u32>()?),
    })
}

fn socket(address: Sockaddr) -> String {
    match address::as_given(address) {
        Ok(Some(address)) => address.to_string(),
        Ok(None) => "none".into(),
        Err(_) => "not IP".into(),
    }
}

fn quoted(bytes: &[u8]) -> String {
    format!("\"{}\"", bytes.escape_ascii())
}

fn terms(terms: &rdma_ucm_conn_param) -> String {
    let rdma_ucm_conn_param { responder_resources, initiator_depth, private_data, .. } = terms;
    format!(
        "responder_resources={responder_resources}, initiator_depth={initiator_depth}, \
         private_data={}",
        quoted(&private_data[..terms.private_data_len.into()])
    )
}

fn event_name(event: u32) -> &'static str {
    macro_rules! by_name {
        ($($name:ident)*) => {
            match event {
                $($name => stringify!($name),)*
                _ => "an unknown event",
            }
        };
    }
    by_name! {
        RDMA_CM_EVENT_ADDR_RESOLVED RDMA_CM_EVENT_ADDR_ERROR RDMA_CM_EVENT_ROUTE_RESOLVED
        RDMA_CM_EVENT_CONNECT_REQUEST RDMA_CM_EVENT_CONNECT_RESPONSE RDMA_CM_EVENT_CONNECT_ERROR
        RDMA_CM_EVENT_UNREACHABLE RDMA_CM_EVENT_REJECTED RDMA_CM_EVENT_ESTABLISHED
        RDMA_CM_EVENT_DISCONNECTED RDMA_CM_EVENT_ADDR_CHANGE RDMA_CM_EVENT_USER
        RDMA_CM_EVENT_INTERNAL
    }
}

pub(super) fn event(record: &rdma_ucm_event_resp) -> impl Display {
    fmt::from_fn(move |out| {
        let rdma_ucm_event_resp { id, event, status, param, .. } = record;
        write!(out, "{} for id {id}, status={status}", event_name(*event))?;
        match *event {
            RDMA_CM_EVENT_CONNECT_REQUEST
            | RDMA_CM_EVENT_CONNECT_RESPONSE
            | RDMA_CM_EVENT_ESTABLISHED
            | RDMA_CM_EVENT_REJECTED => write!(out, ", {}", terms(param)),
            _ => Ok(()),
        }
    })
}

pub(super) fn route(route: &rdma_ucm_query_route_resp) -> impl Display {
    fmt::from_fn(|out| write!(out, "{} -> {}", socket(route.src_addr), socket(route.dst_addr)))
}
