//! Send, Write, Read and atomics, with their options.

use crate::prelude::*;

#[test]
fn every_byte_of_sends_writes_and_reads_crosses_between_hosts() -> Result<()> {
    let roles = Roles::new(&[
        ("server", &|| transfer::serve(server_address()).map(|rounds| assert_eq!(rounds, 200))),
        ("client", &|| transfer::drive(server_address(), |round| round < 200)),
    ]);
    let net = Pair::new()?;
    let mut server = roles.serve(&uwarp(), &net.server, "server")?;
    roles.spawn(&uwarp(), &net.client, "client")?.succeed_with(&mut server).map(drop)
}

#[test]
fn inline_data_of_512_bytes_is_copied_during_the_post() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        for pieces in [1, 2, 16] {
            let mut bytes = pattern(pieces as u64, 512);
            let sges: Vec<_> = bytes.chunks(512 / pieces).map(unregistered).collect();
            a.qp.post(Work::write(&sges, b.memory.remote(512)).flags(INLINE))?;
            a.qp.post(Work::send(&sges).flags(INLINE | SIGNALED))?;
            bytes.fill(0);
            b.qp.receive(0, &[b.memory.sge(0..512)])?;
            assert_eq!(b.received.success()?.byte_len, 512);
            assert_eq!(b.memory.read(0..1024), pattern(pieces as u64, 512).repeat(2));
            a.sent.success()?;
        }
        Ok(())
    })
}

#[test]
fn sixteen_entries_gather_and_scatter_in_order() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        // Pieces of unequal sizes, laid out backwards, and cut differently at each end.
        let rising: Vec<_> = (0..16).map(|i| (15 - i) * 8192..(15 - i) * 8192 + i * 500).collect();
        let falling: Vec<_> = rising.iter().rev().cloned().collect();
        type Ranges = [std::ops::Range<usize>];
        let sges = |end: &End, ranges: &Ranges| {
            ranges.iter().map(|r| end.memory.sge(r.clone())).collect::<Vec<_>>()
        };
        let bytes = |end: &End, ranges: &Ranges| {
            ranges.iter().flat_map(|r| end.memory.read(r.clone())).collect::<Vec<_>>()
        };
        a.memory.write(0, &pattern(1, 16 * 8192));
        let message = bytes(&a, &rising);

        b.qp.receive(0, &sges(&b, &falling))?;
        a.perform(Work::send(&sges(&a, &rising)))?;
        assert_eq!(b.received.success()?.byte_len as usize, message.len());
        assert!(bytes(&b, &falling) == message);

        a.perform(Work::write(&sges(&a, &rising), b.memory.remote(500_000)))?;
        a.memory.write(0, &[0; 16 * 8192]);
        a.perform(Work::read(&sges(&a, &falling), b.memory.remote(500_000)))?;
        assert!(bytes(&a, &falling) == message);
        Ok(())
    })
}

#[test]
fn requests_of_no_bytes_complete() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        b.qp.receive(0, &[])?;
        assert_eq!(a.perform(Work::write(&[], b.memory.remote(0)))?.opcode, IBV_WC_RDMA_WRITE);
        assert_eq!(a.perform(Work::read(&[], b.memory.remote(0)))?.opcode, IBV_WC_RDMA_READ);
        assert_eq!(a.perform(Work::send(&[]))?.opcode, IBV_WC_SEND);
        let arrival = b.received.success()?;
        assert_eq!(
            (arrival.opcode, arrival.byte_len, arrival.qp_num),
            (IBV_WC_RECV, 0, b.qp.number())
        );
        Ok(())
    })
}

#[test]
fn a_write_with_immediate_data_consumes_a_receive() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        a.memory.write(0, &pattern(1, 5000));
        b.qp.receive(7, &[])?;
        let write = Work::new(IBV_WR_RDMA_WRITE_WITH_IMM, &[a.memory.sge(0..5000)]);
        a.perform(write.at(b.memory.remote(0)).carrying(0x0102_0304))?;
        let arrival = b.received.success()?;
        assert_eq!(
            (arrival.wr_id, arrival.opcode, arrival.byte_len),
            (7, IBV_WC_RECV_RDMA_WITH_IMM, 5000)
        );
        assert_eq!(
            (arrival.wc_flags, carried(&arrival)),
            (ibv_wc_flags::IBV_WC_WITH_IMM.0, 0x0102_0304)
        );
        assert_eq!(b.memory.read(0..5000), pattern(1, 5000));
        Ok(())
    })
}

#[test]
fn atomics_change_the_word_and_return_its_old_value() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let (result, word) = (a.memory.sge(0..8), b.memory.remote(64));
        b.memory.write(64, &40u64.to_ne_bytes());
        for (work, opcode, old, new) in [
            (Work::fetch_add(result, word, 2), IBV_WC_FETCH_ADD, 40u64, 42u64),
            (Work::compare_swap(result, word, 41, 1), IBV_WC_COMP_SWAP, 42, 42),
            (Work::compare_swap(result, word, 42, 1 << 40), IBV_WC_COMP_SWAP, 42, 1 << 40),
        ] {
            assert_eq!(a.perform(work)?.opcode, opcode);
            assert_eq!(a.memory.read(0..8), old.to_ne_bytes());
            assert_eq!(b.memory.read(64..72), new.to_ne_bytes());
        }
        Ok(())
    })
}

#[test]
fn more_reads_than_the_negotiated_depth_complete_in_posting_order() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let work = |id: u64| match id % 4 {
            0 => Work::write(&[a.memory.sge(0..100)], b.memory.remote(0)).id(id),
            _ => Work::read(&[a.memory.sge(100..9000)], b.memory.remote(100)).id(id),
        };
        assert_eq!(a.qp.post_list((0..64).map(work).collect()), Ok(()));
        (0..64).try_for_each(|id| a.sent.success().map(|entry| assert_eq!(entry.wr_id, id)))
    })
}

#[test]
fn a_fenced_write_carries_what_the_read_before_it_fetched() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        b.memory.write(0, &pattern(1, 100_000));
        let buffer = [a.memory.sge(0..100_000)];
        let fenced =
            Work::write(&buffer, b.memory.remote(100_000)).flags(ibv_send_flags::IBV_SEND_FENCE);
        assert_eq!(
            a.qp.post_list(vec![Work::read(&buffer, b.memory.remote(0)).unsignalled(), fenced]),
            Ok(())
        );
        a.perform(Work::read(&[], b.memory.remote(0)))?;
        assert!(b.memory.read(100_000..200_000) == pattern(1, 100_000));
        Ok(())
    })
}

#[test]
fn a_list_is_posted_up_to_the_request_that_bad_wr_names() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let (sge, to) = (a.memory.sge(0..8), b.memory.remote(0));
        let too_long = [unregistered(&[0; 300]); 2];
        for (bad, errno) in [
            (Work::write(&[sge; 17], to), EINVAL),
            (Work::write(&too_long, to).flags(INLINE), EINVAL),
            (Work::write(&[unregistered(&[0; 513])], to).flags(INLINE), EINVAL),
            (Work::new(IBV_WR_TSO, &[sge]), EOPNOTSUPP),
            (Work::new(99, &[sge]), EINVAL),
        ] {
            let gathered = Work::write(&[sge; 2], to).flags(INLINE | SIGNALED);
            let list = vec![
                Work::write(&[sge], to).id(1),
                gathered.id(2),
                bad.id(3),
                Work::write(&[sge], to).id(4),
            ];
            assert_eq!(a.qp.post_list(list), Err((errno, 3)));
            a.qp.post(Work::write(&[sge], to).id(5))?;
            assert_eq!(
                [a.sent.success()?.wr_id, a.sent.success()?.wr_id, a.sent.success()?.wr_id],
                [1, 2, 5]
            );
        }
        Ok(())
    })
}

#[test]
fn a_list_of_receives_is_posted_up_to_the_one_that_bad_wr_names() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let mut sges = [b.memory.sge(0..8); 17];
        let (sg_list, mut bad) = (sges.as_mut_ptr(), std::ptr::null_mut());
        let mut third = ibv_recv_wr { wr_id: 3, next: bad, sg_list, num_sge: 1 };
        let mut second = ibv_recv_wr { wr_id: 2, next: &raw mut third, sg_list, num_sge: 17 };
        let mut first = ibv_recv_wr { wr_id: 1, next: &raw mut second, sg_list, num_sge: 1 };
        assert_eq!(ffi!(ibv_post_recv(b.qp.0.raw(), &raw mut first, &raw mut bad)), EINVAL);
        assert_eq!(bad, &raw mut second);
        a.id().disconnect()?;
        assert_eq!(outcome(b.received.any()?), (1, IBV_WC_WR_FLUSH_ERR));
        assert!(b.received.stays_empty()?);
        Ok(())
    })
}

#[test]
fn unsignalled_requests_give_no_completion_and_free_their_slots() -> Result<()> {
    alone(|| {
        let (a, b) =
            connected_with(Setup::default(), Setup { signal_all: true, ..Setup::default() })?;
        let write =
            |from: &End, to: &End| Work::write(&[from.memory.sge(0..64)], to.memory.remote(64));
        for round in 0..10 {
            (0..63).try_for_each(|_| a.qp.post(write(&a, &b).unsignalled().id(99)))?;
            assert_eq!(a.perform(write(&a, &b).id(round))?.wr_id, round);
        }
        assert_eq!(b.perform(write(&b, &a).unsignalled().id(5))?.wr_id, 5);
        Ok(())
    })
}

#[test]
fn a_send_waits_for_its_receive_and_holds_up_no_other_connection() -> Result<()> {
    alone(|| {
        let ((a, b), (c, d)) = (connected()?, connected()?);
        let len = 1 << 20;
        a.memory.write(0, &pattern(1, len));
        (0..32).try_for_each(|id| a.qp.post(Work::send(&[a.memory.sge(0..len)]).id(id)))?;
        assert!(b.received.stays_empty()?);
        (0..100).try_for_each(|_| c.greet(&d))?;
        for id in 0..32 {
            b.memory.write(0, &vec![0; len]);
            b.qp.receive(id, &[b.memory.sge(0..len)])?;
            assert_eq!(b.received.success()?.wr_id, id);
            assert!(b.memory.read(0..len) == pattern(1, len));
        }
        (0..32).try_for_each(|_| a.sent.success().map(drop))
    })
}

#[test]
fn two_ends_that_are_both_stalled_can_disconnect() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        for end in [&a, &b] {
            (0..64)
                .try_for_each(|id| end.qp.post(Work::send(&[end.memory.sge(0..1 << 20)]).id(id)))?;
        }
        std::thread::sleep(A_WHILE);
        a.id().disconnect()?;
        for end in [a, b] {
            end.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
            let entries =
                (0..64).map(|_| end.sent.any().map(outcome)).collect::<Result<Vec<_>>>()?;
            assert!(entries.iter().map(|entry| entry.0).eq(0..64));
            assert_eq!(entries[63].1, IBV_WC_WR_FLUSH_ERR);
            end.destroy()?;
        }
        Ok(())
    })
}
