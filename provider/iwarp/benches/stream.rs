//! The cost of the CRC, and of a message's way into and out of FPDUs.

use std::hint::black_box;

use clock::Instant;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use uwarp_iwarp::crc::Crc32c;
use uwarp_iwarp::*;

const SEGMENT: usize = 1448;
const FRAME: usize = 45 * SEGMENT;
const MEBIBYTE: usize = 1 << 20;

/// One region that every key names, and no receives.
struct Flat(Vec<u8>);

impl Host for Flat {
    fn readable(&self, _: Stag, at: u64, length: usize, _: Reader) -> Result<&[u8], Fault> {
        Ok(&self.0[at as usize..][..length])
    }

    fn lend(&self, _: Stag) -> bool {
        true
    }

    fn place(&mut self, _: Stag, at: u64, bytes: &[u8], _: Writer) -> Result<(), Fault> {
        self.0[at as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn atomic(&mut self, _: Stag, _: u64, _: impl Fn(u64) -> u64) -> Result<u64, Fault> {
        Err(Fault::Rights)
    }

    fn invalidate(&mut self, _: Stag) -> Result<(), Fault> {
        Err(Fault::Rights)
    }

    fn execute(&mut self, _: u64) -> Result<(), Status> {
        Err(Status::WindowBind)
    }

    fn next_receive(&mut self) -> Option<Receive> {
        None
    }

    fn complete_receive(&mut self, _: ReceiveCompletion) {}

    fn complete_send(&mut self, completion: SendCompletion) {
        assert_eq!(completion.status, Status::Success);
    }
}

struct End {
    stream: Stream,
    outbox: Outbox,
    host: Flat,
}

impl End {
    fn new(crc: bool, large_fpdus: bool) -> Self {
        let policy = Policy { crc, markers: false, large_fpdus };
        let offer = Offer { revision: Revision::One, policy, ird: 1, ord: 1, private_data: vec![] };
        let request = RequestParser::default().feed(&offer.request().unwrap()).unwrap().1.unwrap();
        let (_, terms) = request.accept(policy, 1, 1, &[]).unwrap();
        let stream = Stream::new(&Agreement { role: Role::Initiator, ..terms }, Instant::now());
        Self { stream, outbox: Outbox::new(), host: Flat(vec![1; MEBIBYTE]) }
    }

    /// Takes `count` Writes from post to completion, showing their bytes to `send`.
    fn write(&mut self, count: usize, length: usize, mut send: impl FnMut(&[u8])) {
        let Self { stream, outbox, host } = self;
        for id in 0..count as u64 {
            let sge = Sge { stag: Stag(1), address: 0, length: black_box(length) as u32 };
            let operation = Operation::Write(Remote { stag: Stag(1), address: 0 });
            let payload = Payload::Sges(Sges::from_slice(&[sge]));
            stream.post(WorkRequest { id, operation, payload, signalled: true, fence: false });
        }
        let mut sent = outbox.end();
        while stream.outstanding() > 0 {
            let limits = Limits { up_to: sent + FRAME, segment: SEGMENT, max_frame: FRAME };
            stream.frame(outbox, host, limits);
            let end = sent + outbox.cut(sent, FRAME, SEGMENT);
            outbox.slices(sent..end, host).for_each(&mut send);
            stream.acknowledged(end, host);
            outbox.release(end);
            sent = end;
        }
    }
}

fn crc(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("crc");
    for length in [84, SEGMENT, 1 << 16] {
        let (source, mut sink) = (vec![1; length], Vec::with_capacity(length));
        group.throughput(Throughput::Bytes(length as u64));
        group.bench_function(BenchmarkId::new("sum", length), |bencher| {
            bencher.iter(|| Crc32c::EMPTY.update(black_box(&source)));
        });
        group.bench_function(BenchmarkId::new("copy", length), |bencher| {
            bencher.iter(|| {
                sink.clear();
                Crc32c::EMPTY.copy(black_box(&source), &mut sink)
            });
        });
    }
}

fn framing(criterion: &mut Criterion) {
    for (name, count, length, crc, large_fpdus) in [
        ("64 B", 64, 64, true, true),
        ("1 MiB, large FPDUs", 1, MEBIBYTE, true, true),
        ("1 MiB, large FPDUs, no CRC", 1, MEBIBYTE, false, true),
        ("1 MiB, segment FPDUs", 1, MEBIBYTE, true, false),
    ] {
        let mut group = criterion.benchmark_group(name);
        group.throughput(match count {
            1 => Throughput::Bytes(length as u64),
            _ => Throughput::Elements(count as u64),
        });
        let mut end = End::new(crc, large_fpdus);
        group.bench_function("frame", |bencher| {
            bencher.iter(|| end.write(count, length, |bytes| _ = black_box(bytes)));
        });
        let mut wire = Vec::new();
        end.write(count, length, |bytes| wire.extend(bytes));
        group.bench_function("receive", |bencher| {
            bencher.iter(|| end.stream.receive(&wire, &mut end.host));
        });
        assert_eq!(end.stream.failure(), None);
    }
}

criterion_group!(benches, crc, framing);
criterion_main!(benches);
