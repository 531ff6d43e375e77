//! Two live TCP connections, with the fuzzer as the network between them. It drops, repeats,
//! edits and forges their frames, and quotes them in ICMP messages.

#![no_main]

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use arbitrary::Arbitrary;
use clock::Instant;
use iwarp::port_mapper::Message;
use neigh::{Dst, IfIndex, Mac, Mtu};
use smoltcp::wire::{Ipv4Packet, Ipv6Packet};
use tcp_offload::{
    Budget, Checksum, Config, Connection, Offset, Packet, Reader, Secret, Tuple, Udp,
};

const ETHERNET: usize = 14;
const BUDGET: usize = 1 << 20;
/// The most frames that wait for delivery in one direction.
const QUEUE: usize = 48;

#[derive(Arbitrary, Debug)]
struct Script<'a> {
    ipv6: bool,
    window: u16,
    steps: Vec<(bool, Step<'a>)>,
}

/// What happens next at one end, or to the oldest frame on its way there.
#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Deliver(u8),
    Drop,
    Repeat,
    Postpone,
    Flip { at: u8, bits: u8 },
    Shift { at: u8, by: i16 },
    Options(&'a [u8]),
    Truncate(u8),
    Icmp { head: &'a [u8], quoted: u8 },
    Raw(&'a [u8]),
    Write(u16),
    Room(u16),
    Wait(u16),
    Timer,
    Mtu(u16),
    Close,
    Abort,
    Trial { tentative: bool },
}

fn read_udp(frame: &[u8]) {
    if let Ok(Udp::Datagram { datagram, .. } | Udp::Undelivered(datagram)) =
        tcp_offload::parse_udp(frame, Checksum::Trusted)
        && let Ok(message) = Message::parse(datagram.payload)
    {
        assert_eq!(Message::parse(&message.to_bytes()), Ok(message));
    }
}

/// Takes so many more bytes, and then stalls.
struct Room(usize);

impl Reader for Room {
    fn read(&mut self, bytes: &[u8]) -> usize {
        let taken = self.0.min(bytes.len());
        self.0 -= taken;
        taken
    }
}

struct End {
    tcp: Option<Connection>,
    dst: Dst,
    written: Offset,
    closed: bool,
    room: Room,
    inbox: VecDeque<Vec<u8>>,
}

struct Network {
    ends: [End; 2],
    config: Config,
    secret: Secret,
    ipv6: bool,
    now: Instant,
}

impl Network {
    fn new(script: &Script, budget: Budget) -> Self {
        let addresses =
            if script.ipv6 { ["2001:db8::1", "2001:db8::2"] } else { ["192.0.2.1", "192.0.2.2"] };
        let addresses: [IpAddr; 2] = addresses.map(|text| text.parse().unwrap());
        let mut ends = [0, 1].map(|side| End {
            tcp: None,
            dst: Dst {
                interface: IfIndex(2),
                source: addresses[side],
                next_hop: addresses[1 - side],
                source_mac: Mac([2; 6]),
                next_hop_mac: Mac([2; 6]),
                mtu: Mtu(1500),
                local: false,
            },
            written: Offset(0),
            closed: false,
            room: Room(usize::MAX),
            inbox: VecDeque::new(),
        });
        let now = Instant::now();
        let receive_window = 4096 + 16 * u32::from(script.window);
        let config = Config { budget, receive_window, ..Config::default() };
        let secret = Secret::new([7; 16], now);
        let [local, remote] = addresses.map(|ip| SocketAddr::new(ip, 7471));
        let tuple = Tuple::new(local, remote);
        ends[0].tcp = Some(Connection::connect(tuple, &ends[0].dst, &config, &secret, now));
        Self { ends, config, secret, ipv6: script.ipv6, now }
    }

    fn tcp_start(&self) -> usize {
        ETHERNET + if self.ipv6 { 40 } else { 20 }
    }

    fn step(&mut self, side: usize, step: &Step) {
        let (tcp_start, end) = (self.tcp_start(), &mut self.ends[side]);
        match (step, end.inbox.front_mut(), &mut end.tcp) {
            (Step::Deliver(count), ..) => {
                for _ in 0..=count % 16 {
                    let Some(frame) = self.ends[side].inbox.pop_front() else { break };
                    self.receive(side, &frame);
                }
            }
            (Step::Drop, ..) => drop(end.inbox.pop_front()),
            (Step::Repeat, Some(frame), _) => {
                let copy = frame.clone();
                end.inbox.push_front(copy);
            }
            (Step::Postpone, Some(_), _) => end.inbox.rotate_left(1),
            (&Step::Flip { at, bits }, Some(frame), _) => {
                let at = usize::from(at) % frame.len();
                frame[at] ^= bits;
            }
            // Every sequence number, SACK edge and timestamp of ours is an aligned word.
            (&Step::Shift { at, by }, Some(frame), _) => {
                let rest = frame.get_mut(tcp_start + 4 * usize::from(at % 15)..);
                if let Some(word) = rest.and_then(|rest| rest.first_chunk_mut()) {
                    *word = u32::from_be_bytes(*word).wrapping_add_signed(by.into()).to_be_bytes();
                }
            }
            (Step::Options(options), Some(frame), _) if frame.len() >= tcp_start + 20 => {
                let words = options.len().min(40) / 4;
                frame.splice(tcp_start + 20..tcp_start + 20, options[..4 * words].iter().copied());
                frame[tcp_start + 12] = (5 + words as u8) << 4;
                fit_length(frame, self.ipv6);
            }
            (&Step::Truncate(length), Some(frame), _) => {
                frame.truncate(tcp_start + usize::from(length));
                fit_length(frame, self.ipv6);
            }
            (&Step::Icmp { head, quoted }, Some(frame), _) => {
                let message = icmp_about(frame, self.ipv6, head, quoted.into());
                self.receive(1 - side, &message);
            }
            (Step::Raw(frame), ..) => {
                _ = tcp_offload::parse(frame, Checksum::Verify);
                self.receive(side, frame);
            }
            (&Step::Write(bytes), ..) if !end.closed => end.written.0 += u64::from(bytes),
            (&Step::Room(bytes), _, Some(tcp)) => {
                end.room = Room(bytes.into());
                tcp.resume(&mut end.room);
            }
            (&Step::Wait(ticks), ..) => self.now += Duration::from_micros(16) * ticks.into(),
            (Step::Timer, _, Some(tcp)) => self.now = tcp.poll_timeout().unwrap_or(self.now),
            (&Step::Mtu(mtu), _, Some(tcp)) => {
                tcp.set_dst(&Dst { mtu: Mtu(mtu.into()), ..end.dst }, self.now);
            }
            (&Step::Trial { tentative }, _, Some(tcp)) => {
                tcp.try_dst(&end.dst, self.now);
                if tentative {
                    tcp.mark_dst_tentative(self.now);
                }
            }
            (Step::Close, _, Some(tcp)) => {
                end.closed = true;
                tcp.close();
            }
            (Step::Abort, _, Some(tcp)) => tcp.abort(),
            _ => {}
        }
    }

    fn receive(&mut self, side: usize, frame: &[u8]) {
        let mut frame = frame.to_vec();
        if let Some(Ok(mut ip)) = frame.get_mut(ETHERNET..).map(Ipv4Packet::new_checked)
            && ip.version() == 4
        {
            ip.fill_checksum();
        }
        let end = &mut self.ends[side];
        match (tcp_offload::parse(&frame, Checksum::Trusted), &mut end.tcp) {
            (Ok(Packet::Tcp(segment)), Some(tcp)) => {
                tcp.accepts_new_syn(&segment);
                tcp.handle_segment(&segment, self.now, &mut end.room);
            }
            (Ok(Packet::Tcp(syn)), tcp) if syn.is_syn() => {
                let (config, secret) = (&self.config, &self.secret);
                *tcp = Some(Connection::accept(&syn, &end.dst, config, secret, self.now));
            }
            (Ok(Packet::Tcp(stray)), _) => _ = tcp_offload::reset_for(&stray, end.dst.interface),
            (Ok(Packet::Icmp(notice)), Some(tcp)) => _ = tcp.is_in_flight(notice.seq),
            (Err(_), _) => read_udp(&frame),
            _ => {}
        }
        self.transmit(side);
    }

    /// Sends all that is due, which must be finite, of the stream, and well formed.
    fn transmit(&mut self, side: usize) {
        let [end, peer] = self.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        let Some(tcp) = &mut end.tcp else { return };
        for round in 0.. {
            while let Some(transmit) = tcp.poll_transmit(self.now, &end.written) {
                let bytes = &transmit.payload;
                let kept = tcp.acknowledged() <= bytes.start && bytes.end <= end.written;
                let probe = bytes.end == tcp.acknowledged() && transmit.payload_len() == 1;
                assert!(bytes.is_empty() || kept || probe, "{bytes:?} is not in the stream");
                let payload = vec![0; transmit.payload_len()];
                let room = QUEUE.saturating_sub(peer.inbox.len());
                for frame in transmit.wire_frames(&payload).take(room) {
                    tcp_offload::parse(&frame, Checksum::Trusted).expect("our own frame");
                    peer.inbox.push_back(frame);
                }
            }
            if tcp.poll_timeout().is_none_or(|deadline| deadline > self.now) {
                break;
            }
            assert!(round < 16, "the timer does not move on");
            tcp.handle_timeout(self.now);
        }
        assert!(tcp.acknowledged() <= tcp.sent() && tcp.sent() <= end.written);
    }
}

/// Makes the IP header state the length that the frame has.
fn fit_length(frame: &mut [u8], ipv6: bool) {
    let ip = &mut frame[ETHERNET..];
    let length = ip.len() as u16;
    if ipv6 {
        Ipv6Packet::new_unchecked(ip).set_payload_len(length.wrapping_sub(40));
    } else {
        Ipv4Packet::new_unchecked(ip).set_total_len(length);
    }
}

/// A router's message to the sender of `frame`: `head`, then `quoted` bytes of the packet.
fn icmp_about(frame: &[u8], ipv6: bool, head: &[u8], quoted: usize) -> Vec<u8> {
    let mut message = frame[..ETHERNET + if ipv6 { 40 } else { 20 }].to_vec();
    if ipv6 {
        let mut ip = Ipv6Packet::new_unchecked(&mut message[ETHERNET..]);
        ip.set_dst_addr(ip.src_addr());
        ip.set_src_addr("fe80::1".parse().unwrap());
        ip.set_next_header(smoltcp::wire::IpProtocol::Icmpv6);
        ip.set_hop_limit(255);
    } else {
        let mut ip = Ipv4Packet::new_unchecked(&mut message[ETHERNET..]);
        ip.set_dst_addr(ip.src_addr());
        ip.set_next_header(smoltcp::wire::IpProtocol::Icmp);
    }
    message.extend(head.iter().chain(frame[ETHERNET..].iter().take(quoted)));
    fit_length(&mut message, ipv6);
    message
}

libfuzzer_sys::fuzz_target!(|script: Script| {
    let budget = Budget::new(BUDGET);
    let mut network = Network::new(&script, budget.clone());
    for (side, step) in &script.steps {
        network.transmit(0);
        network.transmit(1);
        network.step(usize::from(*side), step);
    }
    drop(network);
    assert_eq!(budget.available(), BUDGET, "held bytes were not given back");
});
