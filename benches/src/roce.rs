//! uwarp as a RoCE adapter: under UCX, and against Soft-RoCE.

use anyhow::{Context, Result};
use lab::Pair;
use uwarp_tests::Guest;

use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::selection::rounds;
use crate::tools::perftest::{calibrated, latency, throughput};
use crate::tools::{Course, Running};

const UCX_PORT: u16 = 13337;
const TAG_LAT: &str = "tag_lat -s 64 -n 20000";

pub(crate) fn measure() -> Result<Vec<Table>> {
    Ok(vec![under_ucx()?, against_soft_roce()?])
}

fn under_ucx() -> Result<Table> {
    let net = Pair::new()?;
    let course = Course::across(&net)?.with("UWARP_AS", "roce").with("UCX_TLS", "rc_v");
    let [ours, tcp] = interleave(rounds(), [&|| tag_lat(&course), &|| course.ucx_latency(TAG_LAT)]);
    let row = Row::new("`tag_lat`, 64 B", Unit::MICROSECONDS, ours).beside("over TCP", tcp);
    let method = format!(
        "Debian's `ucx_perftest` with `UCX_TLS=rc_v` under `uwarp run --as roce`, and with \
         `UCX_TLS=tcp`. One veth pair at MTU 1500, one core an end, {} interleaved rounds. Each \
         gives the median time one way.",
        rounds()
    );
    Ok(Table { title: "UCX", method, rows: vec![row.must(Times(1.5))] })
}

fn tag_lat(course: &Course) -> Result<f64> {
    let host = course.server.host;
    let server = course.uwarp.spawn(host, &course.server.pinned("ucx_perftest"))?;
    server.wait_for("a listener", || host.tcp_listens_on(UCX_PORT))?;
    let client =
        course.spawn(&format!("ucx_perftest {} -f -v -w 200 -t {TAG_LAT}", course.address))?;
    let output = Running { client, server }.output()?;
    let median = output.lines().find_map(|line| line.split(',').nth(1)?.trim().parse().ok());
    median.with_context(|| format!("UCX gave no result:\n{output}"))
}

fn against_soft_roce() -> Result<Table> {
    let guest = Guest::take()?;
    guest.switch_to_soft_roce()?;
    let under_uwarp = format!("env UWARP_AS=roce {}", Guest::under_uwarp("")?);
    // The guest reads each file from the host once, slowly.
    guest.run(&format!("ip link set lo mtu 1500; ibv_devinfo; {under_uwarp} ibv_devinfo"))?;

    let row = |work: &str, tool: &str, unit, figure: fn(&str) -> Result<f64>| {
        let exchange = |line: &str| {
            let mut server = guest.serve(&format!("taskset -c 1 {line}"))?;
            let mut client = guest.spawn(&format!("taskset -c 0 {line} {}", Guest::SIW.v4))?;
            client.succeed_with(&mut server)
        };
        let run = |line: String| figure(&calibrated(|| exchange(&line))?);
        // Each has its first IPv4 address at this GID index.
        let ours = || run(format!("{under_uwarp} {tool} -F -x 0"));
        let [ours, theirs] = interleave(rounds(), [&ours, &|| run(format!("{tool} -F -x 1"))]);
        Row::new(work, unit, ours).beside("Soft-RoCE", theirs).must(Times(1.0))
    };
    let (rate, bulk) = (Unit::MoreIsBetter("k/s"), Unit::MEGABYTES_A_SECOND);
    let rows = vec![
        row("Send latency, 64 B", "ib_send_lat -s 64 -n 1000", Unit::MICROSECONDS, |it| {
            latency(it).map(|latency| latency.median)
        }),
        // A timed run leaves out its start, in which the queue pairs are still connecting.
        row("Write rate, 64 B", "ib_write_bw -N -s 64 -D 4", rate, |it| {
            throughput(it).map(|rate| rate.thousand_messages())
        }),
        row("Bulk Writes, 1 MiB", "ib_write_bw -N -s 1048576 -n 30", bulk, |it| {
            throughput(it).map(|rate| rate.megabytes())
        }),
    ];
    let method = format!(
        "Stock perftest without `-R`. Both ends are in one QEMU guest, a core each, at MTU 1500, \
         for {} interleaved rounds. Both devices compute CRCs. The guest's CPU is emulated, so \
         only the ratios mean anything.",
        rounds()
    );
    Ok(Table { title: "Against Soft-RoCE", method, rows })
}
