//! How `uwarp fault` tells a process what to inject.
//!
//! An order is one datagram of JSON to a socket beside the status socket. The process reads its
//! orders when it is next asked for a report, so it never waits for a client, and the report shows
//! their effect.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg};
use rustix::net::sockopt::set_socket_passcred;
use serde::{Deserialize, Serialize};

use super::client::{self, QueryError};
use super::server::is_trusted;
use super::{Report, SOCKET_PREFIX};

const LARGEST_ORDER: usize = 8 << 10;
/// Bounds the work of one call. The kernel queues fewer than this, unless it is told otherwise.
const ORDERS_PER_CALL: usize = 1024;

/// What a process is to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// The list that replaces its faults.
    pub faults: Option<String>,
    /// It is to reset its connections.
    pub reset: bool,
}

/// Why an order was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    /// No status socket has that pid.
    #[error("it is not among the processes that `uwarp status` shows in this network namespace")]
    Unknown,
    /// Several have.
    #[error("several containers in this network namespace have that pid")]
    Ambiguous,
    /// It has no socket for orders.
    #[error("it runs an older uwarp, which injects no faults")]
    Unsupported,
    /// It gave no report.
    #[error(transparent)]
    Query(#[from] QueryError),
    /// The kernel said no.
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn address_beside(status_name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(status_name.replacen(SOCKET_PREFIX, "uwarp/orders/", 1))
}

/// Gives an order to a process in the calling thread's network namespace, and returns the report
/// that follows it. `timeout` applies to each step.
pub fn give_order(pid: u32, order: &Order, timeout: Duration) -> Result<Report, OrderError> {
    let mut names = client::sockets()?.into_iter().filter(|(owner, _)| *owner == pid);
    let (_, name) = names.next().ok_or(OrderError::Unknown)?;
    if names.next().is_some() {
        return Err(OrderError::Ambiguous);
    }
    let report = || client::query(&name, timeout)?.ok_or(OrderError::Unknown);
    // A stopped process must not be left an order that it would carry out at some later time.
    report()?;
    let (socket, json) = (UnixDatagram::unbound()?, serde_json::to_vec(order));
    socket.set_write_timeout(Some(timeout))?;
    match socket.send_to_addr(&json.map_err(io::Error::from)?, &address_beside(&name)?) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {
            Err(OrderError::Unsupported)
        }
        sent => sent.map_err(OrderError::Io).and_then(|_| report()),
    }
}

/// A process's socket for orders.
#[derive(Debug)]
pub(super) struct Inbox(UnixDatagram);

impl Inbox {
    pub(super) fn bind_beside(status_name: &str) -> io::Result<Self> {
        let socket = UnixDatagram::bind_addr(&address_beside(status_name)?)?;
        set_socket_passcred(&socket, true)?;
        Ok(Self(descriptors::set_aside(socket)))
    }

    /// The orders that the process's own user or root has sent. It never blocks.
    pub(super) fn take(&self) -> Vec<Order> {
        let mut json = vec![0; LARGEST_ORDER];
        let datagrams = std::iter::from_fn(|| self.receive(&mut json).ok());
        datagrams.take(ORDERS_PER_CALL).flatten().collect()
    }

    fn receive(&self, json: &mut [u8]) -> nix::Result<Option<Order>> {
        // With room for the credentials alone, the kernel discards any descriptors that come too.
        let (mut control, flags) = (nix::cmsg_space!(UnixCredentials), MsgFlags::MSG_DONTWAIT);
        let pieces = &mut [IoSliceMut::new(json)];
        let message = recvmsg::<()>(self.0.as_raw_fd(), pieces, Some(&mut control), flags)?;
        let is_allowed = message.cmsgs().into_iter().flatten().any(
            |it| matches!(it, ControlMessageOwned::ScmCredentials(sender) if is_trusted(sender.uid())),
        );
        let length = message.bytes;
        Ok(is_allowed.then(|| serde_json::from_slice(&json[..length]).ok()).flatten())
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
