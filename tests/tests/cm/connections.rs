//! Setting connections up, refusing them, and ending them.

use std::sync::Barrier;
use std::thread;

use crate::prelude::*;

#[test]
fn private_data_and_read_depths_cross_in_both_directions() -> Result<()> {
    alone(|| {
        let listening = Channel::new()?;
        listening.listen(LOOPBACK)?;
        let (mut a, mut b) = (end()?, end()?);
        a.dial(LOOPBACK, &pattern(1, 255))?;
        let request = b.answer(&listening, &pattern(2, 255))?;
        let reply = a.events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
        for (event, seed) in [(request, 1), (reply, 2)] {
            assert_eq!(event.private_data, pattern(seed, 255));
            assert_eq!((event.responder_resources, event.initiator_depth), (16, 16));
        }
        // The passive side may speak first.
        b.greet(&a)
    })
}

#[test]
fn a_rejection_carries_its_private_data() -> Result<()> {
    alone(|| {
        let (listening, mut client) = (Channel::new()?, end()?);
        listening.listen(LOOPBACK)?;
        client.dial(LOOPBACK, &[])?;
        let request = listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id;
        request.reject(b"not today").and(request.destroy())?;
        let rejection = client.events.expect(RDMA_CM_EVENT_REJECTED)?;
        assert_eq!(
            (rejection.status, &rejection.private_data[..]),
            (-ECONNREFUSED, &b"not today"[..])
        );
        is_refused((Ipv4Addr::LOCALHOST, PORT + 1).into())
    })
}

#[test]
fn synchronous_ids_wait_for_their_own_events() -> Result<()> {
    alone(|| {
        let (listener, a, b) = (Id::synchronous()?, end()?, end()?);
        let dial = |address| {
            let id = Id::synchronous()?;
            id.resolve_address(None, address)
                .and(id.resolve_route())
                .and(id.connect(&a.qp, &[]))
                .map(|()| id)
        };
        listener.bind(LOOPBACK).and(listener.listen(1))?;
        let ids = thread::scope(|scope| -> Result<_> {
            let dialling = scope.spawn(|| dial(LOOPBACK));
            let mut accepted = std::ptr::null_mut();
            check(ffi!(rdma_get_request(listener.0.raw(), &raw mut accepted)))?;
            let accepted = Id(Handle::new(accepted)?);
            accepted.accept(&b.qp, &[])?;
            Ok([dialling.join().unwrap()?, accepted])
        })?;
        a.greet(&b)?;
        ids.iter().try_for_each(|id| id.disconnect().and(id.destroy()))?;

        a.qp.move_to(ibv_qp_state::IBV_QPS_RESET)?;
        assert_eq!(errno(dial((Ipv4Addr::LOCALHOST, PORT + 1).into())), ECONNREFUSED);
        Ok(listener.destroy()?)
    })
}

#[test]
fn a_program_may_move_its_queue_pair_after_the_connection_is_up() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        for qp_state in
            [ibv_qp_state::IBV_QPS_INIT, ibv_qp_state::IBV_QPS_RTR, ibv_qp_state::IBV_QPS_RTS]
        {
            let (mut attr, mut mask) = (ibv_qp_attr { qp_state, ..zeroed() }, 0);
            check(ffi!(rdma_init_qp_attr(a.id().0.raw(), &raw mut attr, &raw mut mask)))?;
            check(ffi!(ibv_modify_qp(a.qp.0.raw(), &raw mut attr, mask)))?;
        }
        check(ffi!(rdma_establish(a.id().0.raw())))?;
        a.greet(&b).and(b.greet(&a))
    })
}

#[test]
fn requests_beyond_the_backlog_wait_their_turn() -> Result<()> {
    alone(|| {
        let listening = Channel::new()?;
        let listener = listening.id()?;
        listener.bind(LOOPBACK).and(listener.listen(2))?;
        let mut clients = (0..10).map(|_| end()).collect::<Result<Vec<_>>>()?;
        clients.iter_mut().try_for_each(|client| client.dial(LOOPBACK, &[]))?;
        thread::sleep(A_WHILE);
        (0..10).try_for_each(|_| end()?.answer(&listening, &[]).map(drop))?;
        clients
            .iter()
            .try_for_each(|client| client.events.expect(RDMA_CM_EVENT_ESTABLISHED).map(drop))
    })
}

#[test]
fn destroying_a_listener_refuses_its_unread_requests_and_spares_its_connections() -> Result<()> {
    alone(|| {
        let (listening, mut late) = (Channel::new()?, end()?);
        let listener = listening.listen(LOOPBACK)?;
        let (a, b) = reach(LOOPBACK, &listening)?;
        late.dial(LOOPBACK, &[])?;
        assert!(is_readable(listening.fd(), PATIENCE));
        listener.destroy()?;
        assert!(!is_readable(listening.fd(), A_WHILE));
        late.events.expect(RDMA_CM_EVENT_REJECTED)?;
        a.greet(&b)
    })
}

#[test]
fn ends_that_disconnect_at_once_each_hear_of_it_once() -> Result<()> {
    alone(|| {
        let mut ended = Vec::new();
        for _ in 0..50 {
            let (ends, start) = (<[End; 2]>::from(connected()?), Barrier::new(2));
            thread::scope(|scope| {
                for end in &ends {
                    scope.spawn(|| {
                        start.wait();
                        end.id().disconnect().unwrap();
                        end.events.expect(RDMA_CM_EVENT_DISCONNECTED).unwrap();
                        end.id().disconnect().unwrap();
                    });
                }
            });
            ended.extend(ends);
        }
        thread::sleep(A_WHILE);
        assert!(!ended.iter().any(|end| is_readable(end.events.fd(), Default::default())));
        Ok(())
    })
}

#[test]
fn destroying_a_connected_id_disconnects_the_peer_and_flushes_both() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        a.qp.receive(0, &[]).and(b.qp.receive(0, &[]))?;
        a.id().destroy()?;
        b.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
        assert_eq!(
            [a.received.any()?.status, b.received.any()?.status],
            [ibv_wc_status::IBV_WC_WR_FLUSH_ERR; 2]
        );
        Ok(())
    })
}

#[test]
fn calls_out_of_order_are_invalid() -> Result<()> {
    alone(|| {
        let (channel, spare) = (Channel::new()?, end()?);
        // librdmacm crashes on some of these if the id has no device, as on loopback.
        let address = (Pair::CLIENT.v4, PORT).into();
        let listener = channel.listen(address)?;
        let (a, b) = reach(address, &channel)?;
        let refusals = [
            listener.bind(address),
            listener.resolve_route(),
            listener.connect(&spare.qp, &[]),
            listener.accept(&spare.qp, &[]),
            listener.reject(&[]),
            listener.disconnect(),
            listener.set_option(1, 1u8),
            a.id().listen(0),
            a.id().connect(&spare.qp, &[]),
            b.id().accept(&spare.qp, &[]),
            b.id().reject(&[]),
            channel.resolve(address)?.connect(&a.qp, &[]),
        ];
        assert_eq!(refusals.map(errno), [EINVAL; 12]);
        let datagrams = ffi!(rdma_create_id(
            channel.0.raw(),
            &mut zeroed(),
            std::ptr::null_mut(),
            rdma_port_space::RDMA_PS_UDP
        ));
        assert_eq!(errno(check(datagrams)), libc::EOPNOTSUPP);
        a.greet(&b)
    })
}
