//! What any RoCE device does with datagram queue pairs, and what uwarp does between hosts.

use std::net::{IpAddr, Ipv6Addr};

use rdma_sys::ibv_qp_attr_mask as Mask;

use crate::bad_use::is_explained;
use crate::hosts::{announce, board, learn};
use crate::prelude::*;

contracts! {
    a_datagram_arrives_behind_its_ip_header,
    a_completion_gives_the_address_for_an_answer,
    immediate_data_and_scattered_buffers_work_in_both_interfaces,
    what_cannot_be_received_is_dropped_and_takes_no_receive,
    only_a_solicited_datagram_raises_a_solicited_event,
    an_address_handle_keeps_its_domain,
}

const QKEY: u32 = 0x1111_1111;
const GRH: usize = 40;
const SENDS: u64 = 0b1100;

fn ready() -> Result<End> {
    ready_with(Setup::default())
}

fn ready_with(setup: Setup<'_>) -> Result<End> {
    let addressed = Some(ibv_qp_type::IBV_QPT_UD);
    let end = End::new(Setup { addressed, send_ops: Some(SENDS), ..setup })?;
    let init = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY;
    for (qp_state, mask) in
        [(IBV_QPS_INIT, init), (IBV_QPS_RTR, Mask(0)), (IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN)]
    {
        let attr = ibv_qp_attr { qp_state, port_num: 1, qkey: QKEY, ..zeroed() };
        end.qp.modify(attr, mask | Mask::IBV_QP_STATE)?;
    }
    Ok(end)
}

fn handle(pd: &Pd, address: IpAddr) -> Result<*mut ibv_ah> {
    Ok(Handle::new(ffi!(ibv_create_ah(pd.0.raw(), &mut address_of(address)?)))?.raw())
}

fn addressed(mut work: Work, ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32) -> Work {
    work.wr.wr.ud = ud_t { ah, remote_qpn, remote_qkey };
    work
}

/// A Send of the first `length` bytes of `from`'s memory.
fn send(from: &End, to: Name, length: usize) -> Result<Work> {
    let work = Work::send(&[from.memory.sge(0..length)]);
    Ok(addressed(work, handle(&from.pd, to.address)?, to.number, QKEY))
}

/// Answers the datagram at the start of `end`'s memory with its first `length` bytes.
fn answer(end: &End, mut entry: ibv_wc, length: usize) -> Result<()> {
    let grh = end.memory.sge(0..GRH).addr as *mut ibv_grh;
    let ah = Handle::new(ffi!(ibv_create_ah_from_wc(end.pd.0.raw(), &raw mut entry, grh, 1)))?;
    let work = Work::send(&[end.memory.sge(GRH..GRH + length)]);
    end.perform(addressed(work, ah.raw(), entry.src_qp, QKEY)).map(drop)
}

fn a_datagram_arrives_behind_its_ip_header() -> Result<()> {
    let (a, b) = (ready()?, ready()?);
    a.memory.write(0, &pattern(1, 1024));
    b.qp.receive(7, &[b.memory.sge(0..GRH + 1024)])?;
    assert_eq!(a.perform(send(&a, b.qp.name()?, 1024)?)?.opcode, IBV_WC_SEND);
    let entry = b.received.success()?;
    assert_eq!((entry.wr_id, entry.opcode, entry.byte_len), (7, IBV_WC_RECV, 1064));
    assert_eq!((entry.src_qp, entry.qp_num), (a.qp.number(), b.qp.number()));
    assert!(entry.wc_flags & ibv_wc_flags::IBV_WC_GRH.0 != 0 && immediate(&entry).is_none());
    assert!(b.memory.read(GRH..GRH + 1024) == pattern(1, 1024));
    let IpAddr::V4(own) = a.qp.name()?.address else { unreachable!("a name is IPv4") };
    assert_eq!(b.memory.read(20..21), [0x45]);
    assert_eq!(b.memory.read(32..GRH), own.octets().repeat(2));
    Ok(())
}

fn a_completion_gives_the_address_for_an_answer() -> Result<()> {
    let (a, b) = (ready()?, ready()?);
    a.memory.write(0, b"and back");
    a.qp.receive(0, &[a.memory.sge(100..200)]).and(b.qp.receive(0, &[b.memory.sge(0..100)]))?;
    a.perform(send(&a, b.qp.name()?, 8)?)?;
    answer(&b, b.received.success()?, 8)?;
    assert_eq!(a.received.success()?.src_qp, b.qp.number());
    assert_eq!(a.memory.read(140..148), b"and back");
    Ok(())
}

fn immediate_data_and_scattered_buffers_work_in_both_interfaces() -> Result<()> {
    let (a, b) = (ready()?, ready()?);
    let (ah, pieces) =
        (handle(&a.pd, b.qp.name()?.address)?, [a.memory.sge(0..4), a.memory.sge(5..9)]);
    let qp = Handle::new(ffi!(ibv_qp_to_qp_ex(a.qp.0.raw())))?.raw();
    a.memory.write(0, b"some more");
    for value in [1, 2] {
        b.memory.write(0, &[0; 300]);
        b.qp.receive(0, &[0..30, 100..112, 200..300].map(|range| b.memory.sge(range)))?;
        if value == 1 {
            let work = Work::new(IBV_WR_SEND_WITH_IMM, &pieces).carrying(value);
            a.perform(addressed(work, ah, b.qp.number(), QKEY))?;
        } else {
            ffi!(ibv_wr_start(qp));
            ffi!(ibv_wr_send_imm(qp, value));
            ffi!(ibv_wr_set_ud_addr(qp, ah, b.qp.number(), QKEY));
            ffi!(ibv_wr_set_sge_list(qp, 2, pieces.as_ptr()));
            check(ffi!(ibv_wr_complete(qp)))?;
        }
        assert_eq!(immediate(&b.received.success()?), Some(value));
        assert_eq!([b.memory.read(110..112), b.memory.read(200..206)].concat(), b"somemore");
    }
    Ok(())
}

fn what_cannot_be_received_is_dropped_and_takes_no_receive() -> Result<()> {
    let (a, b) = (ready()?, ready()?);
    let to = b.qp.name()?;
    a.perform(send(&a, to, 1)?)?;
    assert!(b.received.stays_empty()?);

    b.qp.receive(0, &[b.memory.sge(0..2000)])?;
    let wrong_key = addressed(send(&a, to, 2)?, handle(&a.pd, to.address)?, to.number, QKEY + 1);
    let nobody = send(&a, Name { number: to.number + 100, ..to }, 3)?;
    for work in [wrong_key, nobody, send(&a, to, 1025)?, send(&a, to, 4)?] {
        a.perform(work)?;
    }
    assert_eq!(b.received.success()?.byte_len as usize, GRH + 4);
    Ok(())
}

fn only_a_solicited_datagram_raises_a_solicited_event() -> Result<()> {
    let (a, b) = (ready()?, ready()?);
    b.received.arm(true)?;
    for flags in [ibv_send_flags(0), ibv_send_flags::IBV_SEND_SOLICITED] {
        assert!(!is_readable(b.completions.fd(), A_WHILE));
        b.qp.receive(0, &[b.memory.sge(0..100)])?;
        a.qp.post(send(&a, b.qp.name()?, 8)?.flags(flags))?;
    }
    assert_eq!(b.completions.event()?, b.received.0.raw());
    Ok(())
}

/// Soft-RoCE only flushes such a request, which the manual does not allow.
#[test]
fn a_bad_local_key_fails_the_queue_pair() -> Result<()> {
    alone(|| {
        let end = ready()?;
        let (to, bad) = (end.qp.name()?, ibv_sge { lkey: 0x1234_5600, ..end.memory.sge(0..8) });
        end.qp.receive(1, &[end.memory.sge(0..100)])?;
        end.qp.post(addressed(
            Work::send(&[bad]).id(2),
            handle(&end.pd, to.address)?,
            to.number,
            QKEY,
        ))?;
        assert_eq!(outcome(&end.sent)?, (2, IBV_WC_LOC_PROT_ERR));
        assert_eq!(outcome(&end.received)?, (1, IBV_WC_WR_FLUSH_ERR));
        end.qp.post(send(&end, to, 8)?.id(3))?;
        assert_eq!(outcome(&end.sent)?, (3, IBV_WC_WR_FLUSH_ERR));
        Ok(())
    })
}

fn an_address_handle_keeps_its_domain() -> Result<()> {
    let pd = Pd::new()?;
    let ah = handle(&pd, ready()?.qp.name()?.address)?;
    assert_eq!(errno(pd.destroy()), libc::EBUSY);
    Ok(check(ffi!(ibv_destroy_ah(ah))).and_then(|()| pd.destroy())?)
}

#[test]
fn a_host_answers_over_each_kind_of_gid_that_it_allows() -> Result<()> {
    let echo = || {
        let end = ready()?;
        end.qp.receive(0, &[end.memory.sge(0..100)])?;
        announce("echo", end.qp.number())?;
        for _ in 0..2 {
            let entry = end.received.success()?;
            end.qp.receive(0, &[end.memory.sge(0..100)])?;
            answer(&end, entry, 8)?;
        }
        Ok(())
    };
    let ask = || {
        let (end, number) = (ready()?, learn("echo")?);
        end.qp.receive(0, &[end.memory.sge(100..200)])?;
        end.perform(send(&end, Name { address: Pair::SERVER.v4.into(), number }, 8)?)?;
        assert!(end.received.stays_empty()?, "IPv4 is not allowed");
        for address in [Pair::SERVER.v6, "fe80::2".parse()?] {
            end.perform(send(&end, Name { address: address.into(), number }, 8)?)?;
            end.received.success()?;
            let source: [u8; 16] = end.memory.read(108..124).try_into().expect("it is 16 bytes");
            assert_eq!(Ipv6Addr::from(source), address);
            end.qp.receive(0, &[end.memory.sge(100..200)])?;
        }
        Ok(())
    };
    let roles = Roles::new(&[("echo", &echo), ("ask", &ask)]);
    let ((_dir, uwarp), net) = (board()?, Pair::new()?);
    net.server.ip("address add fe80::2/64 dev eth0 nodad")?;
    let mut echo = roles.spawn(&uwarp.clone().with("UWARP_ALLOW", "::/0"), &net.server, "echo")?;
    roles.spawn(&uwarp, &net.client, "ask")?.succeed_with(&mut echo).map(drop)
}

#[test]
fn a_burst_that_is_longer_than_the_ring_arrives_whole_and_in_order() -> Result<()> {
    const BURST: u32 = 3000;
    let deep = || ready_with(Setup { depth: BURST, cq_depth: BURST as i32, ..Setup::default() });
    let reader = || {
        let end = deep()?;
        (0..BURST).try_for_each(|_| end.qp.receive(0, &[end.memory.sge(0..2000)]))?;
        announce("reader", end.qp.number())?;
        for index in 0..BURST {
            assert_eq!(immediate(&end.received.success()?), Some(index));
        }
        Ok(())
    };
    let writer = || {
        let (end, number) = (deep()?, learn("reader")?);
        let ah = handle(&end.pd, Pair::SERVER.v4.into())?;
        for index in 0..BURST {
            let work = Work::new(IBV_WR_SEND_WITH_IMM, &[end.memory.sge(0..1024)]);
            end.qp.post(addressed(work.carrying(index), ah, number, QKEY))?;
        }
        (0..BURST).try_for_each(|_| end.sent.success().map(drop))
    };
    let roles = Roles::new(&[("reader", &reader), ("writer", &writer)]);
    let ((_dir, uwarp), net) = (board()?, Pair::new()?);
    let mut reader = roles.spawn(&uwarp, &net.server, "reader")?;
    roles.spawn(&uwarp, &net.client, "writer")?.succeed_with(&mut reader).map(drop)
}

#[test]
fn datagrams_that_nobody_reads_fill_the_queue_and_then_complete_in_order() -> Result<()> {
    alone(|| {
        for last in [IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR] {
            let end = ready_with(Setup { depth: 8, ..Setup::default() })?;
            let own = end.qp.name()?;
            let nobody = Name { number: own.number ^ 0x80_0000, ..own };
            let post = |id| end.qp.post(send(&end, nobody, 8).expect("it has a handle").id(id));
            (0..64 + 8).try_for_each(post)?;
            assert_eq!(errno(post(0)), libc::ENOMEM);
            if last == IBV_WC_WR_FLUSH_ERR {
                let attr = ibv_qp_attr { qp_state: IBV_QPS_ERR, ..zeroed() };
                end.qp.modify(attr, Mask::IBV_QP_STATE)?;
            }
            for id in 0..64 + 8 {
                assert_eq!(outcome(&end.sent)?, (id, if id < 64 { IBV_WC_SUCCESS } else { last }));
            }
        }
        Ok(())
    })
}

#[test]
fn a_slot_whose_udp_port_is_taken_is_passed_over() -> Result<()> {
    alone(|| {
        let reliable = End::unconnected()?.qp.number();
        let _holder = std::net::UdpSocket::bind(("::", 61440 + (reliable >> 12) as u16))?;
        assert_ne!(ready()?.qp.number() >> 12, reliable >> 12);
        a_datagram_arrives_behind_its_ip_header()
    })
}

#[test]
fn a_datagram_beyond_the_mtu_is_explained() -> Result<()> {
    is_explained(uwarp(), "keep to 1024", || {
        let end = ready()?;
        end.perform(send(&end, end.qp.name()?, 1025)?).map(drop)
    })
}
