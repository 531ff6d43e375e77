//! The port mapper's messages, and a caller's query.

use std::net::SocketAddr;
use std::time::Duration;

use clock::Instant;
use proptest::prelude::*;
use uwarp_iwarp::port_mapper::*;

use crate::wire::hex;

const CALLER: &str = "c0000201 000000000000000000000000";
const LISTENER: &str = "c0000202 000000000000000000000000";

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn query(start: Instant) -> Query {
    Query::new(address("192.0.2.1:40000"), address("192.0.2.2:7174"), 0xaabb_ccdd_eeff_1122, start)
}

fn message(head: &str, listener: &str) -> Message {
    Message::parse(&hex(&format!("{head} {CALLER} {listener}"))).unwrap()
}

#[test]
fn a_request_goes_three_times_under_new_handles_and_then_expires() {
    let start = Instant::now();
    let at = |millis| start + Duration::from_millis(millis);
    let mut query = query(start);
    for (number, due, next) in [(1, 0, 100), (2, 100, 300), (3, 300, 700)] {
        let head = format!("0400 9c40 1c06 9c40 aabbccdd eeff110{number}");
        let request = query.poll_transmit(at(due)).unwrap();
        assert_eq!(request.to_bytes(), hex(&format!("{head} {CALLER} {LISTENER} {CALLER}")));
        assert_eq!((query.poll_transmit(at(next - 1)), query.poll_timeout()), (None, at(next)));
        assert_eq!(QueryId::of(&request), query.id());
    }
    assert_eq!(query.poll_transmit(at(700)), None);
}

#[test]
fn an_accept_gives_the_port_and_is_acknowledged() {
    let rest = "00 0000 abcd 9c40 aabbccdd eeff1102";
    for listener in [LISTENER, &"00".repeat(16)] {
        let accept = message(&format!("14{rest}"), listener);
        let acknowledgement = message(&format!("24{rest}"), listener);
        let found = Answer::Found { port: 0xabcd, acknowledgement };
        assert_eq!(query(Instant::now()).answer(&accept), Some(found));
    }
}

#[test]
fn only_an_answer_with_our_handle_about_that_host_counts() {
    let answer = |head, listener| query(Instant::now()).answer(&message(head, listener));
    let reject = "3400 0000 1c06 9c40 aabbccdd eeff1101";
    assert_eq!(answer(reject, LISTENER), Some(Answer::Unknown));
    for (head, listener) in [
        ("1400 0000 abcd 9c40 aabbccde eeff1101", LISTENER),
        ("1400 0000 abcd 9c41 aabbccdd eeff1101", LISTENER),
        ("1400 0000 0000 9c40 aabbccdd eeff1101", LISTENER),
        ("1400 0000 abcd 9c40 aabbccdd eeff1101", CALLER),
        ("2400 0000 abcd 9c40 aabbccdd eeff1101", LISTENER),
    ] {
        assert_eq!(answer(head, listener), None, "{head}");
    }
}

#[test]
fn a_request_of_either_length_is_accepted_with_the_same_port() {
    let [caller, listener] = [1, 2].map(|host| format!("20010db8{host:024}"));
    let rest = format!("1c06 9c40 0102030405060708 {caller} {listener}");
    for tail in ["", &caller] {
        let request = Message::parse(&hex(&format!("0600 b000 {rest} {tail}"))).unwrap();
        let (asked, accept) = request.as_request().unwrap();
        assert_eq!(asked, address("[2001:db8::2]:7174"));
        assert_eq!(accept.to_bytes(), hex(&format!("1600 0000 {rest}")));
        assert_eq!(accept.as_request(), None);
    }
}

#[test]
fn other_datagrams_are_refused_with_the_reason() {
    assert_eq!(Message::parse(&[4; 49]), Err(Malformed::Length(49)));
    assert_eq!(Message::parse(&[0x44; 48]), Err(Malformed::Version(1)));
    assert_eq!(Message::parse(&[5; 64]), Err(Malformed::IpVersion(5)));
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_message_is_written_as_it_was_read(
        kind in 0..4_u8,
        ip_version in prop_oneof![Just(4), Just(6)],
        rest in any::<[u8; 47]>(),
    ) {
        let message = Message::parse(&[&[kind << 4 | ip_version], &rest[..]].concat()).unwrap();
        prop_assert_eq!(Message::parse(&message.to_bytes()), Ok(message));
    }
}
