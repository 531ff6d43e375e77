//! Large Writes against iperf3 at its best: with large writes, with many flows, and on a plain NIC.

use anyhow::Result;
use lab::Pair;

use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::{Trial, interleave};
use crate::selection::{rounds, wants};
use crate::tools::{Course, Throughput};

pub(crate) fn measure() -> Result<Vec<Table>> {
    let (net, plain_net) = (Pair::new()?, Pair::new()?);
    for host in [&plain_net.client, &plain_net.server] {
        host.run("ethtool -K eth0 tso off gro on")?;
    }
    let (course, plain) = (Course::across(&net)?, Course::across(&plain_net)?);
    let rows = [
        row(
            ("`ib_write_bw`, 1 MiB", &|| course.throughput("ib_write_bw -s 1048576 -n 3000")),
            ("`iperf3 -l 1M`", &|| course.iperf3("-t 1 -l 1M")),
            [0.8, 1.0],
        ),
        row(
            ("`ib_write_bw -q 100`, 64 KiB", &|| {
                course.throughput("ib_write_bw -N -s 65536 -q 100 -n 500")
            }),
            ("`iperf3 -P 100`", &|| course.iperf3("-t 1 -P 100")),
            [0.9, 1.25],
        ),
        row(
            ("`ib_write_bw`, 1 MiB, TSO off and GRO on", &|| {
                plain.throughput("ib_write_bw -s 1048576 -n 1200")
            }),
            ("iperf3", &|| plain.iperf3("-t 1")),
            [0.9, 1.25],
        ),
    ];
    let rounds = rounds();
    let method = format!(
        "One veth pair at MTU 1500, one core an end, {rounds} interleaved rounds of about a second. \
         With TSO off and GRO on, the kernel cuts and joins segments as it does for a plain NIC."
    );
    Ok(vec![Table { title: "Bulk transfers", method, rows: rows.into_iter().flatten().collect() }])
}

type Contender<'a> = (&'a str, Trial<'a, Throughput>);

fn row((work, ours): Contender, (peer, theirs): Contender, [must, aim]: [f64; 2]) -> Option<Row> {
    wants(work).then(|| {
        let [ours, theirs] = interleave(rounds(), [ours, theirs]);
        Row::new(work, Unit::GIGABYTES_A_SECOND, ours.map(Throughput::gigabytes))
            .beside(peer, theirs.map(Throughput::gigabytes))
            .must(Times(must))
            .aim(Times(aim))
    })
}
