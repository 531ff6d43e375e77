//! The cost of TCP input and output and of a header rewrite, with no system call.

use std::hint::black_box;
use std::time::Duration;

use clock::Instant;
use criterion::{Criterion, criterion_group, criterion_main};
use neigh::{Dst, IfIndex, Mac, Mtu};
use uwarp_tcp_offload::{
    Checksum, Config, Connection, Offset, Packet, Reader, Secret, Segment, Transmit, Tuple, parse,
};

struct Discard;

impl Reader for Discard {
    fn read(&mut self, bytes: &[u8]) -> usize {
        black_box(bytes).len()
    }
}

/// Two connected ends. The client sends, and the server acknowledges.
struct Pair {
    client: Connection,
    server: Connection,
    dst: Dst,
    written: Offset,
    /// Stands for the ring: only the headers are written, since no one looks at the payload.
    slot: Vec<u8>,
    now: Instant,
}

fn receive<'a>(slot: &'a mut [u8], transmit: &Transmit) -> Segment<'a> {
    let header = transmit.header();
    slot[..header.len()].copy_from_slice(header);
    match parse(&slot[..header.len() + transmit.payload_len()], Checksum::Trusted) {
        Ok(Packet::Tcp(segment)) => segment,
        other => panic!("not a segment: {other:?}"),
    }
}

impl Pair {
    fn new() -> Self {
        let tuple = Tuple::new(([192, 0, 2, 1], 4000).into(), ([192, 0, 2, 2], 5000).into());
        let dst = Dst {
            interface: IfIndex(2),
            source: tuple.local.ip(),
            next_hop: tuple.remote.ip(),
            source_mac: Mac([2; 6]),
            next_hop_mac: Mac([4; 6]),
            mtu: Mtu(1500),
            local: false,
        };
        let (now, config, mut slot) = (Instant::now(), Config::default(), vec![0; 1 << 16]);
        let secret = Secret::new([0; 16], now);
        let mut client = Connection::connect(tuple, &dst, &config, &secret, now);
        let syn = client.poll_transmit(now, &Offset(0)).unwrap();
        let server = Connection::accept(&receive(&mut slot, &syn), &dst, &config, &secret, now);
        let mut pair = Self { client, server, dst, written: Offset(0), slot, now };
        pair.acknowledge();
        pair
    }

    fn send(&mut self, bytes: u64) -> Option<Transmit> {
        self.written.0 += bytes;
        self.client.poll_transmit(self.now, &self.written)
    }

    fn deliver(&mut self, transmit: &Transmit) {
        self.server.handle_segment(&receive(&mut self.slot, transmit), self.now, &mut Discard);
    }

    fn acknowledge(&mut self) {
        self.server.ack_now();
        let ack = self.server.poll_transmit(self.now, &Offset(0)).unwrap();
        self.client.handle_segment(&receive(&mut self.slot, &ack), self.now, &mut Discard);
    }

    /// Sends `count` small messages in batches, and returns the time of output and of input.
    fn time_messages(&mut self, count: u64) -> [Duration; 2] {
        const BATCH: u64 = 64;
        let (mut times, mut frames) = ([Duration::ZERO; 2], Vec::new());
        for first in (0..count).step_by(BATCH as usize) {
            let start = Instant::now();
            frames.extend((first..count.min(first + BATCH)).map(|_| self.send(64).unwrap()));
            let sent = Instant::now();
            frames.drain(..).for_each(|frame| self.deliver(&frame));
            times = [times[0] + (sent - start), times[1] + sent.elapsed()];
            self.acknowledge();
        }
        times
    }
}

fn tcp(criterion: &mut Criterion) {
    for (index, name) in ["tcp/output/64 B", "tcp/parse and input/64 B"].into_iter().enumerate() {
        let mut pair = Pair::new();
        criterion.bench_function(name, |bench| {
            bench.iter_custom(|count| pair.time_messages(count)[index])
        });
    }
    for (bytes, name) in [(64, "tcp/data and ack/64 B"), (65_160, "tcp/data and ack/64 KiB")] {
        let mut pair = Pair::new();
        criterion.bench_function(name, |bench| {
            bench.iter(|| {
                pair.written.0 += bytes;
                while let Some(frame) = pair.send(0) {
                    pair.deliver(&frame);
                    pair.acknowledge();
                }
            });
        });
    }
    let mut pair = Pair::new();
    pair.send(64);
    criterion.bench_function("tcp/header rewrite and resend", |bench| {
        bench.iter(|| {
            pair.dst.next_hop_mac.0[5] ^= 1;
            pair.client.set_dst(&pair.dst, pair.now);
            pair.send(0).unwrap()
        });
    });
}

criterion_group!(benches, tcp);
criterion_main!(benches);
