//! FPDUs: the RFC's examples, markers, CRCs, and input that is cut anywhere.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use proptest::collection::vec;
use proptest::prelude::*;
use uwarp_iwarp::*;

use crate::rig::*;
use crate::wire::{self, hex};

const MARKED: Agreement = Agreement { markers_in: true, markers_out: true, ..TERMS };

/// Sends messages of zeros with markers, checks that they arrive, and returns the stream.
fn marked_sends(lengths: &[u32]) -> Vec<u8> {
    let (mut a, mut b) = End::pair(MARKED);
    for &length in lengths {
        a.post(PLAIN_SEND, &[sge(OPEN, 0, length)]);
        b.post_receive(&[sge(OPEN, 0, length)]);
    }
    let stream = a.output();
    b.input(&stream);
    assert!(b.host.received.iter().map(|done| done.length).eq(lengths.iter().copied()));
    stream
}

#[test]
fn matches_figure_5_of_rfc_5044() {
    let header = hex("00000000 002a 4143 00000000 00000000 00000001 00000000");
    assert_eq!(marked_sends(&[24]), [header, vec![0; 24], hex("52239983")].concat());
}

#[test]
fn matches_figure_6_of_rfc_5044() {
    let header = hex("002a 4143 00000000 00000000 00000002 00000000 00000014");
    let expected = [header, vec![0; 24], hex("84925898")].concat();
    assert_eq!(marked_sends(&[464, 24])[0x1ec..], expected);
}

#[test]
fn markers_point_at_the_length_field_even_behind_a_leading_marker() {
    let stream = marked_sends(&[1200]);
    assert_eq!([&stream[512..516], &stream[1024..1028]], [hex("000001fc"), hex("000003fc")]);
}

#[test]
fn a_marker_between_fpdus_belongs_to_the_second() {
    let stream = marked_sends(&[484, 0]);
    assert_eq!(stream[512..518], hex("00000000 0012"));
    assert_eq!(wire::sealed(stream[512..536].to_vec()), stream[512..]);
}

#[test]
fn a_marker_just_before_the_crc_is_covered_by_it() {
    let stream = marked_sends(&[488]);
    assert_eq!(stream[512..516], hex("000001fc"));
    assert_eq!(wire::sealed(stream[..516].to_vec()), stream);
}

#[test]
fn a_wrong_marker_terminates() {
    let stream = wire::patched(marked_sends(&[600]), 515, 0xf8);
    let mut end = End::new(MARKED);
    end.input(&wire::sealed(stream[..stream.len() - 4].to_vec()));
    assert_eq!(end.cause(), Some((2, 0, 3)));
}

#[test]
fn fpdus_fit_the_segment_of_the_moment() {
    for terms in [TERMS, MARKED] {
        let mut end = End::new(terms);
        end.post(Operation::Write(at(OPEN, 0)), &[sge(PRIVATE, 0, REGION as u32)]);
        for segment in [1448, 8948, 536, 1221].repeat(8) {
            end.segment = segment;
            assert!((segment - 7..=segment).contains(&end.take(1).len()));
        }
    }
}

#[test]
fn a_large_fpdu_ends_with_its_frame() {
    let mut end = End::new(Agreement { large_fpdus: true, ..TERMS });
    end.post(Operation::Write(at(OPEN, 0)), &[sge(PRIVATE, 0, 100)]);
    end.post(Operation::Write(at(OPEN, 0)), &[sge(PRIVATE, 0, REGION as u32)]);
    let frame = end.take(65_003);
    assert_eq!((frame.len(), wire::segments(&frame).len()), (65_000, 2));
}

#[test]
fn the_largest_ulpdu_is_always_accepted() {
    let mut end = End::new(TERMS);
    end.input_segment(&wire::tagged(wire::WRITE, OPEN.0, 0, &PATTERN[..65_521]));
    assert_eq!(end.host.bytes(OPEN)[..65_521], PATTERN[..65_521]);
}

#[test]
fn a_source_that_keeps_changing_never_gives_a_bad_crc() {
    static SOURCE: [AtomicU8; 4096] = [const { AtomicU8::new(0) }; 4096];
    let mut end = End::new(TERMS);
    // SAFETY: the bytes stay valid. The race on their values is the subject of the test, and is
    // what an application does to memory that it has registered for Reads.
    end.host.shared = Some(unsafe { std::slice::from_raw_parts(SOURCE.as_ptr().cast(), 4096) });
    let stop = AtomicBool::new(false);
    let mut stream = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for value in (0..=u8::MAX).cycle().take_while(|_| !stop.load(Relaxed)) {
                SOURCE.iter().step_by(61).for_each(|byte| byte.store(value, Relaxed));
            }
        });
        // Keeps the responses that saw a change, until there are enough.
        let (mut previous, mut changes) = (Vec::new(), 0);
        for msn in 1.. {
            end.input_segment(&wire::read(msn, OPEN.0, 0, 4096));
            let response = end.output();
            end.ack();
            if response != previous {
                stream.extend(&response);
                (previous, changes) = (response, changes + 1);
            }
            if changes == 200 || end.cause().is_some() {
                break;
            }
        }
        stop.store(true, Relaxed);
    });
    assert_eq!(wire::opcodes(&stream), [wire::READ_RESPONSE; 600]);
}

/// `length` bytes from `address` in `parts` pieces, some of them perhaps empty.
fn split(stag: Stag, address: u64, length: u32, parts: u32) -> Vec<Sge> {
    let edge = |part| length * part / parts;
    (0..parts).map(|i| sge(stag, address + u64::from(edge(i)), edge(i + 1) - edge(i))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, failure_persistence: None, ..Default::default() })]

    #[test]
    fn messages_survive_any_cuts(
        (crc, markers, large_fpdus) in any::<(bool, bool, bool)>(),
        segment in 80..2000_usize,
        messages in vec((0..4_u8, prop_oneof![0..40_u32, 0..9000_u32], 1..=16_u32), 1..20),
        cuts in vec(prop_oneof![1..8_usize, 1..3000_usize], 1..20),
    ) {
        let terms = Agreement { crc, markers_in: markers, markers_out: markers, large_fpdus, ..TERMS };
        let (mut a, mut b) = End::pair(terms);
        (a.segment, b.segment) = (segment, segment);
        let (mut address, mut lengths) = (0, Vec::new());
        let (mut for_a, mut for_b) = (vec![0; REGION], vec![0; REGION]);
        for &(kind, length, parts) in &messages {
            let range = address as usize..address as usize + length as usize;
            let (remote, mut local) = (at(OPEN, address), PRIVATE);
            let operation = match kind {
                0 => PLAIN_SEND,
                1 => Operation::WriteImmediate { remote, immediate: length, solicited: false },
                2 => Operation::Write(remote),
                _ => Operation::Read(remote),
            };
            if kind < 2 {
                b.post_receive(&split(OPEN, address, length, 17 - parts));
                lengths.push(length);
            } else if kind == 3 {
                local = OPEN;
                b.host.bytes(OPEN)[range.clone()].copy_from_slice(&PATTERN[range.clone()]);
                for_a[range.clone()].copy_from_slice(&PATTERN[range.clone()]);
            }
            for_b[range.clone()].copy_from_slice(&PATTERN[range]);
            a.post(operation, &split(local, address, length, parts));
            address += u64::from(length) + 1;
        }

        let mut cuts = cuts.into_iter().cycle();
        let mut carry = |from: &mut End, to: &mut End| {
            let mut bytes = &from.take(4 * cuts.next().unwrap())[..];
            while let Some(part) = bytes.split_off(..bytes.len().min(cuts.next().unwrap()).max(1)) {
                to.input(part);
                to.stream.trim();
            }
            from.ack();
        };
        while a.stream.has_work() || b.stream.has_work() {
            carry(&mut a, &mut b);
            carry(&mut b, &mut a);
        }
        prop_assert_eq!(a.statuses(), vec![Status::Success; messages.len()]);
        prop_assert!(b.host.received.iter().map(|done| done.length).eq(lengths));
        prop_assert!(a.host.bytes(OPEN) == for_a && b.host.bytes(OPEN) == for_b);
    }
}
