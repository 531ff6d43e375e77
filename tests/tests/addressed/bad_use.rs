//! A program that is about to fail for a reason that only uwarp knows gets one line about it.

use std::net::{IpAddr, TcpListener};

use uwarp_tests::Uwarp;

use crate::prelude::*;

/// Plays `fail` twice in one process, which must print just one line, with `remedy` in it.
pub(crate) fn is_explained(
    uwarp: Uwarp,
    remedy: &str,
    fail: impl Fn() -> Result<()>,
) -> Result<()> {
    let roles = Roles::new(&[("fail", &|| fail().and_then(|()| fail()))]);
    let net = Pair::new()?;
    let mut role = roles.spawn(&uwarp, &net.client, "fail")?;
    role.succeed()?;
    let said = role.stderr();
    assert!(said.starts_with("uwarp: ") && said.contains(remedy), "{said}");
    assert_eq!(said.lines().count(), 1, "{said}");
    Ok(())
}

/// Checks that RTR is refused with `expected`, for an address that `spoil` has changed.
fn refuse(peer: IpAddr, spoil: fn(&mut ibv_ah_attr), expected: i32) -> Result<()> {
    let (end, mut address) = (End::unconnected()?, address_of(peer)?);
    spoil(&mut address);
    assert_eq!(errno(end.qp.connect_by(address, end.qp.number(), Settings::default())), expected);
    assert_eq!(end.qp.state()?, IBV_QPS_INIT);
    Ok(())
}

const SERVER: IpAddr = IpAddr::V4(Pair::SERVER.v4);

#[test]
fn an_address_with_no_gid() -> Result<()> {
    is_explained(uwarp(), "pass a GID index", || {
        refuse(SERVER, |it| it.is_global = 0, libc::EINVAL)
    })
}

#[test]
fn an_empty_gid_index() -> Result<()> {
    is_explained(uwarp(), "GID index 20 is empty", || {
        refuse(SERVER, |it| it.grh.sgid_index = 20, libc::EINVAL)
    })
}

#[test]
fn gids_of_two_ip_versions() -> Result<()> {
    is_explained(uwarp(), "different IP versions", || {
        refuse(SERVER, |it| it.grh.sgid_index = 1, libc::EINVAL)
    })
}

#[test]
fn a_gid_with_no_route() -> Result<()> {
    is_explained(uwarp(), "cannot reach the GID 203.0.113.9", || {
        refuse([203, 0, 113, 9].into(), |_| {}, libc::ENETUNREACH)
    })
}

#[test]
fn a_peer_that_is_not_allowed() -> Result<()> {
    is_explained(uwarp().with("UWARP_ALLOW", "198.51.100.0/24"), "add that to UWARP_ALLOW", || {
        refuse(SERVER, |_| {}, libc::EACCES)
    })
}

#[test]
fn a_peer_that_is_no_uwarp() -> Result<()> {
    is_explained(uwarp().with("UWARP_TIMEOUT", "300ms"), "run the peer under uwarp", || {
        let end = End::unconnected()?;
        end.qp.connect(Name { address: SERVER, number: 0x11 }, Settings::default())?;
        end.qp.post(Work::send(&[]))?;
        assert_eq!(outcome(&end.sent)?, (0, IBV_WC_RETRY_EXC_ERR));
        Ok(())
    })
}

#[test]
fn a_port_that_a_kernel_socket_holds() -> Result<()> {
    is_explained(uwarp(), "TCP port 7471, which another socket has", || {
        let holder = TcpListener::bind((Pair::CLIENT.v4, PORT))?;
        assert_eq!(errno(Channel::new()?.listen(holder.local_addr()?)), libc::EADDRINUSE);
        Ok(())
    })
}
