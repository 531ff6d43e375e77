//! Transfers against smoltcp's TCP socket, in virtual time.

use std::time::Duration;

use clock::Instant;
use smoltcp::iface::{self, Interface, SocketSet};
use smoltcp::phy::{self, Device, DeviceCapabilities, Medium};
use smoltcp::socket::tcp;
use smoltcp::wire::{HardwareAddress, IpCidr};
use uwarp_tcp_offload::{Checksum, Config, Connection, Reader, State, Tuple};

use crate::common::{Endpoint, OUR_MAC, PEER_MAC, Sink, dst, pattern, secret, segment, v4, v6};
use crate::simulation::link::{Link, Path};

const BYTES: u64 = 400_000;

/// smoltcp sees bare IP packets, which spares it the search for our MAC.
struct Cable {
    inbound: Link,
    outbound: Link,
    now: Instant,
}

struct Received(Vec<u8>);
struct Outbound<'a>(&'a mut Cable);

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, take: F) -> R {
        take(&self.0[14..])
    }
}

impl phy::TxToken for Outbound<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, fill: F) -> R {
        let mut packet = vec![0; len];
        let result = fill(&mut packet);
        let ethertype = if packet[0] >> 4 == 4 { [0x08, 0x00] } else { [0x86, 0xdd] };
        self.0
            .outbound
            .send([&OUR_MAC.0[..], &PEER_MAC.0, &ethertype, &packet].concat(), self.0.now);
        result
    }
}

impl Device for Cable {
    type RxToken<'a> = Received;
    type TxToken<'a> = Outbound<'a>;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Received, Outbound<'_>)> {
        Some((Received(self.inbound.receive(self.now)?), Outbound(self)))
    }

    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<Outbound<'_>> {
        Some(Outbound(self))
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, 1500);
        capabilities
    }
}

/// Each end sends the pattern and closes.
fn exchange(tuple: Tuple, we_connect: bool, loss: f64) {
    let start = Instant::now();
    let [inbound, outbound] = [1, 2].map(|seed| Link::new(Path { loss, ..Path::LAN }, seed, start));
    let mut cable = Cable { inbound, outbound, now: start };
    let mut interface = Interface::new(
        iface::Config::new(HardwareAddress::Ip),
        &mut cable,
        smoltcp::time::Instant::ZERO,
    );
    interface.update_ip_addrs(|list| list.push(IpCidr::new(tuple.remote.ip().into(), 24)).unwrap());
    let buffer = || tcp::SocketBuffer::new(vec![0; 100_000]);
    let mut socket = tcp::Socket::new(buffer(), buffer());
    let (path, config, key) = (dst(tuple), Config::default(), secret(0, start));
    let mut ours = None;
    if we_connect {
        socket.listen(tuple.remote.port()).unwrap();
        ours = Some(Endpoint::new(Connection::connect(tuple, &path, &config, &key, start)));
    } else {
        socket.connect(interface.context(), tuple.local, tuple.remote.port()).unwrap();
    }
    let mut sockets = SocketSet::new(Vec::new());
    let handle = sockets.add(socket);
    let (mut sink, mut written) = (Sink::default(), 0);

    for tick in 0..600_000 {
        let now = start + Duration::from_micros(500 * tick);
        cable.now = now;
        interface.poll(
            smoltcp::time::Instant::from_micros(500 * tick as i64),
            &mut cable,
            &mut sockets,
        );
        let socket = sockets.get_mut::<tcp::Socket>(handle);
        while socket.can_recv() {
            socket.recv(|bytes| (sink.read(bytes), ())).unwrap();
        }
        written += socket.send_slice(pattern(written..BYTES)).unwrap_or(0) as u64;
        if written == BYTES {
            socket.close();
        }

        while let Some(frame) = cable.outbound.receive(now) {
            let segment = segment(&frame, Checksum::Verify);
            match &mut ours {
                Some(end) => end.receive(&segment, now),
                None => {
                    ours =
                        Some(Endpoint::new(Connection::accept(&segment, &path, &config, &key, now)))
                }
            }
        }
        let Some(end) = &mut ours else { continue };
        if end.tcp.state() == State::Established {
            end.source.end = BYTES;
            end.tcp.close();
        }
        end.wire_frames(now).into_iter().for_each(|frame| cable.inbound.send(frame, now));
        if matches!(end.tcp.state(), State::TimeWait | State::Closed) {
            assert_eq!((end.tcp.error(), end.sink.read, sink.read), (None, BYTES, BYTES));
            return;
        }
    }
    panic!("stuck: {:?}", ours.map(|end| end.tcp.info()));
}

#[test]
fn exchanges_data_as_client_and_as_server() {
    for (tuple, we_connect) in [(v4(), true), (v4(), false), (v6(), true), (v6(), false)] {
        exchange(tuple, we_connect, 0.0);
    }
}

#[test]
fn exchanges_data_under_loss() {
    exchange(v4(), true, 0.02);
    exchange(v6(), false, 0.02);
}
