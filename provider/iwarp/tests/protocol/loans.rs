//! Payload that is sent from where it lies.

use uwarp_iwarp::*;

use crate::rig::*;

const BARE: Agreement = Agreement { crc: false, large_fpdus: true, ..TERMS };
const ALL: std::ops::Range<Offset> = Offset(0)..Offset(u64::MAX);

/// An end that has framed a Write of `sges`, and the bytes.
fn written(terms: Agreement, lends: bool, sges: &[Sge]) -> (End, Vec<u8>) {
    let mut end = End::new(terms);
    end.host.lends = lends;
    end.post(Operation::Write(at(OPEN, 0)), sges);
    let bytes = end.output();
    (end, bytes)
}

#[test]
fn any_range_has_the_bytes_that_a_copy_would_have() {
    for length in 150_000..150_004 {
        let sges = [sge(PRIVATE, 7, 70_001), sge(PRIVATE, 3, length)];
        let ((lending, _), (_, copied)) = (written(BARE, true, &sges), written(BARE, false, &sges));
        let edges = (0..=copied.len()).filter(|at| (at + 24) % 65_160 < 48 || at % 9973 == 0);
        for start in edges {
            for end in [1, 17, 70_000].map(|length| copied.len().min(start + length)) {
                let range = Offset(start as u64)..Offset(end as u64);
                assert!(lending.bytes(range) == copied[start..end], "{start}..{end} of {length}");
            }
        }
    }
}

#[test]
fn only_long_payload_that_needs_no_crc_or_marker_is_borrowed() {
    for (terms, lends, length, borrowed) in [
        (BARE, true, 40_000, true),
        (BARE, true, 20_000, false),
        (BARE, false, 40_000, false),
        (Agreement { crc: true, ..BARE }, true, 40_000, false),
        (Agreement { markers_out: true, ..BARE }, true, 40_000, false),
    ] {
        let (mut end, before) = written(terms, lends, &[sge(PRIVATE, 0, length)]);
        end.host.bytes(PRIVATE).fill(0);
        assert_eq!(end.bytes(ALL) != before, borrowed, "{length} bytes, {terms:?}");
    }
}

#[test]
fn a_recall_frees_the_memory_and_keeps_the_bytes() {
    let (mut end, before) = written(BARE, true, &[sge(PRIVATE, 0, 170_001)]);
    end.outbox.recall(&end.host).unwrap();
    end.host.regions.clear();
    assert!(end.bytes(ALL) == before);
}

#[test]
fn a_recall_of_memory_that_has_gone_fails() {
    let (mut end, _) = written(BARE, true, &[sge(PRIVATE, 0, 40_000)]);
    end.host.regions.clear();
    assert_eq!(end.outbox.recall(&end.host), Err(Fault::InvalidStag));
}

#[test]
fn a_read_that_is_sent_again_does_not_see_a_later_atomic() {
    let (mut a, mut b) = End::pair(BARE);
    b.host.lends = true;
    a.post(Operation::Read(at(OPEN, 0)), &[sge(PRIVATE, 0, 40_000)]);
    b.input(&a.output());
    let _lost = b.output();

    let add = Atomic::FetchAdd { add: 5, mask: 0 };
    a.post(Operation::Atomic(at(OPEN, 0), add), &[sge(OPEN, 0, 8)]);
    b.input(&a.output());
    b.output();
    a.input(&b.bytes(ALL));
    a.ack();
    assert_eq!(a.statuses(), [Status::Success; 2]);
    assert_eq!(a.host.bytes(PRIVATE)[..8], [0; 8]);
    assert_eq!(b.host.bytes(OPEN)[..8], 5u64.to_ne_bytes());
}
