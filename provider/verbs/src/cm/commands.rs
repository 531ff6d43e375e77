//! The commands of the kernel's connection manager ABI.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

use engine::{CmId, CmOption, Device, Parameters, QpNumber};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::event::Event;
use super::last_id::Grace;
use super::registry::{self, Channel, Handle};
use super::{address, describe, roce};
use crate::abi::Zeroed;
use crate::abi::consts::*;
use crate::abi::ucma::*;
use crate::boundary::{Errno, Result, array, refusal, require, supported};
use crate::call::returns;
use crate::qp;
use crate::query::PORT;

/// A command whose pointers are null or valid.
pub(super) struct Request<'a> {
    channel: Channel<'a>,
    header: rdma_ucm_cmd_hdr,
    body: &'a [u8],
}

/// The program's room for a response. It is checked first, so that a refusal changes nothing.
struct Response {
    at: *mut u8,
    room: usize,
}

impl Response {
    fn send(self, value: &(impl IntoBytes + Immutable)) {
        let bytes = value.as_bytes();
        // SAFETY: the request's pointer is valid for `room` bytes.
        unsafe { self.at.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len().min(self.room)) };
    }
}

fn too_short() -> Errno {
    refusal(libc::EINVAL, "a connection manager command is too short")
}

fn no_family() -> Errno {
    refusal(libc::EINVAL, "the address has no family: set sa_family")
}

fn parameters(c: &rdma_ucm_conn_param) -> Parameters {
    Parameters {
        private_data: c.private_data[..c.private_data_len.into()].to_vec(),
        responder_resources: c.responder_resources,
        initiator_depth: c.initiator_depth,
    }
}

impl<'a> Request<'a> {
    /// # Safety
    /// Each pointer in the command is null, or valid for the size that the command gives.
    pub(super) unsafe fn parse(channel: Channel<'a>, bytes: &'a [u8]) -> Result<Self> {
        let (header, rest) = rdma_ucm_cmd_hdr::read_from_prefix(bytes).map_err(|_| too_short())?;
        let body = rest.get(..header.r#in.into()).ok_or_else(too_short)?;
        Ok(Self { channel, header, body })
    }

    /// Whether it would go the same way if another channel had been closed.
    pub(super) fn concerns_only_its_id(&self) -> bool {
        matches!(
            self.header.cmd,
            RDMA_USER_CM_CMD_QUERY_ROUTE
                | RDMA_USER_CM_CMD_INIT_QP_ATTR
                | RDMA_USER_CM_CMD_RESOLVE_ROUTE
        )
    }

    pub(super) fn run(&self) -> Result<()> {
        match self.header.cmd {
            RDMA_USER_CM_CMD_CREATE_ID => self.create_id(self.body()?),
            RDMA_USER_CM_CMD_DESTROY_ID => self.destroy_id(self.body()?),
            RDMA_USER_CM_CMD_MIGRATE_ID => self.migrate_id(self.body()?),
            RDMA_USER_CM_CMD_SET_OPTION => self.set_option(self.body()?),
            RDMA_USER_CM_CMD_GET_EVENT => self.get_event(self.body()?),
            RDMA_USER_CM_CMD_WRITE_CM_EVENT => self.write_event(self.body()?),
            RDMA_USER_CM_CMD_BIND_IP => self.bind(self.body()?),
            RDMA_USER_CM_CMD_RESOLVE_IP => self.resolve_address(self.body()?),
            RDMA_USER_CM_CMD_RESOLVE_ROUTE => {
                Ok(self.id(self.body::<rdma_ucm_resolve_route>()?.id)?.resolve_route()?)
            }
            RDMA_USER_CM_CMD_QUERY_ROUTE => self.query_route(self.body()?),
            RDMA_USER_CM_CMD_INIT_QP_ATTR => self.init_qp_attr(self.body()?),
            RDMA_USER_CM_CMD_LISTEN => self.listen(self.body()?),
            RDMA_USER_CM_CMD_CONNECT => self.connect(self.body()?),
            RDMA_USER_CM_CMD_ACCEPT => self.accept(self.body()?),
            RDMA_USER_CM_CMD_REJECT => self.reject(self.body()?),
            RDMA_USER_CM_CMD_DISCONNECT => {
                Ok(self.id(self.body::<rdma_ucm_disconnect>()?.id)?.disconnect()?)
            }
            // It stands in for a lost InfiniBand message. Over TCP none is lost.
            RDMA_USER_CM_CMD_NOTIFY => self.id(self.body::<rdma_ucm_notify>()?.id).map(drop),
            _ => Err(refusal(libc::EOPNOTSUPP, "a command for multicast or InfiniBand addressing")),
        }
    }

    pub(super) fn command(&self) -> u32 {
        self.header.cmd
    }

    pub(super) fn body<T: FromBytes>(&self) -> Result<T> {
        T::read_from_prefix(self.body).map(|(body, _)| body).map_err(|_| too_short())
    }

    /// Older releases have room for only the first `least` bytes of some responses.
    fn response(&self, at: u64, least: usize) -> Result<Response> {
        match usize::from(self.header.out) {
            _ if at == 0 => Err(Errno(libc::EFAULT)),
            room if room < least => Err(Errno(libc::ENOSPC)),
            room => Ok(Response { at: at as *mut u8, room }),
        }
    }

    fn id(&self, handle: u32) -> Result<CmId> {
        registry::lock().get(self.channel, Handle(handle))
    }

    /// Refusing the InfiniBand port space also keeps librdmacm to the commands for IP addresses.
    fn create_id(&self, command: rdma_ucm_create_id) -> Result<()> {
        supported(command.ps == RDMA_PS_TCP, "iWARP has only the port space RDMA_PS_TCP")?;
        let response = self.response(command.response, size_of::<u32>())?;
        let device = Device::current()?;
        let handle = registry::lock()
            .create(self.channel, command.uid, |handle| CmId::new(device, Arc::new(handle)))?;
        returns(format_args!("id {}", handle.0));
        response.send(&handle.0);
        Ok(())
    }

    fn destroy_id(&self, command: rdma_ucm_destroy_id) -> Result<()> {
        let response = self.response(command.response, size_of::<u32>())?;
        let mut grace = Grace::new(self.channel);
        grace.before_destroy();
        let (reported, removed) = registry::lock().remove(self.channel, Handle(command.id))?;
        removed.destroy();
        grace.after_destroy();
        response.send(&reported);
        Ok(())
    }

    fn migrate_id(&self, command: rdma_ucm_migrate_id) -> Result<()> {
        let response = self.response(command.response, size_of::<u32>())?;
        require(command.fd >= 0, "the id's channel is not open")?;
        // SAFETY: librdmacm keeps the id's old channel open during the command.
        let from = Channel::at(unsafe { BorrowedFd::borrow_raw(command.fd) })?;
        response.send(&registry::lock().migrate(Handle(command.id), from, self.channel)?);
        Ok(())
    }

    /// The value of an option. It must have come from this request.
    pub(super) fn option_value(&self, command: &rdma_ucm_set_option) -> Result<&'a [u8]> {
        require(command.optlen as usize <= size_of::<u32>(), "the option's value is too long")?;
        // SAFETY: the request's pointer is valid for that size.
        unsafe { array(command.optval as *const u8, command.optlen) }
    }

    fn set_option(&self, command: rdma_ucm_set_option) -> Result<()> {
        let (id, value) = (self.id(command.id)?, self.option_value(&command)?);
        let option = match (command.level, command.optname, value) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &[tos]) => CmOption::Tos(tos),
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, [_, _, _, _]) => {
                CmOption::ReuseAddress(value != [0; 4])
            }
            (RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, [_, _, _, _]) => {
                CmOption::V6Only(value != [0; 4])
            }
            // TCP sets its own timers.
            (RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, [_]) => return Ok(()),
            (RDMA_OPTION_ID, ..=RDMA_OPTION_ID_ACK_TIMEOUT, _) => {
                return Err(refusal(libc::EINVAL, "the option's value has the wrong size"));
            }
            _ => return Err(refusal(libc::ENOSYS, "an unknown option")),
        };
        Ok(id.set_option(option)?)
    }

    fn get_event(&self, command: rdma_ucm_get_event) -> Result<()> {
        let least = std::mem::offset_of!(rdma_ucm_event_resp, _datagram_and_ece);
        let response = self.response(command.response, least)?;
        let (event, child) = registry::lock().pop(self.channel)?;
        child.inspect(CmId::fetched);
        returns(describe::event(&event));
        response.send(&event);
        Ok(())
    }

    fn write_event(&self, command: rdma_ucm_write_cm_event) -> Result<()> {
        let rdma_ucm_write_cm_event { id, event: kind, status, arg: argument, .. } = command;
        require(
            matches!(kind, RDMA_CM_EVENT_USER | RDMA_CM_EVENT_INTERNAL),
            "a program cannot raise that event",
        )?;
        self.id(id)?;
        registry::lock().push(Handle(id), Event::Written { kind, status, argument });
        Ok(())
    }

    fn bind(&self, command: rdma_ucm_bind_ip) -> Result<()> {
        let address = address::from_c(command.addr)?.ok_or_else(no_family)?;
        Ok(self.id(command.id)?.bind(address)?)
    }

    fn resolve_address(&self, command: rdma_ucm_resolve_ip) -> Result<()> {
        let source = address::from_c(command.src_addr)?;
        let destination = address::from_c(command.dst_addr)?.ok_or_else(no_family)?;
        let timeout = Duration::from_millis(command.timeout_ms.into());
        Ok(self.id(command.id)?.resolve_address(source, destination, timeout)?)
    }

    fn query_route(&self, command: rdma_ucm_query) -> Result<()> {
        let least = std::mem::offset_of!(rdma_ucm_query_route_resp, ibdev_index);
        let response = self.response(command.response, least)?;
        let id = self.id(command.id)?;
        let endpoints = id.endpoints();
        let mut route = rdma_ucm_query_route_resp {
            src_addr: address::to_c(endpoints.local),
            dst_addr: address::to_c(endpoints.remote),
            // With no index, librdmacm finds the device by its GUID.
            ibdev_index: u32::MAX,
            ..Zeroed::zeroed()
        };
        // As in the kernel, binding to a wildcard or to loopback picks no device. libfabric binds
        // to loopback, and looks at the host's interfaces only if that gives it none.
        let picks_device = |ip: IpAddr| !ip.is_unspecified() && !ip.is_loopback();
        if endpoints.remote.is_some() || endpoints.local.is_some_and(|at| picks_device(at.ip())) {
            (route.node_guid, route.port_num) = (control::NODE_GUID.to_be(), PORT);
            route.ib_route[0].pkey = u16::MAX;
            if roce::is_reported() {
                (route.ib_route[0], route.num_paths) =
                    (roce::path(endpoints), id.has_route().into());
            }
        }
        returns(describe::route(&route));
        response.send(&route);
        Ok(())
    }

    /// The connection itself moves the queue pair to RTS, so that step changes no state.
    fn init_qp_attr(&self, command: rdma_ucm_init_qp_attr) -> Result<()> {
        let response = self.response(command.response, size_of::<ib_uverbs_qp_attr>())?;
        let (id, is_roce) = (self.id(command.id)?, roce::is_reported());
        let qp_attr_mask = match command.qp_state {
            // These steps follow the reply, by when the connection may already have ended.
            IBV_QPS_INIT | IBV_QPS_RTR if is_roce && id.has_dialled() => IBV_QP_PORT,
            IBV_QPS_INIT | IBV_QPS_RTR => IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PORT,
            IBV_QPS_RTS => IBV_QP_PORT,
            _ => return Err(refusal(libc::EINVAL, "that state is not on the way to a connection")),
        };
        let mut attributes = ib_uverbs_qp_attr {
            qp_attr_mask,
            qp_state: command.qp_state,
            qp_access_flags: qp::ACCESS.bits(),
            port_num: PORT,
            ..Zeroed::zeroed()
        };
        // The mask leaves the path out, since it is only for the program to read.
        if is_roce && command.qp_state == IBV_QPS_RTR {
            (attributes.ah_attr, attributes.path_mtu) =
                (roce::address(id.endpoints()), IBV_MTU_1024);
        }
        response.send(&attributes);
        Ok(())
    }

    fn listen(&self, command: rdma_ucm_listen) -> Result<()> {
        // A negative backlog asks for the most, as zero does.
        let backlog = usize::try_from(command.backlog.cast_signed()).unwrap_or(0);
        Ok(self.id(command.id)?.listen(backlog)?)
    }

    fn connect(&self, command: rdma_ucm_connect) -> Result<()> {
        let wanted = &command.conn_param;
        require(wanted.valid != 0, "a connection needs parameters")?;
        Ok(self.id(command.id)?.connect(QpNumber(wanted.qp_num), &parameters(wanted))?)
    }

    fn accept(&self, command: rdma_ucm_accept) -> Result<()> {
        let (id, wanted) = (self.id(command.id)?, &command.conn_param);
        // `rdma_establish` sends this on the active side, where iWARP has nothing left to do.
        if wanted.valid == 0 {
            return Ok(());
        }
        registry::lock().adopt(self.channel, Handle(command.id), command.uid)?;
        Ok(id.accept(QpNumber(wanted.qp_num), &parameters(wanted))?)
    }

    fn reject(&self, command: rdma_ucm_reject) -> Result<()> {
        Ok(self.id(command.id)?.reject(&command.private_data[..command.private_data_len.into()])?)
    }
}
