//! The outbox: what it keeps, and where it lets TCP cut.

use proptest::collection::vec;
use proptest::prelude::*;
use uwarp_iwarp::*;

use crate::rig::*;
use crate::wire;

fn writes(terms: Agreement, handshake: usize, lengths: &[u32]) -> (Outbox, Vec<u8>) {
    let mut end = End::new(terms);
    end.outbox.push(&PATTERN[..handshake]);
    for &length in lengths {
        end.post(Operation::Write(at(OPEN, 0)), &[sge(PRIVATE, 0, length)]);
    }
    let stream = end.output();
    (end.outbox, stream)
}

#[test]
fn keeps_each_byte_until_it_is_released() {
    let (mut outbox, stream) = writes(TERMS, 29, &[150_000, 3, 90_000]);
    assert_eq!(stream[..29], PATTERN[..29]);
    let host = Memory::default();
    for start in (0..stream.len()).step_by(9973) {
        outbox.release(Offset(start as u64));
        outbox.trim();
        let end = stream.len().min(start + 70_000);
        let held: Vec<_> = outbox.slices(Offset(0)..Offset(end as u64), &host).collect();
        assert!(held.concat() == stream[start..end]);
    }
    outbox.release(Offset(u64::MAX));
    assert_eq!(outbox.slices(Offset(0)..Offset(u64::MAX), &host).count(), 0);
    assert_eq!(outbox.end(), Offset(stream.len() as u64));
}

#[test]
fn a_bulk_frame_is_as_many_whole_fpdus_as_fit() {
    let (outbox, _) = writes(TERMS, 29, &[150_000]);
    assert_eq!(outbox.cut(Offset(29), 65_000, 1448), 44 * 1448);
}

#[test]
fn splits_are_guarded_only_where_siw_would_check_a_crc() {
    // The second FPDU is bytes 24 to 1452, so the first split falls just before its CRC.
    let cut = |terms| writes(terms, 0, &[4, 1408, 4]).0.cut(Offset(0), 9000, 1448);
    assert_eq!(cut(TERMS), 24);
    assert_eq!(cut(Agreement { crc: false, ..TERMS }), 1476);
    assert_eq!(cut(Agreement { large_fpdus: true, ..TERMS }), 1476);
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_cut_or_split_falls_in_a_pad_or_crc(
        handshake in 20..60_usize,
        messages in vec((prop_oneof![0..70_u32, 0..6000_u32], 1..6_usize), 1..10),
        frames in vec((12..9000_usize, prop_oneof![Just(1448), Just(2896), 48..1500_usize]), 1..8),
    ) {
        let lengths: Vec<_> = messages.iter().flat_map(|&(length, n)| [length].repeat(n)).collect();
        let (mut outbox, stream) = writes(TERMS, handshake, &lengths);
        let mut forbidden = vec![false; stream.len() + 1];
        let mut start = handshake;
        for segment in wire::segments(&stream[handshake..]) {
            let (pad, end) = (start + 2 + segment.len(), start + (segment.len() + 9) / 4 * 4);
            forbidden[pad..end].fill(true);
            start = end;
        }

        let mut start = 0;
        for (limit, segment) in frames.into_iter().cycle() {
            let length = outbox.cut(Offset(start as u64), limit, segment);
            if start == stream.len() {
                prop_assert_eq!(length, 0);
                break;
            }
            prop_assert!((1..=limit).contains(&length));
            let mut cuts = (start..start + length).step_by(segment).chain([start + length]);
            prop_assert_eq!(cuts.find(|&cut| forbidden[cut]), None);
            start += length;
            outbox.release(Offset(start as u64 / 2));
        }
    }
}
