//! Asks the kernel whether a connection is one of its own (sock_diag).

use std::io::{self, Read};
use std::net::IpAddr;

use neigh::IfIndex;
use socket2::{Domain, Protocol, Socket, Type};

use crate::Tuple;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: u8 = 10;
/// A netlink header and `struct inet_diag_req_v2`.
const REQUEST_LEN: u32 = 72;

/// Whether a kernel socket is connected with this tuple, or in TIME-WAIT on it. A guard can share
/// its port with one, whose segments must not be reset. `interface` is where the segment arrived,
/// which finds sockets that are bound to a device or a link-local address.
pub fn kernel_owns(tuple: Tuple, interface: IfIndex) -> io::Result<bool> {
    let protocol = Protocol::from(libc::NETLINK_SOCK_DIAG);
    let socket =
        Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW.nonblocking(), Some(protocol))?;
    // The kernel has answered by the time that `send` returns.
    socket.send(&request(tuple, interface))?;
    let mut reply = [0; 1024];
    let len = (&socket).read(&mut reply)?;
    let Some(&[_, _, _, _, kind_a, kind_b, .., a, b, c, d]) = reply[..len].first_chunk::<20>()
    else {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "short sock_diag reply"));
    };
    if u16::from_ne_bytes([kind_a, kind_b]) == SOCK_DIAG_BY_FAMILY {
        // The second byte is the state. With no connection the lookup falls back to a listener.
        return Ok(b != TCP_LISTEN);
    }
    match i32::from_ne_bytes([a, b, c, d]).wrapping_neg() {
        libc::ENOENT => Ok(false),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

fn request(tuple: Tuple, interface: IfIndex) -> Vec<u8> {
    let padded = |address: IpAddr| match address {
        IpAddr::V4(v4) => (u128::from(v4.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(v6) => v6.octets(),
    };
    let family = if tuple.local.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let (sequence_and_pid, all_states, no_cookie) = ([0; 8], [0xff; 4], [0xff; 8]);
    [
        &REQUEST_LEN.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_pid,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &all_states,
        &tuple.local.port().to_be_bytes(),
        &tuple.remote.port().to_be_bytes(),
        &padded(tuple.local.ip()),
        &padded(tuple.remote.ip()),
        &interface.0.to_ne_bytes(),
        &no_cookie,
    ]
    .concat()
}
