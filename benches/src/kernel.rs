//! Stock perftest on kernel sockets, as a process with no privilege has them.

use anyhow::Result;
use lab::Pair;

use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::selection::rounds;
use crate::tools::{Course, Throughput};

pub(crate) fn measure() -> Result<Vec<Table>> {
    let net = Pair::new()?;
    let course = Course::across(&net)?.with("UWARP_TRANSPORT", "kernel");
    let [send, tag] = interleave(
        rounds(),
        [&|| Ok(course.latency("ib_send_lat -s 64 -n 20000")?.median), &|| {
            course.ucx_latency("tag_lat -s 64 -n 10000")
        }],
    );
    let [small, small_tag, bulk, iperf3] = interleave(
        rounds(),
        [
            &|| course.throughput("ib_write_bw -s 64 -n 2000000"),
            &|| course.ucx_throughput("tag_bw -s 64 -n 50000"),
            &|| course.throughput("ib_write_bw -s 1048576 -n 2500"),
            &|| course.iperf3("-t 1 -l 1M"),
        ],
    );
    let [small, small_tag] = [small, small_tag].map(|it| it.map(Throughput::thousand_messages));
    let [bulk, iperf3] = [bulk, iperf3].map(|it| it.map(Throughput::gigabytes));
    let rows = vec![
        Row::new("`ib_send_lat`, 64 B", Unit::MICROSECONDS, send)
            .beside("UCX `tag_lat`", tag)
            .must(Times(0.8))
            .aim(Times(1.0)),
        Row::new("`ib_write_bw`, 64 B", Unit::MoreIsBetter("k/s"), small)
            .beside("UCX `tag_bw`", small_tag)
            .must(Times(10.0))
            .aim(Times(20.0)),
        Row::new("`ib_write_bw`, 1 MiB", Unit::GIGABYTES_A_SECOND, bulk)
            .beside("`iperf3 -l 1M`", iperf3)
            .must(Times(0.6))
            .aim(Times(0.9)),
    ];
    let method = format!(
        "Stock perftest with `UWARP_TRANSPORT=kernel` and CRCs, against UCX over TCP and iperf3. \
         One veth pair at MTU 1500, one core an end, {} interleaved rounds.",
        rounds()
    );
    Ok(vec![Table { title: "On kernel sockets", method, rows }])
}
