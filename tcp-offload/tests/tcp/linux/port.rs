//! The filter, the guard and the question to sock_diag.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::BorrowedFd;

use clock::Instant;
use rustix::io::{FdFlags, fcntl_getfd};
use rustix::net::sockopt::set_socket_recv_buffer_size;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use socket2::{Domain, Protocol, Socket, Type};
use uwarp_tcp_offload::port::{self, Guard, GuardOptions, Via, kernel_owns};
use uwarp_tcp_offload::{Packet, Tuple, parse};

use super::network::{Host, LOOPBACK, PATIENCE, SLOTS, VETH, far_host, isolated, shell};
use crate::common::{ms, tuple, v4, v6};
use crate::forge::{self, Tcp};
use crate::frames::{icmp, redirect_v6};

/// Our port, and a way to put any frame on the link to it.
pub(super) struct Bench {
    pub(super) host: Host,
    far: Socket,
}

impl Bench {
    const MARKER: u16 = 9;

    pub(super) fn new() -> Self {
        stay_on_this_processor();
        let far = far_host(|| {
            let socket = Socket::new(Domain::PACKET, Type::RAW, Some(Protocol::from(0))).unwrap();
            let mut storage = socket2::SockAddrStorage::zeroed();
            // SAFETY: `sockaddr_ll` is a socket address type, and the length given is its own.
            let address = unsafe {
                let link = storage.view_as::<libc::sockaddr_ll>();
                (link.sll_family, link.sll_ifindex) = (libc::AF_PACKET as u16, 78);
                socket2::SockAddr::new(storage, size_of::<libc::sockaddr_ll>() as u32)
            };
            socket.bind(&address).unwrap();
            socket
        });
        Self { host: Host::new(VETH, Via::Link), far }
    }

    pub(super) fn allow(&self, ports: impl IntoIterator<Item = u16>) {
        self.host.sender.set_filter(ports.into_iter().chain([Self::MARKER]), &[]).unwrap();
    }

    /// Sends the frame and then one that is sure to pass, so that no answer needs a timeout.
    pub(super) fn passes(&mut self, frame: &[u8]) -> bool {
        let marker = to_port(v4(), Self::MARKER);
        self.far.send(frame).unwrap();
        self.far.send(&marker).unwrap();
        let (start, mut seen) = (Instant::now(), false);
        while start.elapsed() < PATIENCE {
            match self.host.next_frame() {
                Some((bytes, _)) if bytes == marker => return seen,
                Some(_) => seen = true,
                None => self.host.wait(ms(10)),
            }
        }
        panic!("the marker did not arrive");
    }
}

/// Frames keep their order only if one processor delivers them all.
fn stay_on_this_processor() {
    let mut processor = CpuSet::new();
    processor.set(sched_getcpu());
    sched_setaffinity(None, &processor).unwrap();
}

pub(super) fn to_port(mut tuple: Tuple, port: u16) -> Vec<u8> {
    tuple.local.set_port(port);
    Tcp::default().frame(tuple)
}

#[test]
fn the_filter_looks_behind_a_hop_by_hop_header() {
    isolated(|| {
        let mut bench = Bench::new();
        bench.allow([4000]);
        for padding in [&[0; 6][..], &[0; 22]] {
            let frames = [4000, 4001].map(|it| forge::with_hop_by_hop(&to_port(v6(), it), padding));
            assert_eq!(frames.map(|frame| bench.passes(&frame)), [true, false]);
        }
    });
}

#[test]
fn the_filter_looks_behind_ipv4_options() {
    isolated(|| {
        let mut bench = Bench::new();
        bench.allow([4000]);
        let with_options = |port| {
            let frame = to_port(v4(), port);
            // Where the port would be without them, they hold the number of the other one.
            let options = [&[1, 1][..], &(8001 - port).to_be_bytes()].concat();
            [&frame[..14], &[0x46], &frame[15..34], &options, &frame[34..]].concat()
        };
        assert_eq!([4000, 4001].map(|port| bench.passes(&with_options(port))), [true, false]);
    });
}

#[test]
fn the_filter_takes_udp_to_the_admitted_port_alone() {
    isolated(|| {
        let mut bench = Bench::new();
        bench.host.sender.admit_udp(4000).unwrap();
        bench.allow([5000]);
        for tuple in [v4(), v6()] {
            let back = Tuple { local: tuple.remote, remote: tuple.local };
            assert!(bench.passes(&forge::udp(tuple, b"ask")));
            assert!(!bench.passes(&forge::udp(back, b"ask")));
            assert!(!bench.passes(&to_port(tuple, 4000)));
        }
    });
}

#[test]
fn the_filter_takes_our_ports_and_icmp_errors_and_nothing_else() {
    isolated(|| {
        let mut bench = Bench::new();
        bench.allow([4000, 7000]);
        for tuple in [v4(), v6()] {
            let passed =
                [3999, 4000, 4001, 5000, 7000].map(|port| bench.passes(&to_port(tuple, port)));
            assert_eq!(passed, [false, true, false, false, true]);
        }
        for (kind, wanted) in [(3, true), (5, true), (11, true), (0, false), (8, false)] {
            assert_eq!(
                bench.passes(&icmp(v4(), "192.0.2.2", &[kind, 0, 0, 0, 0, 0, 0, 0])),
                wanted
            );
        }
        for (kind, wanted) in [(1, true), (2, true), (3, true), (129, false), (136, false)] {
            assert_eq!(
                bench.passes(&icmp(v6(), "2001:db8::2", &[kind, 0, 0, 0, 0, 0, 0, 0])),
                wanted
            );
        }
        assert!(bench.passes(&redirect_v6("fe80::1", "fe80::2", "2001:db8::2")));

        let good = to_port(v4(), 4000);
        for (index, byte, what) in
            [(5, 9, "another MAC"), (20, 0x20, "a fragment"), (23, 17, "UDP")]
        {
            let mut frame = good.clone();
            frame[index] = byte;
            assert!(!bench.passes(&frame), "{what}");
        }
        assert!(
            !bench.passes(&[&good[..12], &[0x81, 0, 0, 5], &good[12..]].concat()),
            "a VLAN tag"
        );

        bench.host.sender.set_filter([4000], &[VETH]).unwrap();
        bench.far.send(&good).unwrap();
        bench.host.wait(ms(50));
        assert!(bench.host.next_frame().is_none());
    });
}

#[test]
fn the_filter_holds_any_number_of_ports_and_narrows_again() {
    isolated(|| {
        let mut bench = Bench::new();
        let scattered = (10_000..60_000).step_by(5);
        bench.allow(scattered.clone());
        assert!(scattered.step_by(97).all(|port| bench.passes(&to_port(v4(), port))));
        bench.allow([]);
        assert!(!bench.passes(&to_port(v4(), 10_000)));
        for port in 65_000..=65_535 {
            bench.allow([port]);
            assert!(bench.passes(&to_port(v4(), port)));
        }
        assert!(!bench.passes(&to_port(v4(), 65_000)));
    });
}

#[test]
fn a_full_ring_drops_frames_and_carries_on() {
    isolated(|| {
        let mut bench = Bench::new();
        (bench.host.receiver, bench.host.sender) = port::open(4).unwrap();
        bench.allow([4000]);
        for seq in 0..10 {
            bench.far.send(&Tcp { seq, ..Tcp::default() }.frame(v4())).unwrap();
        }
        bench.host.wait(PATIENCE);
        let frames = std::iter::from_fn(|| bench.host.next_frame());
        let numbers = frames.map(|(bytes, checksum)| match parse(&bytes, checksum) {
            Ok(Packet::Tcp(segment)) => segment.seq.0,
            other => panic!("{other:?}"),
        });
        assert!(numbers.take(4).eq(0..4));
        assert!(bench.passes(&to_port(v4(), 4000)));
    });
}

#[test]
fn the_port_refuses_bad_use_and_is_not_inherited() {
    isolated(|| {
        assert_eq!(port::open(0).unwrap_err().kind(), ErrorKind::InvalidInput);
        let host = Host::new(LOOPBACK, Via::Link);
        let syn = host.connect(v4()).poll(Instant::now()).remove(0);
        let too_long = host.sender.send(&syn, &[std::io::IoSlice::new(b"x")], Via::Link);
        assert_eq!(too_long.unwrap_err().kind(), ErrorKind::InvalidInput);

        assert_eq!(host.sender.descriptors().count(), 3);
        for fd in host.sender.descriptors() {
            // SAFETY: the sender keeps the descriptor open.
            assert_eq!(fcntl_getfd(unsafe { BorrowedFd::borrow_raw(fd) }), Ok(FdFlags::CLOEXEC));
        }
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let ring = maps.split_once("socket:[").unwrap().1;
        assert!(ring.lines().find(|line| line.starts_with("VmFlags")).unwrap().contains(" dc"));
    });
}

fn connect_error(address: &str) -> ErrorKind {
    TcpStream::connect_timeout(&address.parse().unwrap(), ms(100)).unwrap_err().kind()
}

#[test]
fn a_guard_keeps_the_kernel_silent_on_exactly_its_addresses() {
    use ErrorKind::{ConnectionRefused as Refused, TimedOut as Silent};
    isolated(|| {
        for (address, v6_only, expected) in [
            ("127.0.0.1:4000", false, [Silent, Refused]),
            ("[::ffff:127.0.0.1]:4000", false, [Silent, Refused]),
            ("[::]:4000", false, [Silent, Silent]),
            ("[::]:4000", true, [Refused, Silent]),
        ] {
            let options = GuardOptions { v6_only, ..GuardOptions::default() };
            let guard = Guard::reserve(address.parse().unwrap(), options).unwrap();
            assert_eq!(["127.0.0.1:4000", "[::1]:4000"].map(connect_error), expected, "{address}");
            drop(guard);
        }
        shell("ip addr add fe80::1/64 dev lo nodad");
        let _guard =
            Guard::reserve("[fe80::1%1]:4000".parse().unwrap(), GuardOptions::default()).unwrap();
        assert_eq!(connect_error("[fe80::1%1]:4000"), Silent);
    });
}

#[test]
fn guards_and_kernel_sockets_exclude_each_other() {
    isolated(|| {
        let reuse = GuardOptions { reuse_address: true, ..GuardOptions::default() };
        let any: SocketAddr = "127.0.0.1:0".parse().unwrap();
        let guard = Guard::reserve(any, reuse).unwrap();
        assert_eq!(TcpListener::bind(guard.local_addr()).unwrap_err().kind(), ErrorKind::AddrInUse);
        let listener = TcpListener::bind(any).unwrap();
        for (address, expected) in [
            (guard.local_addr(), ErrorKind::AddrInUse),
            (listener.local_addr().unwrap(), ErrorKind::AddrInUse),
            (v4().local, ErrorKind::AddrNotAvailable),
        ] {
            assert_eq!(Guard::reserve(address, reuse).unwrap_err().kind(), expected);
        }
    });
}

#[test]
fn the_kernel_owns_its_connections_but_not_what_only_a_listener_matches() {
    isolated(|| {
        let listener = TcpListener::bind("[::]:4000").unwrap();
        for (local, stranger) in [("127.0.0.1:4000", "127.0.0.1:1"), ("[::1]:4000", "[::1]:1")] {
            let client = TcpStream::connect(local).unwrap();
            let _accepted = listener.accept().unwrap();
            let live = tuple(local, &client.local_addr().unwrap().to_string());
            let tuples = [live, tuple(local, stranger), tuple(stranger, local)];
            assert_eq!(
                tuples.map(|tuple| kernel_owns(tuple, LOOPBACK).unwrap()),
                [true, false, false]
            );
        }
    });
}

#[test]
fn a_kept_frame_is_neither_overwritten_nor_read_again() {
    isolated(|| {
        let mut bench = Bench::new();
        bench.allow([4000]);
        let (first, later) = (to_port(v4(), 4000), to_port(v6(), 4000));
        bench.far.send(&first).unwrap();
        bench.host.wait(PATIENCE);
        let kept = bench.host.receiver.next_frame().unwrap().hold();

        for _ in 1..SLOTS {
            bench.far.send(&later).unwrap();
            bench.host.wait(PATIENCE);
            assert_eq!(bench.host.next_frame().unwrap().0, later);
        }
        bench.far.send(&later).unwrap();
        bench.host.wait(ms(50));
        assert!(bench.host.next_frame().is_none());
        assert_eq!(kept.get().bytes(), first);
        drop(kept);
        assert!(bench.passes(&later));
    });
}

/// The engine's ring, on the loopback interface, which carries frames of any size.
fn host_on_loopback() -> Host {
    let mut host = Host::new(LOOPBACK, Via::Link);
    (host.receiver, host.sender) = port::open_for_host().unwrap();
    host.sender.set_filter([4000], &[]).unwrap();
    host
}

/// Sends the host a frame with `len` bytes of payload, all of them `byte`.
fn send_to_self(host: &Host, byte: u8, len: usize) -> Vec<u8> {
    let mut frame = Tcp { payload: &vec![byte; len], ..Tcp::default() }.frame(v4());
    frame[..6].fill(0);
    host.sender.send_frame(LOOPBACK, &frame).unwrap();
    host.wait(PATIENCE);
    frame
}

#[test]
fn frames_of_every_size_come_whole_and_in_order_and_can_be_kept() {
    isolated(|| {
        stay_on_this_processor();
        let mut host = host_on_loopback();
        let lengths = (9100..9400).step_by(7).chain([0, 65_400, 1, 20_000, 65_400].repeat(20));
        for _lap in 0..4 {
            let frames = (0..).zip(lengths.clone()).map(|(n, len)| send_to_self(&host, n, len));
            let sent: Vec<_> = frames.collect();
            let mut kept = Vec::new();
            while kept.len() < sent.len() {
                host.wait(PATIENCE);
                kept.push(host.receiver.next_frame().unwrap().hold());
            }
            assert!(kept.iter().map(|frame| frame.get().bytes()).eq(&sent));
        }
        assert_eq!(host.sender.ring_drops(), 0);
    });
}

#[test]
fn a_large_frame_that_finds_the_queue_full_is_counted_and_holds_up_no_other() {
    isolated(|| {
        stay_on_this_processor();
        let mut host = host_on_loopback();
        set_socket_recv_buffer_size(&host.receiver, 1).unwrap();
        let sent = [(1, 65_400), (2, 65_400), (3, 10)].map(|(n, len)| send_to_self(&host, n, len));
        assert_eq!(host.next_frame().unwrap().0, sent[0]);
        assert_eq!(host.next_frame().unwrap().0, sent[2]);
        assert_eq!(host.sender.ring_drops(), 1);
        let again = send_to_self(&host, 4, 65_400);
        assert_eq!(host.next_frame().unwrap().0, again);
    });
}
