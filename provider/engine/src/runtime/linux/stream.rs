//! A kernel TCP socket under a connection.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use neigh::IfIndex;
use rustix::ioctl::{Getter, ioctl};
use rustix::net::{RecvFlags, SendFlags, sockopt};
use socket2::Socket;
use tcp_offload::{Info, Tuple, port};
use volatile::Volatile;

use super::epoll::Epoll;
use crate::connection::StreamSocket;
use crate::ids::ConnectionId;

/// An idle connection probes its peer after this long, as our own TCP does.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(3);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// The least that a TCP must take (RFC 9293 §3.7.1).
const LEAST_SEGMENT: usize = 536;

pub(super) struct TcpSocket {
    socket: Socket,
    local: SocketAddr,
    remote: SocketAddr,
    peer_is_here: bool,
    set: Arc<Epoll>,
}

impl TcpSocket {
    /// Takes over a socket that is bound or accepted. It gives up on a silent peer after `timeout`.
    pub(super) fn new(
        socket: Socket,
        [local, remote]: [SocketAddr; 2],
        (tos, timeout): (u8, Duration),
        peer_is_here: bool,
        set: Arc<Epoll>,
    ) -> io::Result<Self> {
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEPALIVE_IDLE)?;
        sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_INTERVAL)?;
        sockopt::set_tcp_user_timeout(&socket, timeout.as_millis() as u32)?;
        match remote {
            _ if tos == 0 => {}
            SocketAddr::V4(_) => sockopt::set_ip_tos(&socket, tos)?,
            SocketAddr::V6(_) => sockopt::set_ipv6_tclass(&socket, tos.into())?,
        }
        Ok(Self { socket: descriptors::set_aside(socket), local, remote, peer_is_here, set })
    }

    pub(super) fn connect(&self) -> io::Result<()> {
        match rustix::net::connect(&self.socket, &self.remote) {
            Err(rustix::io::Errno::INPROGRESS) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn tcp_info(&self) -> libc::tcp_info {
        // SAFETY: the struct is plain data, and the kernel writes no more than its length.
        unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            let mut length = size_of_val(&info) as libc::socklen_t;
            let (level, name) = (libc::IPPROTO_TCP, libc::TCP_INFO);
            libc::getsockopt(
                self.descriptor(),
                level,
                name,
                (&raw mut info).cast(),
                &raw mut length,
            );
            info
        }
    }
}

impl StreamSocket for TcpSocket {
    fn watch(&self, id: ConnectionId) -> io::Result<()> {
        self.set.add_stream(&self.socket, id)
    }

    fn is_connected(&self) -> io::Result<bool> {
        sockopt::socket_error(&self.socket)??;
        Ok(rustix::net::getpeername(&self.socket).is_ok())
    }

    fn peer_is_local_stack(&self) -> bool {
        let link = match self.remote {
            SocketAddr::V6(remote) => IfIndex(remote.scope_id()),
            SocketAddr::V4(_) => IfIndex(0),
        };
        self.peer_is_here
            && !port::kernel_owns(Tuple::new(self.remote, self.local), link).unwrap_or(false)
    }

    fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::net::recv(&self.socket, buffer, RecvFlags::empty())?.0)
    }

    fn write(&self, pieces: &[Volatile<'_>], ends_segment: bool) -> io::Result<usize> {
        let mut flags = SendFlags::NOSIGNAL;
        flags.set(SendFlags::EOR, ends_segment);
        // SAFETY: rustix passes the vector to the kernel as it is.
        let pieces = unsafe { Volatile::as_io_slices(pieces) };
        Ok(rustix::net::sendmsg(&self.socket, pieces, &mut Default::default(), flags)?)
    }

    fn unacknowledged(&self) -> usize {
        // SAFETY: `SIOCOUTQ`, which shares its number with `TIOCOUTQ`, writes an `int`.
        let bytes = unsafe { ioctl(&self.socket, Getter::<{ libc::TIOCOUTQ as _ }, i32>::new()) };
        bytes.map_or(usize::MAX, |bytes| bytes as usize)
    }

    fn segment_size(&self) -> usize {
        (self.tcp_info().tcpi_snd_mss as usize).max(LEAST_SEGMENT)
    }

    fn ack_now(&self) {
        // If it fails the ACK is only late.
        _ = sockopt::set_tcp_quickack(&self.socket, true);
    }

    fn shut_down(&self) {
        // It fails only on a broken connection, which a read reports.
        _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Write);
    }

    fn reset(&self) {
        // If it fails the peer gets a FIN when the socket is closed.
        _ = rustix::net::connect_unspec(&self.socket);
    }

    fn redial(&self) -> io::Result<()> {
        self.reset();
        self.connect()
    }

    fn describe(&self, info: &mut Info) {
        let kernel = self.tcp_info();
        info.srtt = Duration::from_micros(kernel.tcpi_rtt.into());
        info.cwnd = u64::from(kernel.tcpi_snd_cwnd) * u64::from(kernel.tcpi_snd_mss);
        info.send_window = kernel.tcpi_snd_wnd.into();
        info.receive_window = kernel.tcpi_rcv_ssthresh.into();
        info.retransmissions = kernel.tcpi_total_retrans.into();
    }

    fn descriptor(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        self.set.remove(&self.socket);
    }
}
