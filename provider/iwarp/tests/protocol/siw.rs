//! Plays one side of conversations that were captured between two siw ends on Linux 6.12.
//!
//! A capture has a line for each TCP segment: `>` from the initiator, `<` from the responder.

use uwarp_iwarp::*;

use crate::handshake::{offer, parse_reply, parse_request};
use crate::rig::*;
use crate::wire::{self, hex};

/// What siw asks for.
const POLICY: Policy = Policy { crc: false, markers: false, large_fpdus: false };

macro_rules! capture {
    ($name:literal) => {
        Vec::from_iter(include_str!(concat!("captures/", $name, ".txt")).lines().map(hex))
    };
}

fn initiator(capture: &[Vec<u8>]) -> End {
    End::new(parse_reply(&offer(POLICY), &capture[1]).unwrap().agreement.unwrap())
}

/// Accepts as siw did, and registers the region that siw's private data advertised.
fn responder(capture: &[Vec<u8>]) -> End {
    let advertised = &capture[1][24..];
    let request = parse_request(&capture[0]).unwrap();
    let (reply, terms) = request.accept(POLICY, 1, 8, advertised).unwrap();
    assert_eq!(reply, capture[1]);
    let mut end = End::new(terms);
    if let Some((address, stag)) = advertised.split_first_chunk() {
        let stag = Stag(u32::from_le_bytes(stag.try_into().unwrap()));
        end.host.regions.insert(stag, (u64::from_le_bytes(*address), vec![0; 64]));
    }
    end
}

/// The STag and offset at the start of `bytes`.
fn remote(bytes: &[u8]) -> Remote {
    let stag = Stag(u32::from_be_bytes(bytes[..4].try_into().unwrap()));
    at(stag, u64::from_be_bytes(bytes[4..12].try_into().unwrap()))
}

#[test]
fn as_rping_client_it_sends_the_same_bytes_as_siw() {
    let capture = capture!("rping");
    let mut end = initiator(&capture);
    let (source, sink, text) =
        (remote(&capture[3][36..]), remote(&capture[7][4..]), &capture[4][16..80]);
    end.host.regions.insert(source.stag, (source.address, text.to_vec()));
    end.host.regions.insert(sink.stag, (sink.address, vec![0; 64]));
    (0..2).for_each(|_| end.post_receive(&[sge(OPEN, 0, 16)]));

    end.post_with(PLAIN_SEND, Payload::inline(&capture[2][20..36]), false);
    assert_eq!(end.output(), capture[2]);
    end.input(&capture[3]);
    assert_eq!(end.output(), capture[4]);
    end.input(&capture[5]);
    end.post_with(PLAIN_SEND, Payload::inline(&capture[6][20..36]), false);
    assert_eq!(end.output(), capture[6]);
    end.input(&capture[7..9].concat());
    assert_eq!(end.host.received.len(), 2);
    assert_eq!(end.host.bytes(sink.stag), text);
}

#[test]
fn empty_operations_need_no_valid_key() {
    let capture = capture!("zero");
    let mut end = responder(&capture);
    end.post_receive(&[]);
    end.input(&capture[2..5].concat());
    assert_eq!((end.output(), end.host.received[0].length), (capture[5].clone(), 0));
}

#[test]
fn a_key_that_a_send_invalidated_is_refused() {
    let capture = capture!("sendinv");
    let mut end = responder(&capture);
    end.post_receive(&[sge(OPEN, 0, 8)]);
    end.input(&capture[2..4].concat());
    assert_eq!(end.host.received[0].arrival, Arrival::SendInvalidate(Stag(0x303b_9800)));
    assert_eq!(end.cause(), Some((1, 1, 0)));
}

#[test]
fn siw_as_responder_may_speak_first() {
    let capture = capture!("serverfirst");
    let mut end = initiator(&capture);
    end.post_receive(&[sge(OPEN, 0, 16)]);
    end.input(&capture[2]);
    assert_eq!(end.host.bytes(OPEN)[..16], [b'x'; 16]);
}

#[test]
fn a_rejection_brings_its_private_data() {
    let reply = parse_reply(&offer(POLICY), &capture!("reject")[1]).unwrap();
    let depths = Some(Depths { ird: 4, ord: 8 });
    assert_eq!(reply, Reply { agreement: None, private_data: b"go away".to_vec(), depths });
}

#[test]
fn siws_terminates_name_the_cause_and_the_request() {
    let write: fn(&[u8]) -> _ = |fpdu| Operation::Write(remote(&fpdu[4..]));
    let read: fn(&[u8]) -> _ = |fpdu| Operation::Read(remote(&fpdu[36..]));
    for (capture, operation, cause, status) in [
        (capture!("write-badrkey"), write, (1, 1, 0), Status::RemoteAccess),
        (capture!("write-bounds"), write, (1, 1, 1), Status::RemoteAccess),
        (capture!("oversend"), |_| PLAIN_SEND, (1, 2, 2), Status::RemoteInvalidRequest),
        (capture!("read-badrkey"), read, (0, 1, 0), Status::RemoteAccess),
    ] {
        let mut end = initiator(&capture);
        let operation = operation(&capture[2]);
        end.post(operation, &[sge(PRIVATE, 0, 64)]);
        let (request, mut terminate) = (end.output(), capture[3].clone());
        if matches!(operation, Operation::Read(_)) {
            // The echo of the sink, which is each requester's own choice.
            terminate[44..56].copy_from_slice(&request[20..32]);
        }
        end.input(&terminate);
        assert_eq!((end.cause(), end.flush()), (Some(cause), vec![status]));
    }
}

#[test]
fn siws_layout_is_recognised_without_its_flags() {
    let mut end = End::new(TERMS);
    end.input_segment(&wire::untagged(wire::TERMINATE, 2, 1, &hex("02020000")));
    assert_eq!(end.cause(), Some((2, 0, 2)));
}
