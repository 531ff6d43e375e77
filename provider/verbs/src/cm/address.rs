//! Socket addresses in the fixed-size form that commands carry.

use std::net::{SocketAddr, SocketAddrV6};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, transmute};

use super::roce;
use crate::abi::ucma::Sockaddr;
use crate::boundary::{Result, refusal};

/// `sockaddr_in6`. A `sockaddr_in` has its address where this has its flow label.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Fields {
    family: u16,
    port: [u8; 2],
    flow_or_v4: [u8; 4],
    v6: [u8; 16],
    scope: u32,
}

/// Turns the program's port into TCP's, or back.
fn translate(port: u16) -> u16 {
    if roce::is_reported() { roce::counterpart(port) } else { port }
}

/// Gives `None` for an address that was left empty.
pub(super) fn from_c(address: Sockaddr) -> Result<Option<SocketAddr>> {
    let mut address = as_given(address)?;
    address.iter_mut().for_each(|address| address.set_port(translate(address.port())));
    Ok(address)
}

/// Like [`from_c`], but it keeps the program's port.
pub(super) fn as_given(address: Sockaddr) -> Result<Option<SocketAddr>> {
    let Fields { family, port, flow_or_v4, v6, scope } = transmute!(address);
    let port = u16::from_be_bytes(port);
    match i32::from(family) {
        libc::AF_UNSPEC => Ok(None),
        libc::AF_INET => Ok(Some((flow_or_v4, port).into())),
        libc::AF_INET6 => Ok(Some(SocketAddrV6::new(v6.into(), port, 0, scope).into())),
        _ => Err(refusal(libc::EAFNOSUPPORT, "an address is neither IPv4 nor IPv6")),
    }
}

pub(super) fn to_c(address: Option<SocketAddr>) -> Sockaddr {
    let port = address.map_or(0, |address| translate(address.port())).to_be_bytes();
    let empty = Fields { port, ..Fields::new_zeroed() };
    transmute!(match address {
        None => empty,
        Some(SocketAddr::V4(v4)) =>
            Fields { family: libc::AF_INET as u16, flow_or_v4: v4.ip().octets(), ..empty },
        Some(SocketAddr::V6(v6)) => Fields {
            family: libc::AF_INET6 as u16,
            v6: v6.ip().octets(),
            scope: v6.scope_id(),
            ..empty
        },
    })
}
