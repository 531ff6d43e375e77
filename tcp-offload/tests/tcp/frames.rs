//! The parser and the emitted frames, each against pnet.

use std::net::{IpAddr, Ipv6Addr};

use clock::Instant;
use neigh::{Dst, IfIndex, Mac, Mtu};
use pnet::packet::Packet as _;
use pnet::packet::ip::IpNextHeaderProtocols::{Icmp, Icmpv6};
use pnet::packet::ipv4::{self, Ipv4Packet};
use pnet::packet::ipv6::Ipv6Packet;
use pnet::packet::tcp::{self, TcpPacket};
use uwarp_tcp_offload::{
    Checksum, Config, Connection, Flags, Notice, NoticeKind, Packet, ParseError, SeqNumber, Tuple,
    parse, reset_for,
};

use crate::common::{Endpoint, OUR_MAC, PEER_MAC, dst, pattern, secret, segment, tuple, v4, v6};
use crate::forge::{self, Tcp};

/// An established connection whose peer's next number is 1, and our own next number.
pub(crate) fn accepted(tuple: Tuple, config: &Config, now: Instant) -> (Endpoint, u32) {
    let options = vec![2, 4, 0x23, 0x00, 4, 2, 8, 10, 0, 0, 0, 0, 0, 0, 0, 0];
    let syn = Tcp { flags: Flags::SYN | Flags::ECE | Flags::CWR, options, ..Tcp::default() };
    let syn = syn.frame(tuple);
    let syn = segment(&syn, Checksum::Verify);
    let mut end =
        Endpoint::new(Connection::accept(&syn, &dst(tuple), config, &secret(0, now), now));
    let next = segment(&end.wire_frames(now)[0], Checksum::Verify).seq.0.wrapping_add(1);
    let ack = Tcp { seq: 1, ack: next, flags: Flags::ACK, window: 60_000, ..Tcp::default() };
    end.receive(&segment(&ack.frame(tuple), Checksum::Verify), now);
    (end, next)
}

/// Checks a frame's lengths and checksums, and returns its traffic class and TCP segment.
fn inspect(frame: &[u8]) -> (u8, TcpPacket<'_>) {
    if frame[12..14] == [8, 0] {
        let (ip, tcp) =
            (Ipv4Packet::new(&frame[14..]).unwrap(), TcpPacket::new(&frame[34..]).unwrap());
        assert_eq!(usize::from(ip.get_total_length()), frame.len() - 14);
        assert_eq!((ip.get_checksum(), ip.get_flags()), (ipv4::checksum(&ip), 2));
        assert_eq!(
            tcp.get_checksum(),
            tcp::ipv4_checksum(&tcp, &ip.get_source(), &ip.get_destination())
        );
        (ip.get_dscp() << 2 | ip.get_ecn(), tcp)
    } else {
        let (ip, tcp) =
            (Ipv6Packet::new(&frame[14..]).unwrap(), TcpPacket::new(&frame[54..]).unwrap());
        assert_eq!(usize::from(ip.get_payload_length()), frame.len() - 54);
        assert_eq!(
            tcp.get_checksum(),
            tcp::ipv6_checksum(&tcp, &ip.get_source(), &ip.get_destination())
        );
        (ip.get_traffic_class(), tcp)
    }
}

#[test]
fn wire_frames_fit_the_mtu_and_carry_the_stream() {
    for tuple in [v4(), v6()] {
        let now = Instant::now();
        let (mut end, first) = accepted(tuple, &Config { tos: 0xb9, ..Config::default() }, now);
        end.source.end = 5001;
        let mut stream = Vec::<u8>::new();
        for frame in end.wire_frames(now) {
            let (class, tcp) = inspect(&frame);
            assert_eq!(frame[..12], [PEER_MAC.0, OUR_MAC.0].concat());
            assert_eq!((class, tcp.get_source(), tcp.get_destination()), (0xba, 4000, 5000));
            assert_eq!(tcp.get_sequence(), first.wrapping_add(stream.len() as u32));
            stream.extend(tcp.payload());
            assert!(frame.len() == 1514 || stream.len() == 5001);
        }
        assert_eq!(stream, pattern(0..5001));
    }
}

#[test]
fn a_new_dst_changes_the_link_header_and_the_segment_size_both_ways() {
    let now = Instant::now();
    let (mut end, _) = accepted(v4(), &Config::default(), now);
    let (source_mac, next_hop_mac, interface) = (Mac([2; 6]), Mac([4; 6]), IfIndex(9));
    for (mtu, size) in [(1283, 1228), (9000, 8948), (65_536, 8948), (0, 52)] {
        end.tcp
            .set_dst(&Dst { source_mac, next_hop_mac, interface, mtu: Mtu(mtu), ..dst(v4()) }, now);
        let transmit = end.poll(now).remove(0);
        assert_eq!(transmit.header()[..12], [[4; 6], [2; 6]].concat());
        assert_eq!((transmit.interface, end.tcp.segment_size()), (interface, size));
    }
}

#[test]
fn a_new_source_mac_casts_doubt_on_the_path() {
    let now = Instant::now();
    let (mut end, ack) = accepted(v4(), &Config::default(), now);
    let mut frame = Tcp { seq: 1, ack, flags: Flags::ACK, ..Tcp::default() }.frame(v4());
    for (last_byte, suspect) in [(PEER_MAC.0[5], false), (77, true), (77, false)] {
        frame[11] = last_byte;
        end.receive(&segment(&frame, Checksum::Verify), now);
        assert_eq!(end.tcp.take_suspicion(), suspect);
    }
}

#[test]
fn a_stray_segment_gets_a_reset_that_its_sender_accepts() {
    let answer = |flags| {
        let frame = Tcp { seq: 10, ack: 99, flags, payload: b"abc", ..Tcp::default() }.frame(v6());
        let reset = reset_for(&segment(&frame, Checksum::Verify), IfIndex(1))?;
        let frame = reset.wire_frames(&[]).next().unwrap();
        assert_eq!(frame[..12], [PEER_MAC.0, OUR_MAC.0].concat());
        let tcp = inspect(&frame).1;
        Some((tcp.get_flags(), tcp.get_sequence(), tcp.get_acknowledgement()))
    };
    assert_eq!(answer(Flags::SYN), Some((0x14, 0, 14)));
    assert_eq!(answer(Flags::ACK), Some((0x04, 99, 0)));
    assert_eq!(answer(Flags::RST), None);
}

#[test]
fn bad_frames_are_refused_with_a_reason() {
    let tcp = Tcp { payload: b"abc", ..Tcp::default() };
    let error = |frame: &[u8]| parse(frame, Checksum::Verify).unwrap_err();
    let flipped = |index: usize| {
        let mut frame = tcp.frame(v4());
        frame[index] ^= 1;
        frame
    };
    assert_eq!(error(&flipped(56)), ParseError::Checksum("TCP"));
    assert_eq!(segment(&flipped(56), Checksum::Trusted).payload, b"abb");
    assert_eq!(error(&flipped(22)), ParseError::Checksum("IPv4"));
    assert_eq!(error(&tcp.frame(v4())[..56]), ParseError::Malformed("IPv4 header"));
    assert_eq!(error(&tcp.frame(tuple("192.0.2.1:1", "224.0.0.1:1"))), ParseError::Address);
    let endless = Tcp { options: vec![30, 0], ..Tcp::default() };
    assert_eq!(error(&endless.frame(v6())), ParseError::Malformed("TCP option"));
}

#[test]
fn link_padding_is_not_payload() {
    let mut frame = Tcp { payload: b"a", ..Tcp::default() }.frame(v4());
    frame.resize(60, 0);
    assert_eq!(segment(&frame, Checksum::Verify).payload, b"a");
}

#[test]
fn an_offloaded_packet_may_outgrow_its_length_field() {
    let mut frame = Tcp::default().frame(v6());
    frame[18..20].fill(0);
    frame.resize(74 + 100_000, 0);
    assert_eq!(segment(&frame, Checksum::Trusted).payload.len(), 100_000);
}

/// An ICMP message that quotes the start of a segment of ours, whose sequence number is 7.
pub(crate) fn icmp(tuple: Tuple, from: &str, head: &[u8]) -> Vec<u8> {
    let ours =
        Tcp { seq: 7, ..Tcp::default() }.frame(Tuple { local: tuple.remote, remote: tuple.local });
    let protocol = if tuple.local.is_ipv4() { Icmp } else { Icmpv6 };
    let message = [head, &ours[14..ours.len() - 12]].concat();
    forge::frame(from.parse().unwrap(), tuple.local.ip(), protocol, &message)
}

pub(crate) fn redirect_v6(from: &str, target: &str, destination: &str) -> Vec<u8> {
    let [target, destination] =
        [target, destination].map(|text| text.parse::<Ipv6Addr>().unwrap().octets());
    let head = [&[137, 0, 0, 0, 0, 0, 0, 0][..], &target, &destination, &[4, 7, 0, 0, 0, 0, 0, 0]];
    icmp(v6(), from, &head.concat())
}

fn notice(frame: &[u8]) -> Option<Notice> {
    match parse(frame, Checksum::Verify) {
        Ok(Packet::Icmp(notice)) => Some(notice),
        _ => None,
    }
}

#[test]
fn icmp_errors_name_the_flow() {
    let gateway: IpAddr = "192.0.2.9".parse().unwrap();
    for (tuple, head, kind) in [
        (v4(), [3, 4, 0, 0, 0, 0, 5, 0], Some(NoticeKind::TooBig(Mtu(1280)))),
        (v4(), [3, 4, 0, 0, 0, 0, 0, 0], Some(NoticeKind::TooBig(Mtu(576)))),
        (v4(), [3, 1, 0, 0, 0, 0, 0, 0], Some(NoticeKind::Unreachable)),
        (v4(), [5, 1, 0, 0, 192, 0, 2, 9], Some(NoticeKind::Redirect { gateway })),
        (v4(), [5, 1, 0, 0, 224, 0, 0, 1], None),
        (v4(), [8, 0, 0, 0, 0, 0, 0, 0], None),
        (v6(), [2, 0, 0, 0, 0, 0, 5, 120], Some(NoticeKind::TooBig(Mtu(1400)))),
        (v6(), [2, 0, 0, 0, 0, 0, 4, 255], None),
        (v6(), [1, 0, 0, 0, 0, 0, 0, 0], Some(NoticeKind::Unreachable)),
    ] {
        let from = if tuple == v4() { "192.0.2.254" } else { "2001:db8::fe" };
        let expected =
            kind.map(|kind| Notice { tuple, seq: SeqNumber(7), from: from.parse().unwrap(), kind });
        assert_eq!(notice(&icmp(tuple, from, &head)), expected, "{head:?}");
    }
}

#[test]
fn an_ipv6_redirect_must_come_from_the_link_and_match_its_quote() {
    let mut frame = redirect_v6("fe80::1", "fe80::2", "2001:db8::2");
    let gateway = "fe80::2".parse().unwrap();
    assert_eq!(notice(&frame).unwrap().kind, NoticeKind::Redirect { gateway });
    frame[21] = 254;
    assert_eq!(notice(&frame), None);
    assert!(notice(&redirect_v6("fe80::1", "2001:db8::2", "2001:db8::2")).is_some());
    assert_eq!(notice(&redirect_v6("2001:db8::fe", "fe80::2", "2001:db8::2")), None);
    assert_eq!(notice(&redirect_v6("fe80::1", "2001:db8::9", "2001:db8::2")), None);
    assert_eq!(notice(&redirect_v6("fe80::1", "fe80::2", "2001:db8::3")), None);
}

#[test]
fn only_live_sequence_numbers_validate_a_notice() {
    let now = Instant::now();
    let (mut end, first) = accepted(v4(), &Config::default(), now);
    end.source.end = 100;
    end.poll(now);
    let live =
        [-2, 0, 100, 101].map(|at| end.tcp.is_in_flight(SeqNumber(first.wrapping_add_signed(at))));
    assert_eq!(live, [false, true, true, false]);
}

#[test]
fn initial_numbers_depend_on_the_key_and_the_tuple_and_grow_with_time() {
    let epoch = Instant::now();
    let initial = |seed, tuple, millis| {
        let now = epoch + crate::common::ms(millis);
        let tcp =
            Connection::connect(tuple, &dst(tuple), &Config::default(), &secret(seed, epoch), now);
        segment(&Endpoint::new(tcp).wire_frames(now)[0], Checksum::Verify).seq.0
    };
    assert_ne!(initial(1, v4(), 0), initial(2, v4(), 0));
    assert_ne!(initial(1, v4(), 0), initial(1, v6(), 0));
    assert_eq!(initial(1, v4(), 4), initial(1, v4(), 0).wrapping_add(4_000_000 / 64));
}

#[test]
fn a_connection_takes_about_a_kibibyte() {
    assert!(size_of::<Connection>() <= 1400, "{} bytes", size_of::<Connection>());
}

#[test]
fn a_big_tcp_frame_is_read_past_its_jumbo_header() {
    let data = pattern(0..180_000);
    let [a, b, c, d] = (8 + 20 + data.len() as u32).to_be_bytes();
    let mut frame = forge::with_hop_by_hop(&Tcp::default().frame(v6()), &[0xc2, 4, a, b, c, d]);
    frame[18..20].fill(0);
    frame.extend(data);
    assert!(segment(&frame, Checksum::Trusted).payload == data);

    let mut overlong = forge::with_hop_by_hop(&Tcp::default().frame(v6()), &[0; 6]);
    assert_eq!(segment(&overlong, Checksum::Verify).tuple, v6());
    overlong[55] = 9;
    let error = parse(&overlong, Checksum::Verify).unwrap_err();
    assert_eq!(error, ParseError::Malformed("IPv6 header"));
}

#[test]
fn a_new_hop_limit_goes_into_a_header_that_still_sums() {
    for (tuple, at) in [(v4(), 22), (v6(), 21)] {
        let now = Instant::now();
        let (mut end, _) = accepted(tuple, &Config::default(), now);
        let mut metrics = neigh::Metrics::default();
        metrics.hop_limit = Some(7);
        end.tcp.set_metrics(&metrics);
        end.source.end = 10;
        let transmit = &end.poll(now)[0];
        let frame = [transmit.header(), pattern(0..10)].concat();
        assert_eq!((frame[at], segment(&frame, Checksum::Trusted).payload.len()), (7, 10));
    }
}
