//! The headline: stock perftest on uwarp, against the fastest ways to use the kernel's TCP.

use anyhow::Result;
use lab::Pair;

use crate::probes::echo::{self, Waiting};
use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::{Samples, interleave};
use crate::tools::{Course, Throughput};

const ROUNDS: usize = 9;

pub(crate) fn measure() -> Result<Vec<Table>> {
    let net = Pair::new()?;
    let course = Course::across(&net)?;
    let method = format!(
        "Stock perftest under `uwarp run` with default settings, so with CRC on. One veth pair at \
         MTU 1500, one core an end, {ROUNDS} interleaved rounds. UCX runs over TCP with 256 KiB \
         segments, and iperf3 with CUBIC. Latency is one way, except for Reads. `ucp_get` \
         flatters us, since its target polls only once a millisecond; two `tag_lat` messages are \
         the fair peer for a Read. A veth pair is not a NIC: these figures compare the \
         cost of software."
    );
    let rows = latency(&course).into_iter().chain(throughput(&course)).collect();
    Ok(vec![Table { title: "The race", method, rows }])
}

fn latency(course: &Course) -> [Row; 5] {
    let ours = |tool| Ok(course.latency(&format!("{tool} -s 64 -n 20000"))?.median);
    let ucx = |test| course.ucx_latency(&format!("{test} -s 64 -n 10000"));
    let [tcp, send, tag, write, put, read, get] = interleave(
        ROUNDS,
        [
            &|| echo::kernel_tcp(course, Waiting::Spins),
            &|| ours("ib_send_lat"),
            &|| ucx("tag_lat"),
            &|| ours("ib_write_lat"),
            &|| ucx("ucp_put_lat"),
            &|| ours("ib_read_lat"),
            &|| course.ucx_latency("ucp_get -s 64 -n 200"),
        ],
    );
    let row = |tool, samples| Row::new(format!("`{tool}`, 64 B"), Unit::MICROSECONDS, samples);
    let round_trip = tag.map(|one_way| 2.0 * one_way);
    let one_sided = |row: Row| row.must(Times(1.3)).aim(Times(2.0));
    [
        row("ib_send_lat", send.clone())
            .beside("UCX `tag_lat`", tag)
            .must(Times(2.0))
            .aim(Times(3.0)),
        row("ib_send_lat", send).beside("busy-polling kernel TCP", tcp).aim(Times(2.0)),
        one_sided(row("ib_write_lat", write).beside("UCX `ucp_put_lat`", put)),
        one_sided(row("ib_read_lat", read.clone()).beside("UCX `ucp_get`", get)),
        one_sided(row("ib_read_lat", read).beside("UCX `tag_lat`, there and back", round_trip)),
    ]
}

fn throughput(course: &Course) -> Vec<Row> {
    let without_crc = course.with("UWARP_CRC", "off");
    let bulk = |course: &Course, tool| course.throughput(&format!("{tool} -s 1048576 -n 2500"));
    let [small, small_tag, tag, put, write, read, iperf3, bare_write, bare_read] = interleave(
        ROUNDS,
        [
            &|| course.throughput("ib_write_bw -s 64 -n 2000000"),
            &|| course.ucx_throughput("tag_bw -s 64 -n 50000"),
            &|| course.ucx_throughput("tag_bw -s 1048576 -n 1500"),
            &|| course.ucx_throughput("ucp_put_bw -s 1048576 -n 2500"),
            &|| bulk(course, "ib_write_bw"),
            &|| bulk(course, "ib_read_bw"),
            &|| course.iperf3("-t 1"),
            &|| bulk(&without_crc, "ib_write_bw"),
            &|| bulk(&without_crc, "ib_read_bw"),
        ],
    );
    let rate = small.map(Throughput::thousand_messages);
    let rate = Row::new("`ib_write_bw`, 64 B", Unit::MoreIsBetter("k/s"), rate)
        .beside("UCX `tag_bw`", small_tag.map(Throughput::thousand_messages));
    let mut rows = vec![rate.must(Times(15.0)).aim(Times(50.0))];
    let row = |work: &str, ours: &Samples<_>, peer, theirs: &Samples<_>| {
        Row::new(work, Unit::GIGABYTES_A_SECOND, ours.map(Throughput::gigabytes))
            .beside(peer, theirs.map(Throughput::gigabytes))
    };
    for (tool, on, off) in [("ib_write_bw", write, bare_write), ("ib_read_bw", read, bare_read)] {
        let work = format!("`{tool}`, 1 MiB");
        rows.extend([
            row(&work, &on, "iperf3", &iperf3).must(Times(1.0)).aim(Times(1.25)),
            row(&work, &on, "UCX `tag_bw`", &tag).aim(Times(1.0)),
            row(&work, &on, "UCX `ucp_put_bw`", &put).aim(Times(1.0)),
            row(&(work + ", CRC off"), &off, "iperf3", &iperf3).must(Times(1.2)).aim(Times(1.5)),
        ]);
    }
    rows
}
