//! The port mapper's datagrams.
//!
//! | Bytes | Field |
//! |---|---|
//! | 0 | The version in two bits, the kind in two, and the IP version in four |
//! | 1 | How long a mapping lasts, which `iwpmd` only echoes |
//! | 2..4 | In a request, the caller's TCP port |
//! | 4..6, 6..8 | The listener's port and the caller's |
//! | 8..16 | The caller's handle for this exchange |
//! | 16..32, 32..48 | The caller's address and the listener's. IPv4 takes the first four bytes |
//! | 48..64 | In a request, the address of the caller's TCP. Old versions leave it out |

use std::net::{IpAddr, SocketAddr};

const LENGTH: usize = 48;
const REQUEST_LENGTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Request = 0,
    Accept = 1,
    Acknowledgement = 2,
    Reject = 3,
}

/// One datagram's payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    pub(super) kind: Kind,
    pub(super) handle: u64,
    pub(super) caller: SocketAddr,
    /// As the program named it, or from an accept on, as TCP has it.
    pub(super) listener: SocketAddr,
}

/// Why a datagram is not a port mapper's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Malformed {
    /// It has neither of the two lengths.
    #[error("a port mapper's message cannot be {0} bytes long")]
    Length(usize),
    /// Its version is not 0.
    #[error("the port mapper's message has version {0}")]
    Version(u8),
    /// Its addresses are neither IPv4 nor IPv6.
    #[error("the port mapper's message is for IP version {0}")]
    IpVersion(u8),
}

impl Message {
    /// Reads a datagram's payload.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let whole = bytes.first_chunk().filter(|_| matches!(bytes.len(), LENGTH | REQUEST_LENGTH));
        let bytes: &[u8; LENGTH] = whole.ok_or(Malformed::Length(bytes.len()))?;
        let (version, kind, ip_version) = (bytes[0] >> 6, bytes[0] >> 4 & 3, bytes[0] & 0xf);
        if version != 0 {
            return Err(Malformed::Version(version));
        }
        let endpoint = |address, port| {
            let ip = match ip_version {
                4 => IpAddr::from(field::<4>(bytes, address)),
                6 => IpAddr::from(field::<16>(bytes, address)),
                other => return Err(Malformed::IpVersion(other)),
            };
            Ok(SocketAddr::new(ip, u16::from_be_bytes(field(bytes, port))))
        };
        let kinds = [Kind::Request, Kind::Accept, Kind::Acknowledgement, Kind::Reject];
        Ok(Self {
            kind: kinds[usize::from(kind)],
            handle: u64::from_be_bytes(field(bytes, 8)),
            caller: endpoint(16, 6)?,
            listener: endpoint(32, 4)?,
        })
    }

    /// The datagram's payload. A request says that the caller's own port is not mapped.
    pub fn to_bytes(&self) -> Vec<u8> {
        let is_request = self.kind == Kind::Request;
        let ip_version = if self.listener.is_ipv4() { 4 } else { 6 };
        let mapped_port = if is_request { self.caller.port() } else { 0 };
        let mut bytes = vec![(self.kind as u8) << 4 | ip_version, 0];
        for port in [mapped_port, self.listener.port(), self.caller.port()] {
            bytes.extend(port.to_be_bytes());
        }
        bytes.extend(self.handle.to_be_bytes());
        for end in [self.caller, self.listener].iter().chain(is_request.then_some(&self.caller)) {
            match end.ip() {
                IpAddr::V4(ip) => bytes.extend(ip.octets().into_iter().chain([0; 12])),
                IpAddr::V6(ip) => bytes.extend(ip.octets()),
            }
        }
        bytes
    }

    /// If it is a request: the listener that it asks for, and the accept which says that the
    /// listener is on that very port.
    pub fn as_request(&self) -> Option<(SocketAddr, Self)> {
        (self.kind == Kind::Request)
            .then_some((self.listener, Self { kind: Kind::Accept, ..*self }))
    }
}

fn field<const N: usize>(bytes: &[u8; LENGTH], start: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[start + index])
}
