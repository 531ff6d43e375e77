//! The addresses between which queue pairs talk without the connection manager.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};

use neigh::{Flow, IfIndex};

use crate::error::{Error, Result};
use crate::ids::QpNumber;
use crate::logger::explain;

/// The way to a peer: the two GIDs, which are IP addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressVector {
    pub(crate) local: IpAddr,
    pub(crate) remote: IpAddr,
    /// The interface that has the local address.
    pub(crate) interface: IfIndex,
    pub(crate) tos: u8,
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    pub address: AddressVector,
    pub number: QpNumber,
    /// With its high bit set, it stands for the sender's own.
    pub qkey: u32,
}

impl AddressVector {
    /// `interface` is the number of the one that has `source`.
    pub fn new(source: Ipv6Addr, interface: u32, destination: Ipv6Addr, tos: u8) -> Result<Self> {
        let (local, remote) = (source.to_canonical(), destination.to_canonical());
        if remote.is_multicast() {
            return Err(Error::Invalid("the device has no multicast"));
        }
        if local.is_ipv4() != remote.is_ipv4() {
            explain!(
                "the GIDs {local} and {remote} are of different IP versions: \
                 pass GID indexes of one version, which `ibv_devinfo -v` lists"
            );
            return Err(Error::Invalid("the GIDs are of different IP versions"));
        }
        Ok(Self { local, remote, interface: IfIndex(interface), tos })
    }

    /// The local address, with no port.
    pub(crate) fn source(&self) -> SocketAddr {
        self.scoped(self.local, 0)
    }

    /// Where the process of the peer's queue pair is.
    pub(crate) fn destination(&self, peer: QpNumber) -> SocketAddr {
        self.scoped(self.remote, peer.port())
    }

    pub(crate) fn flow(&self, peer: QpNumber) -> Flow {
        Flow { local: Some(self.local), tos: self.tos, ..Flow::to(self.destination(peer)) }
    }

    /// Both addresses are confined to the interface if either is link-local.
    fn scoped(&self, ip: IpAddr, port: u16) -> SocketAddr {
        let is_link_local = |ip| matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
        match ip {
            IpAddr::V6(ip) if is_link_local(self.local) || is_link_local(self.remote) => {
                SocketAddrV6::new(ip, port, 0, self.interface.0).into()
            }
            ip => SocketAddr::new(ip, port),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "to={} remote_qpn={} remote_qkey={:#x}",
            self.address.remote, self.number, self.qkey
        )
    }
}
