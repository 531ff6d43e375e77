//! RDMAP's messages in both directions, byte for byte.

use crate::prelude::*;

const SOLICITED: ibv_send_flags =
    ibv_send_flags(ibv_send_flags::IBV_SEND_SIGNALED.0 | ibv_send_flags::IBV_SEND_SOLICITED.0);

/// A completion's immediate data or invalidated key, if it has the flag for that.
fn carried(entry: &ibv_wc, flag: ibv_wc_flags) -> Option<u32> {
    (entry.wc_flags == flag.0).then(|| ffi!(entry.imm_data_invalidated_rkey_union.imm_data))
}

/// Whether the next arrival wakes a program that waits for solicited ones only.
fn arrival(end: &End, peer: &mut Peer, segment: &[u8]) -> Result<(ibv_wc, bool)> {
    end.qp.receive(0, &[end.memory.sge(0..100)])?;
    end.received.arm(true)?;
    peer.send(segment)?;
    let entry = end.received.success()?;
    let woken = is_readable(end.completions.fd(), A_WHILE);
    woken.then(|| end.completions.event()).transpose()?;
    Ok((entry, woken))
}

#[test]
fn the_four_kinds_of_send_leave_with_their_opcodes() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        end.memory.write(0, b"abc");
        let plain = || Work::send(&[end.memory.sge(0..3)]);
        let invalidating = || Work::new(IBV_WR_SEND_WITH_INV, &[end.memory.sge(0..3)]).carrying(77);
        for (msn, (work, opcode, invalidate)) in (1..).zip([
            (plain(), SEND, 0),
            (plain().flags(SOLICITED), SEND_SOLICITED, 0),
            (invalidating(), SEND_INVALIDATE, 77),
            (invalidating().flags(SOLICITED), SEND_SOLICITED_INVALIDATE, 77),
        ]) {
            end.perform(work)?;
            peer.expect(&Untagged { invalidate, ..Untagged::new(opcode, msn) }.with(b"abc"))?;
        }
        Ok(())
    })
}

#[test]
fn an_arriving_send_solicits_and_invalidates_as_its_opcode_says() -> Result<()> {
    scripted(|| {
        for (opcode, solicits, invalidates) in [
            (SEND, false, false),
            (SEND_SOLICITED, true, false),
            (SEND_INVALIDATE, false, true),
            (SEND_SOLICITED_INVALIDATE, true, true),
        ] {
            let (end, mut peer) = running()?;
            let window = bound_window(&end)?;
            let header = Untagged { invalidate: window.key, ..Untagged::new(opcode, 1) };
            let (entry, woken) = arrival(&end, &mut peer, &header.with(b"abc"))?;
            assert_eq!((entry.byte_len, woken), (3, solicits));
            let key = carried(&entry, ibv_wc_flags::IBV_WC_WITH_INV);
            assert_eq!(key, invalidates.then_some(window.key));

            let request = read(1, THEIRS, 3, window);
            peer.send(&request)?;
            peer.expect(&match invalidates {
                true => terminate((0, 1, 0), Echo::Read(&request)),
                false => tagged(READ_RESPONSE, THEIRS, b"abc"),
            })?;
        }
        Ok(())
    })
}

/// Opens the first bytes of the end's memory for reading.
fn bound_window(end: &End) -> Result<Remote> {
    let mw = ffi!(ibv_alloc_mw(end.pd.0.raw(), ibv_mw_type::IBV_MW_TYPE_2)).expect("a window");
    let window = Remote { key: ffi!((*mw).rkey) ^ 1, ..end.memory.remote(0) };
    let mut work = Work::new(IBV_WR_BIND_MW, &[]);
    let bind = ffi!(&mut work.wr.bind_mw_tso_union.bind_mw);
    (bind.mw, bind.rkey, bind.bind_info.mr) = (mw, window.key, end.memory.raw());
    (bind.bind_info.addr, bind.bind_info.length) = (window.address, 100);
    bind.bind_info.mw_access_flags = ibv_access_flags::IBV_ACCESS_REMOTE_READ.0;
    end.perform(work).map(|_| window)
}

#[test]
fn immediate_data_follows_its_write_in_both_directions() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        let (on_the_wire, value) = ([1, 2, 3, 4, 0, 0, 0, 0], 0x0102_0304_u32.to_be());
        for (msn, opcode) in [(1, IMMEDIATE), (2, IMMEDIATE_SOLICITED)] {
            let (bytes, solicits) = (pattern(msn.into(), 77), opcode == IMMEDIATE_SOLICITED);
            let immediate = Untagged::new(opcode, msn).with(&on_the_wire);
            peer.send(&tagged(WRITE, end.memory.remote(1000), &bytes))?;
            let (entry, woken) = arrival(&end, &mut peer, &immediate)?;
            assert_eq!((entry.opcode, entry.byte_len), (IBV_WC_RECV_RDMA_WITH_IMM, 77));
            assert_eq!(carried(&entry, ibv_wc_flags::IBV_WC_WITH_IMM), Some(value));
            assert_eq!(woken, solicits);

            let work = Work::new(IBV_WR_RDMA_WRITE_WITH_IMM, &[end.memory.sge(1000..1077)]);
            let work = work.at(THEIRS).carrying(value);
            end.perform(if solicits { work.flags(SOLICITED) } else { work })?;
            peer.expect(&tagged(WRITE, THEIRS, &bytes))?;
            peer.expect(&immediate)?;
        }
        Ok(())
    })
}

#[test]
fn the_peers_atomics_obey_their_masks() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        let mut word: u64 = 0x0000_0001_ffff_ffff;
        end.memory.write(8, &word.to_ne_bytes());
        for (msn, (operation, result)) in (1..).zip([
            // Two 32-bit fields, and no carry between them.
            (fetch_add(0x0000_0002_0000_0001, 0x8000_0000_8000_0000), 0x0000_0003_0000_0000),
            (fetch_add(u64::MAX, 0), 0x0000_0002_ffff_ffff),
            (compare_swap([0xffff_ffff, u64::MAX], [7, u64::MAX]), 0x0000_0002_ffff_ffff),
            (compare_swap([0x12ff, 0xff], [0xabcd << 48 | 1, 0xff << 56]), 0xab00_0002_ffff_ffff),
            (compare_swap([0xab00_0002_ffff_ffff, u64::MAX], [7, u64::MAX]), 7),
        ]) {
            peer.send(&atomic(msn, 900 + msn, end.memory.remote(8), operation))?;
            peer.expect(&atomic_response(msn, 900 + msn, word))?;
            word = result;
            assert_eq!(end.memory.read(8..16), word.to_ne_bytes());
        }
        Ok(())
    })
}

#[test]
fn the_programs_atomics_leave_with_neutral_masks() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        let (result, all) = (end.memory.sge(0..8), u64::MAX);
        for (msn, (work, operation, kind)) in (1..).zip([
            (Work::fetch_add(result, THEIRS, 5), fetch_add(5, 0), IBV_WC_FETCH_ADD),
            (
                Work::compare_swap(result, THEIRS, 6, 7),
                compare_swap([6, all], [7, all]),
                IBV_WC_COMP_SWAP,
            ),
        ]) {
            end.qp.post(work)?;
            let request = peer.receive()?;
            let id = number(&request[UNTAGGED_HEADER + 4..][..4]) as u32;
            assert_eq!(request, atomic(msn, id, THEIRS, operation));
            let original = 0x0102_0304_0506_0700 + u64::from(msn);
            peer.send(&atomic_response(msn, id, original))?;
            assert_eq!(end.sent.success()?.opcode, kind);
            assert_eq!(end.memory.read(0..8), original.to_ne_bytes());
        }
        Ok(())
    })
}

/// Takes Read number `msn`, which is for eight bytes, and returns its response.
fn take_read(peer: &mut Peer, msn: u32) -> Result<Vec<u8>> {
    let request = peer.receive()?;
    let [sink, _] = ends_of(&request);
    assert_eq!(request, read(msn, sink, 8, THEIRS));
    Ok(tagged(READ_RESPONSE, sink, &pattern(msn.into(), 8)))
}

#[test]
fn reads_beyond_the_ord_wait_their_turn() -> Result<()> {
    scripted(|| {
        let terms = Terms { ird: 2, ..Terms::of(PEER_TO_PEER | RTR_WRITE) };
        let (end, mut peer) = running_with(&Hello::enhanced(terms))?;
        let slot = |msn: u32| 8 * msn as usize..8 * msn as usize + 8;
        for msn in 1..=5 {
            end.qp.post(Work::read(&[end.memory.sge(slot(msn))], THEIRS).id(msn.into()))?;
        }
        let mut responses = vec![take_read(&mut peer, 1)?];
        for msn in 1..=5 {
            if msn < 5 {
                responses.push(take_read(&mut peer, msn + 1)?);
            }
            assert!(peer.hears_nothing()?);
            peer.send(&responses.remove(0))?;
            assert_eq!(end.sent.success()?.wr_id, u64::from(msn));
            assert_eq!(end.memory.read(slot(msn)), pattern(msn.into(), 8));
        }
        Ok(())
    })
}

#[test]
fn a_write_passes_a_read_but_completes_after_it_and_a_fence_waits() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        let fence = ibv_send_flags::IBV_SEND_SIGNALED | ibv_send_flags::IBV_SEND_FENCE;
        end.qp.post(Work::read(&[end.memory.sge(0..8)], THEIRS).id(1))?;
        end.qp.post(Work::write(&[end.memory.sge(8..9)], THEIRS).id(2))?;
        end.qp.post(Work::send(&[end.memory.sge(0..8)]).id(3).flags(fence))?;
        let response = take_read(&mut peer, 1)?;
        peer.expect(&tagged(WRITE, THEIRS, &[0]))?;
        assert!(peer.hears_nothing()? && end.sent.poll()?.is_none());
        peer.send(&response)?;
        peer.expect(&send(1, &pattern(1, 8)))?;
        for id in 1..=3 {
            assert_eq!(end.sent.success()?.wr_id, id);
        }
        Ok(())
    })
}

#[test]
fn operations_may_be_empty_and_then_need_no_key() -> Result<()> {
    scripted(|| {
        let (end, mut peer) = running()?;
        peer.send(&tagged(WRITE, THEIRS, &[]))?;
        peer.send(&read(1, THEIRS, 0, NOWHERE))?;
        peer.expect(&tagged(READ_RESPONSE, THEIRS, &[]))?;
        send_inward(&end, &mut peer, 1, 0)?;

        end.perform(Work::write(&[], THEIRS))?;
        assert_eq!(peer.receive_any()?, tagged(WRITE, THEIRS, &[]));
        send_outward(&end, &mut peer, 1, 0)?;
        end.qp.post(Work::read(&[], THEIRS))?;
        let request = peer.receive()?;
        assert_eq!(request, read(1, ends_of(&request)[0], 0, THEIRS));
        peer.send(&tagged(READ_RESPONSE, NOWHERE, &[]))?;
        end.sent.success().map(drop)
    })
}
