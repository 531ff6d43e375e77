//! Goodput on a path with a long round trip.

mod link;

use std::time::Duration;

use anyhow::Result;
use lab::{Host, Pair};

use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::selection::rounds;
use crate::tools::{Course, Throughput};

const SECONDS: u32 = 4;
const ROUND_TRIP: Duration = Duration::from_millis(20);

pub(crate) fn measure() -> Result<Vec<Table>> {
    let net = Pair { client: Host::new("client")?, server: Host::new("server")? };
    let course = Course::new(&net.client, &net.server, Pair::SERVER.v4)?;
    let write = format!("ib_write_bw -s 1048576 -D {SECONDS} -f 0");
    let [ours, kernel] = link::with_delay(&net, ROUND_TRIP / 2, || {
        interleave(
            rounds(),
            [&|| course.throughput(&write), &|| course.iperf3(&format!("-t {SECONDS}"))],
        )
    })?;
    let work = format!("`ib_write_bw`, 1 MiB, {ROUND_TRIP:?} round trip");
    let row = Row::new(work, Unit::MEGABYTES_A_SECOND, ours.map(Throughput::megabytes))
        .beside("iperf3 with CUBIC", kernel.map(Throughput::megabytes));
    let rounds = rounds();
    let method = format!(
        "Two tap devices at MTU 1500, between which the benchmark holds each frame for half the \
         round trip. It loses none and sets no rate. {rounds} interleaved rounds of {SECONDS} s, \
         slow start included, with the kernel's default limits on socket buffers."
    );
    Ok(vec![Table {
        title: "A long path",
        method,
        rows: vec![row.must(Times(0.9)).aim(Times(1.0))],
    }])
}
