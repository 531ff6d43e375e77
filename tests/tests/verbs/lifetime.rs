//! A queue pair's states, and what outlives it or its process.

use crate::prelude::*;

#[test]
fn a_query_reports_the_state_the_sizes_and_the_negotiated_depths() -> Result<()> {
    alone(|| {
        let setup = Setup { depth: 33, signal_all: true, ..Setup::default() };
        assert_eq!(End::new(setup)?.qp.state()?, IBV_QPS_INIT);
        let (a, b) = connected_with(setup, setup)?;
        for end in [&a, &b] {
            let (attr, init) = end.qp.query()?;
            assert_eq!(
                (attr.qp_state, attr.port_num, attr.max_rd_atomic, attr.max_dest_rd_atomic),
                (IBV_QPS_RTS, 1, 16, 16)
            );
            assert_eq!(
                (attr.cap.max_send_wr, init.cap.max_recv_sge, init.cap.max_inline_data),
                (33, 16, 512)
            );
            assert_eq!(
                (init.send_cq, init.recv_cq, init.sq_sig_all),
                (end.sent.0.raw(), end.received.0.raw(), 1)
            );
        }
        a.id().disconnect()?;
        b.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
        assert_eq!([a.qp.state()?, b.qp.state()?], [IBV_QPS_ERR; 2]);
        Ok(())
    })
}

#[test]
fn a_reset_queue_pair_forgets_its_work_and_connects_again() -> Result<()> {
    alone(|| {
        let (mut a, mut b) = connected()?;
        for _ in 0..3 {
            a.greet(&b).and(b.greet(&a))?;
            a.qp.receive(1, &[])?;
            b.qp.receive(2, &[])?;
            a.qp.move_to(IBV_QPS_RESET)?;
            for end in [&a, &b] {
                end.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
                end.id().destroy()?;
                end.qp.move_to(IBV_QPS_RESET)?;
                assert!(end.received.poll()?.is_none());
                end.qp.move_to(IBV_QPS_INIT)?;
            }
            a.join(&mut b)?;
        }
        a.greet(&b)
    })
}

#[test]
fn the_error_state_flushes_what_was_posted_before_and_after() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        a.qp.receive(1, &[])?;
        a.qp.move_to(IBV_QPS_ERR)?;
        a.qp.receive(2, &[])?;
        a.qp.post(Work::send(&[]).unsignalled().id(3))?;
        let entries = [a.received.any()?, a.received.any()?, a.sent.any()?].map(outcome);
        assert_eq!(entries, [1, 2, 3].map(|id| (id, IBV_WC_WR_FLUSH_ERR)));
        b.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
    })
}

#[test]
fn a_completed_send_or_write_arrives_although_its_process_dies_at_once() -> Result<()> {
    const LEN: usize = 1 << 19;
    let server = || {
        let end = transfer::accept(server_address())?;
        // The sender is long gone by the time that there is a receive.
        std::thread::sleep(A_WHILE);
        end.qp.receive(0, &[end.memory.sge(0..4096)])?;
        end.received.success()?;
        assert!(end.memory.read(0..4096) == pattern(1, 4096));
        assert!(end.memory.read(LEN..2 * LEN) == pattern(1, LEN));
        Ok(())
    };
    let send = || -> Result<()> {
        let (end, remote) = transfer::connect(server_address())?;
        end.memory.write(0, &pattern(1, LEN));
        end.perform(Work::write(&[end.memory.sge(0..LEN)], remote))?;
        end.perform(Work::send(&[end.memory.sge(0..4096)])).map(drop)
    };
    // `_exit` runs no exit handler, so nothing lingers to finish the close.
    let die = |sent: Result<()>| -> Result<()> {
        sent?;
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(0) }
    };
    let roles = Roles::new(&[("server", &server), ("exit", &send), ("_exit", &|| die(send()))]);
    for role in ["exit", "_exit"] {
        let net = Pair::new()?;
        let mut server = roles.serve(&uwarp(), &net.server, "server")?;
        roles.spawn(&uwarp(), &net.client, role)?.succeed_with(&mut server)?;
    }
    Ok(())
}

#[test]
fn connections_channels_and_contexts_leak_no_descriptor() -> Result<()> {
    alone(|| {
        let cycle = || -> Result<()> {
            let (a, b) = connected()?;
            a.greet(&b)?;
            let other = Handle::new(ffi!(ibv_open_device((*context()).device)))?;
            check(ffi!(ibv_close_device(other.raw())))?;
            a.destroy().and(b.destroy())
        };
        let open = || Ok::<_, std::io::Error>(std::fs::read_dir("/proc/self/fd")?.count());
        cycle()?;
        let before = open()?;
        (0..100).try_for_each(|_| cycle())?;
        // Closed ports are held for a moment.
        eventually("the descriptors to close", || Ok((open()? <= before).then_some(())))
    })
}

#[test]
fn closing_a_device_ends_what_was_left_on_it() -> Result<()> {
    alone(|| {
        let device = Handle::new(ffi!(ibv_open_device((*context()).device)))?.raw();
        let (mut a, mut b) = (End::new(Setup::default())?, End::new(Setup::default())?);
        let none = std::ptr::null_mut();
        let channel = CompletionChannel(Handle::new(ffi!(ibv_create_comp_channel(device)))?);
        let cq = Handle::new(ffi!(ibv_create_cq(device, 8, none, channel.0.raw(), 0)))?.raw();
        b.pd = Pd(Handle::new(ffi!(ibv_alloc_pd(device)))?);
        let mut init = ibv_qp_init_attr { send_cq: cq, recv_cq: cq, ..b.qp.query()?.1 };
        b.qp = Qp(Handle::new(ffi!(ibv_create_qp(b.pd.0.raw(), &raw mut init)))?);
        let region = b.pd.register(4096, ALL_ACCESS)?;
        a.join(&mut b)?;
        // An event that is never acknowledged must not hold the close up.
        check(ffi!(ibv_req_notify_cq(cq, 0)))?;
        b.qp.post(Work::write(&[region.sge(0..8)], a.memory.remote(0)))?;
        channel.event()?;

        check(ffi!(ibv_close_device(device)))?;
        let remote = region.remote(0);
        region.poison();
        a.qp.post(Work::read(&[a.memory.sge(0..8)], remote))?;
        assert_eq!(a.sent.any()?.status, IBV_WC_WR_FLUSH_ERR);
        a.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
    })
}
