//! What lookups and changes cost against the real kernel. Like the tests, this needs root.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/linux/lab.rs"]
mod lab;

use std::hint::black_box;
use std::time::Duration;

use clock::Instant;
use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use uwarp_neigh::{Event, Flow};

use crate::lab::Version::V4;
use crate::lab::{Lab, flow_to, ip};

fn lookups(c: &mut Criterion) {
    let mut lab = Lab::new();
    let (id, dst) = lab.connect_routed(V4);
    let flow = Flow { local: Some(dst.source), ..flow_to(V4.host(2, 8)) };
    let tracker = &mut lab.tracker;
    c.bench_function("dst/path", |b| b.iter(|| tracker.path(black_box(id))));
    c.bench_function("dst/serves", |b| b.iter(|| tracker.serves((dst.source, 0).into())));
    c.bench_function("dst/route", |b| b.iter(|| tracker.route(&flow)));
    c.bench_function("dst/track and untrack", |b| {
        b.iter(|| {
            let id = tracker.track(flow, Instant::now());
            tracker.untrack(id);
        });
    });
}

/// Times the way from a notice in the socket to the last flow's event.
fn changes(c: &mut Criterion) {
    let mut group = c.benchmark_group("change");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    // Most of each round is the untimed run of `ip`.
    group.warm_up_time(Duration::from_millis(100)).measurement_time(Duration::from_millis(500));
    for flows in [1, 10_000] {
        let mut lab = Lab::new();
        lab.connect_routed(V4);
        for local_port in 1..flows {
            lab.connect(Flow { local_port, ..flow_to(V4.host(2, 7)) });
        }
        for (name, command) in [
            ("route", "route replace default via 192.0.2.#"),
            ("MAC", "neigh replace 192.0.2.2 dev eth0 lladdr 02:00:00:00:07:0#"),
        ] {
            ip("route replace default via 192.0.2.2");
            lab.settle();
            let mut commands = ["3", "2"].map(|it| command.replace('#', it)).into_iter().cycle();
            group.bench_function(format!("{name}, {flows} flows"), |b| {
                b.iter_batched(
                    || commands.next().map(|command| ip(&command)),
                    |_| await_dsts(&mut lab, flows),
                    criterion::BatchSize::PerIteration,
                );
            });
        }
    }
    group.finish();
}

fn await_dsts(lab: &mut Lab, mut flows: u16) {
    while flows > 0 {
        lab.tracker.process(Instant::now());
        while let Some(event) = lab.tracker.poll_event() {
            flows -=
                u16::from(matches!(event, Event::Changed { path, .. } if path.dst().is_some()));
        }
    }
}

criterion_group!(benches, lookups, changes);
criterion_main!(benches);
