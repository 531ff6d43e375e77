//! What each request does, and when and in what order it completes.

use Status::{Flushed, LocalLength, LocalProtection, Success};
use uwarp_iwarp::*;

use crate::rig::*;
use crate::wire::{self, READ, READ_RESPONSE, SEND, TERMINATE, WRITE, hex};

const GET: Operation = Operation::Read(Remote { stag: OPEN, address: 0 });
const PUT: Operation = Operation::Write(Remote { stag: OPEN, address: 0 });

#[test]
fn a_send_completes_when_its_last_byte_is_acknowledged() {
    let mut end = End::new(TERMS);
    end.post_with(PLAIN_SEND, Payload::inline(b"hello"), false);
    assert!(!end.stream.awaits_ack());
    assert_eq!(wire::segments(&end.output()), [wire::untagged(SEND, 0, 1, b"hello")]);
    end.stream.acknowledged(Offset(end.outbox.end().0 - 1), &mut end.host);
    assert!(end.stream.awaits_ack() && end.host.sent.is_empty());
    end.ack();
    let done =
        SendCompletion { id: 0, kind: Kind::Send, signalled: true, length: 5, status: Success };
    assert_eq!((end.host.sent, end.stream.awaits_ack()), (vec![done], false));
}

#[test]
fn an_unsignalled_request_asks_for_no_prompt_ack() {
    let mut end = End::new(TERMS);
    let payload = Payload::default();
    end.stream.post(WorkRequest { id: 0, operation: PUT, payload, signalled: false, fence: false });
    assert!(!end.output().is_empty() && !end.stream.awaits_ack());
}

#[test]
fn a_send_can_solicit_and_invalidate() {
    let (mut a, mut b) = End::pair(TERMS);
    a.segment = 100;
    let operation = Operation::Send { solicited: true, invalidate: Some(PRIVATE) };
    a.post_with(operation, Payload::inline(&PATTERN[..512]), false);
    b.post_receive(&[sge(OPEN, 0, 600)]);
    settle(&mut a, &mut b);
    let arrival = Arrival::SendInvalidate(PRIVATE);
    let done = ReceiveCompletion { id: 0, arrival, length: 512, solicited: true, status: Success };
    assert_eq!(b.host.received, [done]);
    assert!(b.host.bytes(OPEN)[..512] == PATTERN[..512] && !b.host.regions.contains_key(&PRIVATE));
}

#[test]
fn immediate_data_reports_the_write_before_it() {
    let (mut a, mut b) = End::pair(TERMS);
    let (remote, immediate) = (at(OPEN, 0), 0x0102_0304);
    a.post(Operation::WriteImmediate { remote, immediate, solicited: true }, &[sge(OPEN, 0, 2000)]);
    let stream = a.output();
    assert_eq!(wire::segments(&stream)[2], wire::untagged(9, 0, 1, &hex("01020304 00000000")));
    b.post_receive(&[]);
    b.post_receive(&[]);
    b.input(&stream);
    b.input_segment(&wire::untagged(wire::IMMEDIATE, 0, 2, &hex("00000009 00000000")));
    let seen: Vec<_> = b.host.received.iter().map(|r| (r.arrival, r.length, r.solicited)).collect();
    assert_eq!(
        seen,
        [(Arrival::WriteImmediate(immediate), 2000, true), (Arrival::Immediate(9), 0, false)]
    );
}

#[test]
fn atomics_honour_their_masks() {
    let swap = |compare, compare_mask, swap_mask| Atomic::CompareSwap {
        compare,
        compare_mask,
        swap: 0xaaaa,
        swap_mask,
    };
    for (before, atomic, after) in [
        (u64::MAX, Atomic::FetchAdd { add: 2, mask: 0 }, 1_u64),
        (0x01_7f_ff, Atomic::FetchAdd { add: 0xff_01_01, mask: 0x80_80_80 }, 0x00_80_00),
        (5, swap(5, !0, !0), 0xaaaa),
        (5, swap(6, !0, !0), 5),
        (0x1234, swap(0xff34, 0xff, 0xff00), 0xaa34),
    ] {
        let (mut a, mut b) = End::pair(TERMS);
        b.host.bytes(OPEN)[8..16].copy_from_slice(&before.to_ne_bytes());
        a.post(Operation::Atomic(at(OPEN, 8), atomic), &[sge(PRIVATE, 0, 8)]);
        settle(&mut a, &mut b);
        assert_eq!(a.statuses(), [Success]);
        assert_eq!(a.host.bytes(PRIVATE)[..8], before.to_ne_bytes());
        assert_eq!(b.host.bytes(OPEN)[8..16], after.to_ne_bytes());
    }
}

#[test]
fn atomic_requests_have_the_layout_of_rfc_7306() {
    let mut end = End::new(TERMS);
    let swap = Atomic::CompareSwap { swap: 1, swap_mask: 2, compare: 3, compare_mask: 4 };
    for atomic in [Atomic::FetchAdd { add: 7, mask: 0 }, swap] {
        end.post(Operation::Atomic(at(OPEN, 8), atomic), &[sge(PRIVATE, 0, 8)]);
    }
    let words = [2 << 32 | 2, 8, 1, 2, 3, 4].map(|word: u64| format!("{word:016x}"));
    let swap = hex(&format!("{} 00000100 {}", words[0], words[1..].concat()));
    let expected = [wire::fetch_add(1, OPEN.0, 8, 7), wire::untagged(wire::ATOMIC, 1, 2, &swap)];
    assert_eq!(wire::segments(&end.output()), expected);
}

#[test]
fn a_read_does_not_see_a_later_atomic() {
    let mut end = End::new(TERMS);
    end.input_segment(&wire::read(1, OPEN.0, 0, 8));
    end.input_segment(&wire::fetch_add(2, OPEN.0, 0, 5));
    end.input_segment(&wire::fetch_add(3, OPEN.0, 0, 1));
    let result = |msn, text| wire::untagged(wire::ATOMIC_RESPONSE, 3, msn, &hex(text));
    let expected = [
        wire::tagged(READ_RESPONSE, 0x77, 0, &[0; 8]),
        result(1, "00000002 0000000000000000"),
        result(2, "00000003 0000000000000005"),
    ];
    assert_eq!(wire::segments(&end.output()), expected);
}

#[test]
fn reads_beyond_the_ord_wait_their_turn() {
    let (mut a, mut b) = End::pair(TERMS);
    (0..9).for_each(|_| a.post(GET, &[sge(PRIVATE, 0, 10)]));
    let stream = a.output();
    assert_eq!((wire::opcodes(&stream), a.stream.has_work()), (vec![READ; 4], false));
    b.input(&stream);
    settle(&mut a, &mut b);
    assert_eq!(a.statuses(), [Success; 9]);
}

#[test]
fn a_write_completes_after_the_read_before_it_and_a_fenced_one_starts_after() {
    let (mut a, mut b) = End::pair(TERMS);
    a.post(GET, &[sge(PRIVATE, 0, 10)]);
    a.post(PUT, &[]);
    a.post_with(PUT, Payload::default(), true);
    let stream = a.output();
    a.ack();
    assert_eq!((wire::opcodes(&stream), a.statuses()), (vec![READ, WRITE], vec![]));
    b.input(&stream);
    settle(&mut a, &mut b);
    assert_eq!(a.statuses(), [Success; 3]);
}

#[test]
fn requests_and_responses_alternate_by_whole_messages() {
    let mut end = End::new(TERMS);
    end.post(PUT, &[sge(PRIVATE, 0, 2000)]);
    end.post(PUT, &[sge(PRIVATE, 0, 2000)]);
    let mut stream = end.take(1);
    end.input_segment(&wire::read(1, OPEN.0, 0, 2000));
    end.input_segment(&wire::read(2, OPEN.0, 0, 2000));
    stream.extend(end.output());
    assert_eq!(wire::opcodes(&stream), [WRITE, WRITE, READ_RESPONSE, READ_RESPONSE].repeat(2));
}

#[test]
fn a_send_stalls_until_a_receive_is_posted() {
    let stream = wire::fpdu(&wire::untagged(SEND, 0, 1, b"abc"));
    for cut in 0..stream.len() {
        let mut end = End::new(TERMS);
        end.input(&stream[..cut]);
        let consumed = cut + end.stream.receive(&stream[cut..], &mut end.host);
        assert!(end.stream.is_stalled());
        end.post_receive(&[sge(OPEN, 0, 3)]);
        end.input(&stream[consumed..]);
        assert_eq!((end.stream.is_stalled(), end.host.received.len()), (false, 1));
        assert_eq!(&end.host.bytes(OPEN)[..3], b"abc");
    }
}

#[test]
fn a_local_request_runs_in_its_turn() {
    let mut end = End::new(TERMS);
    end.post(PUT, &[sge(PRIVATE, 0, 3000)]);
    end.post(Operation::Local(PRIVATE.0.into()), &[]);
    end.take(1);
    assert!(end.host.regions.contains_key(&PRIVATE));
    end.output();
    assert!(!end.host.regions.contains_key(&PRIVATE) && end.host.sent.is_empty());
    end.ack();
    end.post(Operation::Local(OPEN.0.into()), &[]);
    end.take(0);
    assert_eq!(end.statuses(), [Success; 3]);
}

#[test]
fn a_bad_request_fails_after_those_before_it_have_succeeded() {
    let add = Operation::Atomic(at(OPEN, 0), Atomic::FetchAdd { add: 1, mask: 0 });
    for (operation, sges, status) in [
        (PLAIN_SEND, vec![sge(UNKNOWN, 0, 1)], LocalProtection),
        (PUT, vec![sge(OPEN, 0, 9000), sge(OPEN, u64::MAX, 2)], LocalProtection),
        (PUT, vec![sge(OPEN, 0, MAX_MESSAGE); 2], LocalLength),
        (add, vec![sge(OPEN, 0, 4)], LocalLength),
        (Operation::Local(0), vec![], Status::WindowBind),
    ] {
        let mut end = End::new(TERMS);
        end.post(PLAIN_SEND, &[]);
        end.post(operation, &sges);
        end.post(PLAIN_SEND, &[]);
        assert_eq!((wire::opcodes(&end.output()), end.cause()), (vec![SEND], None));
        end.ack();
        assert_eq!(wire::segments(&end.output()), [wire::untagged(TERMINATE, 2, 1, &[0; 4])]);
        assert_eq!(end.flush(), [Success, status, Flushed]);
    }
}

#[test]
fn a_read_into_a_bad_buffer_fails_locally() {
    let (mut a, mut b) = End::pair(TERMS);
    a.post(GET, &[sge(UNKNOWN, 0, 8)]);
    settle(&mut a, &mut b);
    assert_eq!((a.flush(), b.cause()), (vec![LocalProtection], Some((0, 0, 0))));
}

#[test]
fn a_region_that_vanishes_halfway_through_a_write_fails_it() {
    let mut end = End::new(TERMS);
    end.post(PUT, &[sge(PRIVATE, 0, 3000)]);
    end.take(1);
    end.host.regions.clear();
    assert_eq!(wire::opcodes(&end.output()), [TERMINATE]);
    assert_eq!(end.flush(), [LocalProtection]);
}

#[test]
fn after_a_flush_nothing_is_placed_or_sent() {
    let mut end = End::new(TERMS);
    end.post_receive(&[sge(PRIVATE, 0, 9)]);
    end.input_segment(&wire::patched(wire::untagged(SEND, 0, 1, b"half"), 0, 0x01));
    end.input_segment(&wire::read(1, OPEN.0, 0, 8));
    end.post(PUT, &[]);
    assert_eq!((end.flush(), end.host.received[0].status), (vec![Flushed], Flushed));

    end.input_segment(&wire::tagged(WRITE, OPEN.0, 0, b"x"));
    end.post(PUT, &[]);
    assert!(!end.stream.has_work() && end.output().is_empty() && end.host.bytes(OPEN)[0] == 0);
    assert_eq!((end.flush(), end.host.received.len()), (vec![Flushed; 2], 1));
}
