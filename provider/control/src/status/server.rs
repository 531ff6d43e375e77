//! The answering side, which runs inside the application's process.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::sockopt::socket_peercred;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{RawUid, geteuid};
use rustix::rand::{GetRandomFlags, getrandom};

use super::orders::{Inbox, Order};
use super::{Report, SOCKET_PREFIX};

/// Bounds the work of one call, so that a flood of clients cannot hold up the engine.
const CLIENTS_PER_CALL: usize = 16;

/// A process's status socket. It is readable while a client waits.
#[derive(Debug)]
pub struct Server {
    listener: UnixListener,
    orders: Inbox,
}

impl Server {
    /// Starts listening in the calling thread's network namespace.
    pub fn bind() -> io::Result<Self> {
        // Containers can share a network namespace and repeat a pid.
        let mut nonce = [0; 4];
        getrandom(&mut nonce, GetRandomFlags::empty())?;
        let name = format!("{SOCKET_PREFIX}{}/{:x}", std::process::id(), u32::from_ne_bytes(nonce));
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        listener.set_nonblocking(true)?;
        let listener = descriptors::set_aside(listener);
        Ok(Self { listener, orders: Inbox::bind_beside(&name)? })
    }

    /// The orders of `uwarp fault`. Carry them out just before making a report.
    pub fn take_orders(&self) -> Vec<Order> {
        self.orders.take()
    }

    /// Its sockets, for a forked child to close.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        [self.listener.as_fd(), self.orders.as_fd()]
    }

    /// Answers waiting clients of the same user or root, and never blocks.
    ///
    /// `report` is called only if there is such a client. Clients may be left for the next call,
    /// so wait for the descriptor level-triggered. An error, such as a full descriptor table,
    /// leaves it readable: pause before waiting for it again.
    pub fn serve(&self, report: impl FnOnce() -> Report) -> io::Result<()> {
        let mut clients = Vec::new();
        for _ in 0..CLIENTS_PER_CALL {
            match self.listener.accept() {
                Ok((client, _)) if may_ask(&client) => clients.push(client),
                Ok(_) => log::debug!("refused a status request from another user"),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        if clients.is_empty() {
            return Ok(());
        }
        let mut file = File::from(memfd_create("uwarp-status", MemfdFlags::CLOEXEC)?);
        file.write_all(&serde_json::to_vec(&report())?)?;
        for client in clients {
            if let Err(error) = pass(&file, &client) {
                log::debug!("a status client left before its answer: {error}");
            }
        }
        Ok(())
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

fn may_ask(client: &UnixStream) -> bool {
    socket_peercred(client).is_ok_and(|peer| is_trusted(peer.uid.as_raw()))
}

/// Whether a user is root, or the process's own.
pub(super) fn is_trusted(uid: RawUid) -> bool {
    uid == 0 || uid == geteuid().as_raw()
}

fn pass(file: &File, client: &UnixStream) -> rustix::io::Result<usize> {
    let descriptors = [file.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(client, &[IoSlice::new(&[0])], &mut control, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
}
