//! From `ibv_post_send` to its completion, through the stock libibverbs, on a private loopback.
//!
//! One thread drives both ends, so a figure is the whole cost of the request and its answer.

use std::env;

use anyhow::{Result, ensure};
use criterion::Criterion;
use lab::Host;
use uwarp_tests::client::{Work, connected};
use uwarp_tests::uwarp;

const UNDER_UWARP: &str = "BENCH_UNDER_UWARP";

fn main() -> Result<()> {
    if env::var_os(UNDER_UWARP).is_some() {
        return measure();
    }
    lab::become_root()?;
    let mut again = uwarp().with(UNDER_UWARP, "1").command("run --")?;
    again.arg(env::current_exe()?).args(env::args_os().skip(1));
    ensure!(Host::new("host")?.enter(|| Ok(again.status()?))?.success(), "the benchmark failed");
    Ok(())
}

fn measure() -> Result<()> {
    let (a, b) = connected()?;
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("post to completion");
    for length in [64, 64 << 10] {
        let (local, remote) = ([a.memory.sge(0..length)], b.memory.remote(0));
        let send = || {
            b.qp.receive(0, &[b.memory.sge(0..length)])?;
            a.perform(Work::send(&local)).and_then(|_| b.received.success())
        };
        let requests: [(_, &dyn Fn() -> _); 3] = [
            ("Send", &send),
            ("Write", &|| a.perform(Work::write(&local, remote))),
            ("Read", &|| a.perform(Work::read(&local, remote))),
        ];
        for (name, request) in requests {
            group.bench_function(format!("{name}, {length} B"), |bencher| {
                bencher.iter(|| request().expect("the request succeeds"));
            });
        }
    }
    group.finish();
    Ok(())
}
