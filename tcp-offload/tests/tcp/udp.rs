//! UDP frames, against pnet.

use pnet::packet::ip::IpNextHeaderProtocols::{Icmp, Icmpv6};
use uwarp_tcp_offload::{Checksum, Datagram, ParseError, Tuple, Udp, parse, parse_udp};

use crate::common::{OUR_MAC, PEER_MAC, v4, v6};
use crate::forge;

#[test]
fn a_datagram_is_read_and_written_as_pnet_has_it() {
    for (tuple, udp_start) in [(v4(), 34), (v6(), 54)] {
        let mut frame = forge::udp(tuple, b"seven b");
        let (source_mac, destination_mac) = (PEER_MAC, OUR_MAC);
        let datagram = Datagram { tuple, payload: b"seven b" };
        let read = parse_udp(&frame, Checksum::Verify);
        assert_eq!(read, Ok(Udp::Datagram { datagram, source_mac, destination_mac }));
        assert_eq!(parse(&frame, Checksum::Verify).unwrap_err(), ParseError::Unrelated);

        let tuple = Tuple { local: tuple.remote, remote: tuple.local };
        let ours = Datagram { tuple, ..datagram }.frame(PEER_MAC, OUR_MAC, 255).unwrap();
        assert_eq!((&ours[..14], &ours[udp_start..]), (&frame[..14], &frame[udp_start..]));
        assert_eq!(parse_udp(&ours, Checksum::Verify), read);

        frame[udp_start + 8] ^= 1;
        assert_eq!(parse_udp(&frame, Checksum::Verify), Err(ParseError::Checksum("UDP")));
    }
}

#[test]
fn an_unreachable_port_gives_back_the_datagram() {
    for (tuple, icmp, kind) in [(v4(), Icmp, [3, 3]), (v6(), Icmpv6, [1, 4])] {
        let datagram = Datagram { tuple, payload: b"anyone?" };
        let sent = datagram.frame(OUR_MAC, PEER_MAC, 64).unwrap();
        let error = [&kind[..], &[0; 6], &sent[14..]].concat();
        let frame = forge::frame(tuple.remote.ip(), tuple.local.ip(), icmp, &error);
        assert_eq!(parse_udp(&frame, Checksum::Verify), Ok(Udp::Undelivered(datagram)));
        assert_eq!(parse(&frame, Checksum::Verify).unwrap_err(), ParseError::Unrelated);
    }
}
