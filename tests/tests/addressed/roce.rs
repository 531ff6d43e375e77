//! The device and its connection manager under `--as roce`.

use std::net::{SocketAddr, TcpListener};

use rdma_sys::rdma_cm_event_type::*;
use uwarp_tests::{Host, Pings};

use crate::prelude::*;

/// What Soft-RoCE does too.
pub(crate) const CONTRACTS: &[Contract] = &[
    ("states", a_queue_pair_starts_in_reset),
    ("ports", an_rdma_port_is_apart_from_tcps),
    ("rejections", a_rejection_has_infinibands_reason),
    ("no queue pair", an_id_with_no_queue_pair_gets_the_response_and_the_path),
];

#[test]
fn the_contracts_hold() -> Result<()> {
    let roles = Roles::new(&[("keep", &|| keep(CONTRACTS))]);
    let net = Pair::new()?;
    roles.spawn(&uwarp().with("UWARP_AS", "roce"), &net.client, "keep")?.succeed().map(drop)
}

fn own(port: u16) -> Result<SocketAddr> {
    Ok((End::unconnected()?.qp.name()?.address, port).into())
}

fn a_queue_pair_starts_in_reset() -> Result<()> {
    assert_eq!(End::unconnected()?.qp.state()?, IBV_QPS_RESET);
    Ok(())
}

fn an_rdma_port_is_apart_from_tcps() -> Result<()> {
    let (address, channel) = (own(PORT)?, Channel::new()?);
    let before = TcpListener::bind(address)?;
    assert_eq!(channel.listen(address)?.local(), Some(address));
    drop(before);
    TcpListener::bind(address)?;
    assert_eq!(errno(channel.listen(address)), libc::EADDRINUSE);
    Ok(())
}

fn a_rejection_has_infinibands_reason() -> Result<()> {
    let (address, listening, end) = (own(PORT + 1)?, Channel::new()?, End::unconnected()?);
    end.events.resolve(address)?.connect(&end.qp, &[])?;
    assert_eq!(end.events.expect(RDMA_CM_EVENT_REJECTED)?.status, 8);

    let end = End::unconnected()?;
    listening.listen(address)?;
    end.events.resolve(address)?.connect(&end.qp, &[])?;
    listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id.reject(b"no")?;
    let event = end.events.expect(RDMA_CM_EVENT_REJECTED)?;
    assert!(event.status == 28 && event.private_data.starts_with(b"no"), "{event:?}");
    Ok(())
}

/// As UCX does it: the ids name dummy queue pairs, and only carry private data and addresses.
fn an_id_with_no_queue_pair_gets_the_response_and_the_path() -> Result<()> {
    let dummy = || End::new(Setup { addressed: Some(ibv_qp_type::IBV_QPT_UD), ..Setup::default() });
    let (address, listening, a, b) = (own(PORT + 2)?, Channel::new()?, dummy()?, dummy()?);
    listening.listen(address)?;
    let active = a.events.resolve(address)?;
    assert_eq!((ffi!((*active.0.raw()).route.num_paths), active.peer()), (1, Some(address)));
    active.connect(&a.qp, &[])?;
    let passive = listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id;
    assert_eq!(passive.peer(), active.local());
    passive.accept(&b.qp, b"yes")?;
    assert!(a.events.expect(RDMA_CM_EVENT_CONNECT_RESPONSE)?.private_data.starts_with(b"yes"));

    let (mut attr, expected) =
        (ibv_qp_attr { qp_state: IBV_QPS_RTR, ..zeroed() }, address_of(address.ip())?);
    check(ffi!(rdma_init_qp_attr(active.0.raw(), &raw mut attr, &mut 0)))?;
    assert_eq!((attr.ah_attr.is_global, attr.path_mtu), (1, ibv_mtu::IBV_MTU_1024));
    assert_eq!(attr.ah_attr.grh.sgid_index, expected.grh.sgid_index);
    assert_eq!(ffi!(attr.ah_attr.grh.dgid.raw), ffi!(expected.grh.dgid.raw));

    check(ffi!(rdma_establish(active.0.raw())))?;
    listening.expect(RDMA_CM_EVENT_ESTABLISHED)?;
    active.disconnect()?;
    listening.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
}

#[test]
fn the_flag_overrides_the_setting_which_children_inherit() -> Result<()> {
    let host = Host::new("alone")?;
    let transport = |setting, flag| {
        let line = format!("run {flag} -- sh -c 'ibv_devinfo | grep transport'");
        host.start(uwarp().with("UWARP_AS", setting).command(&line)?)?.succeed()
    };
    assert!(transport("", "")?.contains("iWARP"));
    assert!(transport("", "--as roce")?.contains("InfiniBand"));
    assert!(transport("roce", "")?.contains("InfiniBand"));
    assert!(transport("roce", "--as iwarp")?.contains("iWARP"));
    Ok(())
}

#[test]
fn rping_passes_with_either_owner_of_its_queue_pair() -> Result<()> {
    let (net, pings) = (Pair::new()?, Pings::to(Pair::SERVER.v4));
    for flag in ["", "-q"] {
        let [server, client] =
            [pings.server(), pings.client()].map(|line| format!("{line} {flag}"));
        let roce = uwarp().with("UWARP_AS", "roce");
        pings.check(&uwarp_tests::stock::exchange(&roce, &net, &server, &client)?)?;
    }
    Ok(())
}
