//! The real port, and transfers against Linux's TCP, in private network namespaces.

mod fanout;
mod network;
mod port;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use network::{Host, LOOPBACK, VETH, echo, far_host, isolated, shell};
use socket2::{Domain, Socket, Type};
use uwarp_tcp_offload::port::{Guard, GuardOptions, Via};
use uwarp_tcp_offload::{Error, State, Tuple};

use crate::common::{Endpoint, pattern, tuple, v4, v6};

const BYTES: u64 = 8 << 20;

fn guard(tuple: Tuple) -> Guard {
    Guard::reserve(tuple.local, GuardOptions::default()).unwrap()
}

/// Sends the pattern to an echo, and checks what comes back.
fn expect_echo(host: &mut Host, end: Option<Endpoint>) -> Endpoint {
    let end = host.run(end, |end| {
        end.source.end = BYTES;
        if end.tcp.state() == State::Established {
            end.tcp.close();
        }
    });
    assert_eq!((end.tcp.error(), end.sink.read), (None, BYTES));
    end
}

fn kernel_segments_sent() -> String {
    let counters = std::fs::read_to_string("/proc/net/snmp").unwrap();
    let rows: Vec<_> = counters.lines().filter(|line| line.starts_with("Tcp:")).collect();
    let mut columns = rows[0].split(' ').zip(rows[1].split(' '));
    columns.find(|(name, _)| *name == "OutSegs").unwrap().1.into()
}

fn as_client(tuple: Tuple, loss: f64, prepare_far_host: &str) -> (Host, Endpoint) {
    let listener = far_host(|| {
        shell(prepare_far_host);
        TcpListener::bind(tuple.remote).unwrap()
    });
    let (_guard, mut host) = (guard(tuple), Host { loss, ..Host::new(VETH, Via::Link) });
    // A second handle keeps the far host alive until the last ACK.
    let server = listener.try_clone().unwrap();
    let server = echo(move || server.accept().unwrap().0);
    let end = host.connect(tuple);
    let end = expect_echo(&mut host, Some(end));
    assert_eq!(server.join().unwrap(), BYTES);
    assert_eq!(kernel_segments_sent(), "0");
    (host, end)
}

#[test]
fn connects_to_linux_over_ipv4_with_offloads() {
    isolated(|| assert!(as_client(v4(), 0.0, "").0.largest_frame > 1514));
}

#[test]
fn connects_to_linux_over_ipv6_under_loss() {
    isolated(|| assert!(as_client(v6(), 0.05, "").1.tcp.info().retransmissions > 0));
}

#[test]
fn connects_to_a_linux_that_offers_no_options_under_loss() {
    let plain = "cd /proc/sys/net/ipv4; for name in sack timestamps window_scaling ecn; do echo 0 > tcp_$name; done";
    isolated(|| assert_eq!(as_client(v4(), 0.01, plain).1.tcp.segment_size(), 1460));
}

#[test]
fn takes_frames_too_large_for_a_slot() {
    isolated(|| {
        let listener = TcpListener::bind("[::1]:5000").unwrap();
        shell("ip link set lo gso_max_size 200000");
        let server = thread::spawn(move || {
            let mut stream = listener.accept().unwrap().0;
            (0..8).for_each(|mib| stream.write_all(pattern(mib << 20..(mib + 1) << 20)).unwrap());
        });
        let tuple = tuple("[::1]:4000", "[::1]:5000");
        let (_guard, mut host) = (guard(tuple), Host::new(LOOPBACK, Via::HostStack));
        let end = host.run(Some(host.connect(tuple)), |end| {
            if end.tcp.is_read_finished() {
                end.tcp.close();
            }
        });
        server.join().unwrap();
        assert_eq!(end.sink.read, BYTES);
        assert!(host.largest_frame > 65_536, "{}", host.largest_frame);
    });
}

#[test]
fn accepts_from_linux_and_checks_sums_when_offloads_are_off() {
    isolated(|| {
        let client = far_host(|| {
            shell("ethtool -K far tx off rx off >/dev/null; echo 1 > /proc/sys/net/ipv4/tcp_ecn");
            Socket::new(Domain::IPV4, Type::STREAM, None).unwrap()
        });
        shell("ethtool -K near tx off rx off >/dev/null");
        let _far_host = client.try_clone().unwrap();
        let _guard = Guard::reserve("[::]:4000".parse().unwrap(), GuardOptions::default()).unwrap();
        let mut host = Host::new(VETH, Via::Link);
        let client = echo(move || {
            client.connect(&v4().local.into()).unwrap();
            client.into()
        });
        expect_echo(&mut host, None);
        assert_eq!(client.join().unwrap(), BYTES);
        assert!(host.verified_frames > 5000 && host.largest_frame == 1514);
        assert_eq!(kernel_segments_sent(), "0");
    });
}

#[test]
fn a_kernel_socket_on_the_same_host_is_reached_through_the_host_stack() {
    isolated(|| {
        for tuple in [tuple("127.0.0.1:4000", "127.0.0.1:5000"), tuple("[::1]:4000", "[::1]:5000")]
        {
            let (_guard, mut host) = (guard(tuple), Host::new(LOOPBACK, Via::HostStack));
            let refused = host.run(Some(host.connect(tuple)), |_| {});
            assert_eq!(refused.tcp.error(), Some(Error::Refused));

            let client = echo(move || TcpStream::connect(tuple.local).unwrap());
            expect_echo(&mut host, None);
            assert_eq!(client.join().unwrap(), BYTES);
        }
    });
}

#[test]
fn two_ports_on_one_host_meet_on_the_loopback_link() {
    isolated(|| {
        let ours = tuple("127.0.0.1:4000", "127.0.0.1:5000");
        let theirs = Tuple { local: ours.remote, remote: ours.local };
        let _guards = [guard(ours), guard(theirs)];
        let [mut host, mut other] = [(); 2].map(|()| Host::new(LOOPBACK, Via::Link));
        other.sender.set_filter([5000], &[]).unwrap();
        let server = thread::spawn(move || expect_echo(&mut other, None));
        let end = host.connect(ours);
        expect_echo(&mut host, Some(end));
        server.join().unwrap();
        assert_eq!(kernel_segments_sent(), "0");
    });
}

#[test]
fn lone_messages_to_a_linux_that_delays_its_acks_are_not_resent_again_and_again() {
    const MESSAGES: u64 = 12;
    isolated(|| {
        let listener = far_host(|| TcpListener::bind(v4().remote).unwrap());
        let server = listener.try_clone().unwrap();
        thread::spawn(move || {
            let mut stream = Socket::from(server.accept().unwrap().0);
            while stream.set_tcp_quickack(false).is_ok() && stream.read(&mut [0; 64]).unwrap() > 0 {
            }
        });
        let (_guard, mut host) = (guard(v4()), Host::new(VETH, Via::Link));
        let end = host.run(Some(host.connect(v4())), |end| match end.tcp.acknowledged().0 {
            done if done == 64 * MESSAGES => end.tcp.close(),
            done => end.source.end = done + 64,
        });
        assert!(end.tcp.info().retransmissions < MESSAGES / 2, "{:?}", end.tcp.info());
    });
}
