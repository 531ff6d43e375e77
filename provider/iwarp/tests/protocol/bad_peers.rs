//! Each error's Terminate, what the other end makes of it, and input of any kind.

use Status::{BadResponse, Flushed, RemoteAccess, RemoteInvalidRequest, Success};
use proptest::collection::vec;
use proptest::prelude::*;
use uwarp_iwarp::*;

use crate::rig::*;
use crate::wire::*;

const END: u64 = REGION as u64;

/// The payload of the Terminate that is all that `end` has left to say.
fn last_words(end: &mut End) -> Vec<u8> {
    let [terminate] = &segments(&end.output())[..] else { panic!("not one segment") };
    assert!(!end.stream.has_work());
    terminate.strip_prefix(&untagged(TERMINATE, 2, 1, &[])[..]).unwrap().to_vec()
}

#[test]
fn each_error_gets_its_code_and_echoed_headers() {
    let write = |stag: Stag, offset| tagged(WRITE, stag.0, offset, b"data");
    let send = || untagged(SEND, 0, 1, b"data");
    // The first bytes of the Terminate, and how many bytes of the segment it echoes.
    for (segment, control, echoed) in [
        (read(1, UNKNOWN.0, 0, 4), "0100 e0", 46),
        (read(1, OPEN.0, END - 3, 4), "0101 e0", 46),
        (read(1, PRIVATE.0, 0, 4), "0102 e0", 46),
        (read(1, FOREIGN.0, 0, 4), "0103 e0", 46),
        (read(1, OPEN.0, u64::MAX - 1, 4), "0104 e0", 46),
        (fetch_add(1, PRIVATE.0, 0, 1), "0102 c0", 18),
        (write(PRIVATE, 0), "0102 c0", 14),
        (untagged(SEND_INVALIDATE, 0, 1, b""), "0109 c0", 18),
        (patched(send(), 1, 0x83), "0205 c0", 18),
        (untagged(12, 0, 1, b""), "0206 c0", 18),
        (untagged(SEND, 1, 1, b""), "0206 c0", 18),
        (tagged(SEND, OPEN.0, 0, b"data"), "0206 c0", 14),
        (tagged(READ_RESPONSE, OPEN.0, 0, b"data"), "0206 c0", 14),
        (untagged(ATOMIC_RESPONSE, 3, 1, &[0; 12]), "0206 c0", 18),
        (patched(fetch_add(1, OPEN.0, 0, 1), 21, 1), "0206 c0", 18),
        (fetch_add(1, OPEN.0, 4, 1), "0207 c0", 18),
        (untagged(READ, 1, 1, &[0; 27]), "02ff c0", 18),
        (write(UNKNOWN, 0), "1100 c0", 14),
        (write(OPEN, END - 3), "1101 c0", 14),
        (write(FOREIGN, 0), "1102 c0", 14),
        (write(OPEN, u64::MAX - 1), "1103 c0", 14),
        (patched(write(OPEN, 0), 0, 0xc2), "1104 c0", 14),
        (untagged(SEND, 4, 1, b""), "1201 c0", 18),
        (untagged(SEND, 0, 2, b""), "1203 c0", 18),
        (read(0, OPEN.0, 0, 4), "1203 c0", 18),
        (patched(send(), 17, 1), "1204 c0", 18),
        (untagged(SEND, 0, 1, &[1; 9]), "1205 c0", 18),
        (untagged(IMMEDIATE, 0, 1, &[1; 9]), "1205 c0", 18),
        (patched(send(), 0, 0x40), "1206 c0", 18),
    ] {
        let mut end = End::new(TERMS);
        end.post_receive(&[sge(OPEN, 0, 8)]);
        end.post(PLAIN_SEND, &[]);
        end.input_segment(&segment);
        end.input_segment(&write(OPEN, 0));
        let head = hex(&format!("{control} 00 {:04x}", segment.len()));
        assert_eq!(last_words(&mut end), [&head, &segment[..echoed]].concat(), "{control}");
        assert!(end.host.bytes(OPEN) == vec![0; REGION] && end.host.bytes(PRIVATE) == PATTERN);
        assert_eq!(end.flush(), [Flushed]);
        assert!(end.host.received.iter().all(|done| done.status != Success));
    }
}

#[test]
fn a_segment_shorter_than_a_header_has_nothing_to_echo() {
    for length in 0..14 {
        let mut end = End::new(TERMS);
        end.input_segment(&tagged(WRITE, OPEN.0, 0, b"")[..length]);
        assert_eq!(last_words(&mut end), hex("02ff0000"));
    }
}

#[test]
fn an_fpdu_with_any_bit_flipped_places_nothing() {
    let good = fpdu(&tagged(WRITE, OPEN.0, 0, b"hello"));
    for bit in 16..good.len() * 8 {
        let mut end = End::new(TERMS);
        end.input(&patched(good.clone(), bit / 8, good[bit / 8] ^ 1 << (bit % 8)));
        assert_eq!(last_words(&mut end), hex("20020000"));
        assert!(end.host.bytes(OPEN) == vec![0; REGION]);
    }
}

#[test]
fn more_reads_than_the_ird_terminate() {
    let mut end = End::new(TERMS);
    for msn in 1..=5 {
        assert_eq!(end.cause(), None);
        end.input_segment(&read(msn, OPEN.0, 0, 4));
    }
    assert_eq!(last_words(&mut end)[..2], [0x12, 0x02]);
}

#[test]
fn a_region_that_vanishes_halfway_through_a_read_echoes_what_is_left() {
    let mut end = End::new(TERMS);
    end.input_segment(&read(1, OPEN.0, 0, 2000));
    end.take(1);
    end.host.regions.clear();
    let left = hex("00000077 0000000000000594 0000023c 00000100 0000000000000594");
    assert_eq!(last_words(&mut end), [hex("0100e000 002e"), untagged(READ, 1, 1, &left)].concat());
}

#[test]
fn a_receive_that_cannot_take_the_send_gets_the_error() {
    for (buffer, status) in
        [(sge(OPEN, 0, 3), Status::LocalLength), (sge(UNKNOWN, 0, 4), Status::LocalProtection)]
    {
        let mut end = End::new(TERMS);
        end.post_receive(&[buffer]);
        end.input_segment(&untagged(SEND, 0, 1, b"data"));
        end.flush();
        assert_eq!(Vec::from_iter(end.host.received.iter().map(|done| done.status)), [status]);
    }
}

#[test]
fn a_response_must_be_what_was_asked_for() {
    const SINK: u32 = 0x8000_0001;
    let get = Operation::Read(at(OPEN, 0));
    let add = Operation::Atomic(at(OPEN, 0), Atomic::FetchAdd { add: 1, mask: 0 });
    let result = |msn, id| untagged(ATOMIC_RESPONSE, 3, msn, &patched(vec![0; 12], 3, id));
    for (operation, response, status) in [
        (get, tagged(READ_RESPONSE, SINK, 0, &[0; 8]), Success),
        (get, tagged(READ_RESPONSE, OPEN.0, 0, &[0; 8]), BadResponse),
        (get, tagged(READ_RESPONSE, SINK, 1, &[0; 8]), BadResponse),
        (get, tagged(READ_RESPONSE, SINK, 0, &[0; 9]), BadResponse),
        (get, tagged(READ_RESPONSE, SINK, 0, &[0; 7]), BadResponse),
        (get, result(1, 1), BadResponse),
        (add, result(1, 1), Success),
        (add, result(1, 2), BadResponse),
        (add, result(2, 1), BadResponse),
        (add, tagged(READ_RESPONSE, SINK, 0, &[0; 8]), BadResponse),
    ] {
        let mut end = End::new(TERMS);
        end.post(operation, &[sge(PRIVATE, 0, 8)]);
        end.output();
        end.input_segment(&response);
        assert_eq!(end.host.bytes(PRIVATE) == PATTERN, status != Success);
        assert_eq!((end.cause().is_none(), end.flush()), (status == Success, vec![status]));
    }
}

#[test]
fn a_terminate_picks_the_guilty_request_although_tcp_acknowledges_it() {
    let add =
        |stag, address| Operation::Atomic(at(stag, address), Atomic::FetchAdd { add: 1, mask: 0 });
    for (operation, length, status, class) in [
        (Operation::Write(at(OPEN, END - 2000)), 3000, RemoteAccess, Class::Access),
        (Operation::Read(at(PRIVATE, 0)), 8, RemoteAccess, Class::Access),
        (add(UNKNOWN, 0), 8, RemoteAccess, Class::Access),
        (add(OPEN, 1), 8, RemoteInvalidRequest, Class::InvalidRequest),
        (PLAIN_SEND, 9, RemoteInvalidRequest, Class::InvalidRequest),
    ] {
        let (mut a, mut b) = End::pair(TERMS);
        (0..2).for_each(|_| b.post_receive(&[sge(OPEN, 0, 8)]));
        a.post(Operation::Write(at(OPEN, 0)), &[sge(PRIVATE, 0, 8)]);
        a.post(PLAIN_SEND, &[]);
        a.post(operation, &[sge(PRIVATE, 0, length)]);
        a.post(PLAIN_SEND, &[]);
        settle(&mut a, &mut b);
        assert_eq!(a.flush(), [Success, Success, status, Flushed]);
        let failures = [&a, &b].map(|end| end.stream.failure().map(|f| (f.origin, f.class())));
        assert_eq!(failures, [Some((Origin::Peer, class)), Some((Origin::Local, class))]);
    }
}

#[test]
fn a_terminate_spares_a_shorter_write_to_the_same_place() {
    let (mut a, mut b) = End::pair(TERMS);
    for length in [8, 100] {
        a.post(Operation::Write(at(OPEN, END - 8)), &[sge(PRIVATE, 0, length)]);
    }
    settle(&mut a, &mut b);
    assert_eq!(a.flush(), [Success, RemoteAccess]);
}

#[test]
fn nothing_succeeds_on_an_ack_that_follows_a_terminate() {
    let mut end = End::new(TERMS);
    end.post(PLAIN_SEND, &[]);
    end.output();
    end.input_segment(&untagged(TERMINATE, 2, 1, &hex("20020000")));
    end.ack();
    assert_eq!((end.flush(), end.output()), (vec![Flushed], vec![]));
    assert_eq!(
        end.stream.failure().unwrap().to_string(),
        "received a Terminate: an FPDU has a bad CRC (layer 2, type 0, code 0x02)"
    );
}

/// A plausible segment with a few bytes changed, and perhaps cut short.
fn mangled() -> impl Strategy<Value = Vec<u8>> {
    let seeds = vec![
        tagged(WRITE, OPEN.0, 0, &[1; 30]),
        tagged(READ_RESPONSE, 0x8000_0001, 0, &[1; 8]),
        untagged(SEND, 0, 1, &[1; 8]),
        untagged(IMMEDIATE, 0, 1, &[1; 8]),
        untagged(ATOMIC_RESPONSE, 3, 1, &hex("00000002 0000000000000000")),
        untagged(TERMINATE, 2, 1, &[hex("0100e000002e"), read(1, 0, 0, 8)].concat()),
        read(1, OPEN.0, 0, 3000),
        fetch_add(2, OPEN.0, 0, 1),
    ];
    let changes = vec((0..70_usize, prop_oneof![0..3_u8, any::<u8>()]), 0..3);
    (proptest::sample::select(seeds), changes, 0..400_usize).prop_map(
        |(mut bytes, changes, keep)| {
            for (index, byte) in changes {
                bytes.get_mut(index).into_iter().for_each(|old| *old = byte);
            }
            bytes.truncate(keep);
            bytes
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_input_panics_or_reaches_memory_that_was_not_granted(
        segments in vec(mangled(), 0..6),
        noise in vec(prop_oneof![0..3_u8, any::<u8>()], 0..100),
        (crc, markers_in) in (any::<bool>(), prop::bool::weighted(0.1)),
    ) {
        let mut end = End::new(Agreement { crc, markers_in, ..TERMS });
        (0..8).for_each(|_| end.post_receive(&[sge(OPEN, 0, 8)]));
        end.post(Operation::Read(at(OPEN, 0)), &[sge(OPEN, 0, 8)]);
        end.post(Operation::Atomic(at(OPEN, 0), Atomic::FetchAdd { add: 1, mask: 0 }), &[sge(OPEN, 0, 8)]);
        end.post(Operation::Write(at(OPEN, 0)), &[sge(OPEN, 0, 3000)]);
        for bytes in segments.iter().map(|segment| fpdu(segment)).chain([noise]) {
            end.take(100);
            end.stream.receive(&bytes, &mut end.host);
            end.ack();
        }
        prop_assert_eq!(end.flush().len(), 3);
        prop_assert!(end.host.regions.get(&PRIVATE).is_none_or(|(_, bytes)| *bytes == PATTERN));
    }
}
