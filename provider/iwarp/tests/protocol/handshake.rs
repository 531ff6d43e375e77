//! The MPA request and reply, and what the ends agree on.

use proptest::prelude::*;
use uwarp_iwarp::*;

use crate::wire::{self, hex};

const STANDARD: Policy = Policy { crc: true, markers: false, large_fpdus: false };

pub(crate) fn offer(policy: Policy) -> Offer {
    Offer { revision: Revision::Two, policy, ird: 8, ord: 4, private_data: b"hi".to_vec() }
}

fn frame(key: &str, rest: &str) -> Vec<u8> {
    [format!("MPA ID {key} Frame").into_bytes(), hex(rest)].concat()
}

pub(crate) fn parse_request(bytes: &[u8]) -> Result<Request, HandshakeError> {
    Ok(RequestParser::default().feed(bytes)?.1.expect("a whole request"))
}

pub(crate) fn parse_reply(offer: &Offer, bytes: &[u8]) -> Result<Reply, HandshakeError> {
    Ok(ReplyParser::default().feed(offer, bytes)?.1.expect("a whole reply"))
}

/// How we answer a request, with IRD 2 and ORD 6.
fn accept(request: &str) -> (Vec<u8>, Agreement) {
    parse_request(&frame("Req", request)).unwrap().accept(Policy::default(), 2, 6, b"").unwrap()
}

fn agree(reply: &str) -> Result<Agreement, HandshakeError> {
    Ok(parse_reply(&offer(Policy::default()), &frame("Rep", reply))?.agreement.unwrap())
}

#[test]
fn a_request_offers_peer_to_peer_mode_with_every_rtr() {
    assert_eq!(offer(STANDARD).request().unwrap(), frame("Req", "5002 0006 c008c004 6869"));
}

#[test]
fn revision_1_has_no_depths() {
    let old = Offer { revision: Revision::One, ..offer(STANDARD) };
    assert_eq!(old.request().unwrap(), frame("Req", "4001 0002 6869"));
    let (reply, terms) = accept("0001 0002 6869");
    assert_eq!(reply, frame("Rep", "4001 0000"));
    assert_eq!((terms.ird, terms.ord, terms.rtr), (MAX_READ_DEPTH, 6, None));
    assert_eq!(agree("4001 0000").unwrap().revision, Revision::One);
}

#[test]
fn the_responder_picks_exactly_one_rtr() {
    for (offered, picked, rtr) in [
        ("c008c004", "80048006", Some(Rtr::Write)),
        ("c0084004", "80044006", Some(Rtr::Read)),
        ("c0080004", "c0040006", Some(Rtr::Send)),
        ("80080004", "80048006", Some(Rtr::Write)),
        ("4008c004", "00040006", None),
    ] {
        let (reply, terms) = accept(&format!("1002 0004 {offered}"));
        assert_eq!((reply, terms.rtr), (frame("Rep", &format!("5002 0004 {picked}")), rtr));
        assert_eq!(agree(&format!("5002 0004 {picked}")).unwrap().rtr, rtr);
    }
}

#[test]
fn depths_are_fitted_to_the_peer() {
    for (request, reply) in
        [("00000000", "00020000"), ("00031000", "00800003"), ("3fff3fff", "3fff3fff")]
    {
        assert_eq!(accept(&format!("1002 0004 {request}")).0[20..], hex(reply));
    }
    for (reply, depths) in [("00010020", (32, 1)), ("00400000", (8, 4)), ("3fff3fff", (128, 4))] {
        let terms = agree(&format!("5002 0004 {reply}")).unwrap();
        assert_eq!((terms.ird, terms.ord), depths);
    }
}

#[test]
fn impossible_terms_draw_a_terminate() {
    for (word, code) in [("00040081", 6), ("80040004", 7)] {
        let Err(HandshakeError::Unacceptable { terminate, .. }) = agree(&format!("50020004{word}"))
        else {
            panic!("{word} was accepted");
        };
        assert_eq!(terminate, wire::fpdu(&wire::untagged(7, 2, 1, &[0x20, code, 0, 0])));
    }
}

#[test]
fn neither_a_reflection_nor_siws_own_bit_confirms_large_fpdus() {
    let sent = offer(Policy::default()).request().unwrap()[16];
    assert_ne!(sent & 0x08, 0);
    assert!(!agree(&format!("{sent:02x}02 0004 00040004")).unwrap().large_fpdus);
    assert!(!accept("1802 0004 00040004").1.large_fpdus);
}

#[test]
fn a_rejection_keeps_the_mode_and_names_an_rtr_in_front_of_its_private_data() {
    for (offered, stated) in
        [("c008c004", "80048000"), ("80084000", "80014000"), ("00080004", "00040000")]
    {
        let request = parse_request(&frame("Req", &format!("1002 0004 {offered}"))).unwrap();
        let rejection = frame("Rep", &format!("3002 0006 {stated} 6e6f"));
        assert_eq!(request.reject(b"no").unwrap(), rejection);
    }
}

#[test]
fn bad_frames_are_refused_with_the_reason() {
    let error = |bytes: &[u8]| parse_request(bytes).unwrap_err();
    assert_eq!(error(b"GET"), HandshakeError::NotMpa);
    assert_eq!(error(&frame("Rep", "40010000")), HandshakeError::NotMpa);
    assert_eq!(error(&frame("Req", "40030000")), HandshakeError::Revision(3));
    assert_eq!(error(&frame("Req", "40010201")), HandshakeError::PrivateDataTooLong(513));
    let long = Offer { private_data: vec![0; MAX_PRIVATE_DATA + 1], ..offer(STANDARD) };
    assert_eq!(long.request(), Err(HandshakeError::PrivateDataTooLong(509)));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn two_ends_agree_however_the_frames_are_cut(
        policies in any::<[[bool; 3]; 2]>(),
        depths in any::<[u8; 4]>(),
        length in prop_oneof![Just(MAX_PRIVATE_DATA), 0..MAX_PRIVATE_DATA],
        cut in 1..40_usize,
    ) {
        let [ours, theirs] = policies.map(|[crc, markers, large_fpdus]| Policy { crc, markers, large_fpdus });
        let [ird, ord, their_ird, their_ord] = depths.map(u16::from);
        let data = &crate::rig::PATTERN[..length];
        let offer = Offer { ird, ord, private_data: data.to_vec(), ..offer(ours) };

        let mut parser = RequestParser::default();
        let request = offer.request().unwrap().chunks(cut).find_map(|part| parser.feed(part).unwrap().1);
        let request = request.unwrap();
        let (mut bytes, b) = request.accept(theirs, their_ird, their_ord, data).unwrap();

        let (mut parser, mut unread) = (ReplyParser::default(), bytes.len());
        bytes.extend(b"the first FPDU");
        let reply = bytes.chunks(cut).find_map(|part| {
            let (consumed, reply) = parser.feed(&offer, part).unwrap();
            unread -= consumed;
            reply
        });
        let reply = reply.unwrap();
        let a = reply.agreement.unwrap();

        prop_assert_eq!((unread, request.private_data(), &reply.private_data[..]), (0, data, data));
        prop_assert_eq!([a.crc, b.crc], [ours.crc || theirs.crc; 2]);
        prop_assert_eq!([a.large_fpdus, b.large_fpdus], [ours.large_fpdus && theirs.large_fpdus; 2]);
        prop_assert_eq!([a.markers_in, b.markers_out], [ours.markers; 2]);
        prop_assert_eq!([b.markers_in, a.markers_out], [theirs.markers; 2]);
        prop_assert!(a.ord <= b.ird && b.ord <= a.ird && a.rtr == b.rtr);
    }
}
