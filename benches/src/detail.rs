//! What the headline leaves out: tails, CPU use, sizes, queue pairs and threads.

use anyhow::Result;
use lab::Pair;

use crate::probes;
use crate::probes::echo::{self, Waiting};
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::tools::{Course, MIB, Throughput, cpu_seconds_a_gigabyte};

const ROUNDS: usize = 5;
const THOUSANDS_A_SECOND: Unit = Unit::MoreIsBetter("k/s");

pub(crate) fn measure() -> Result<Vec<Table>> {
    let net = Pair::new()?;
    let course = Course::across(&net)?;
    Ok(vec![latency(&course), cost(&course)?, sizes(&course), concurrency(&course)])
}

fn latency(course: &Course) -> Table {
    let events = |course: &Course| course.latency("ib_send_lat -s 64 -n 5000 -e");
    let [polled, woken, asleep] = interleave(
        ROUNDS,
        [&|| course.latency("ib_send_lat -s 64 -n 20000"), &|| events(course), &|| {
            events(&course.with("UWARP_SPIN", "off"))
        }],
    );
    let lone = || course.throughput("ib_write_bw -s 64 -t 1 -Q 1 -N -n 20000");
    let [floor, sleeping, ucx_tail, lone] = interleave(
        ROUNDS,
        [
            &|| echo::bare_frames(course),
            &|| echo::kernel_tcp(course, Waiting::Sleeps),
            &|| course.ucx_latency("tag_lat -s 64 -n 10000 -R 99"),
            &|| Ok(lone()?.microseconds_each()),
        ],
    );
    let row = |work, samples| Row::new(work, Unit::MICROSECONDS, samples);
    let rows = vec![
        row("`ib_send_lat`, median", polled.map(|l| l.median)).beside("a bare frame echo", floor),
        row("`ib_send_lat`, p99", polled.map(|l| l.p99)).beside("UCX `tag_lat`, p99", ucx_tail),
        row("`ib_send_lat -e`, median", woken.map(|l| l.median))
            .beside("blocking kernel TCP", sleeping.clone()),
        row("`ib_send_lat -e`, p99", woken.map(|l| l.p99)),
        row("`ib_send_lat -e`, median, `UWARP_SPIN=off`", asleep.map(|l| l.median))
            .beside("blocking kernel TCP", sleeping),
        row("One-way Writes at depth 1, post to completion", lone),
    ];
    let method = format!(
        "64 B, {ROUNDS} rounds. The echo is the floor: packet sockets with a receive ring and no \
         protocol. With `-e` both ends wait in `ibv_get_cq_event`."
    );
    Table { title: "Latency", method, rows }
}

fn cost(course: &Course) -> Result<Table> {
    let cost = |transfer| cpu_seconds_a_gigabyte(course.server.host, &transfer);
    let jumbo_net = Pair::new()?;
    for host in [&jumbo_net.client, &jumbo_net.server] {
        host.ip("link set eth0 mtu 9000")?;
    }
    let jumbo = Course::across(&jumbo_net)?;
    let [ours, kernel, jumbo, jumbo_kernel] = interleave(
        ROUNDS,
        [
            &|| cost(course.start_perftest("ib_write_bw -s 1048576 -D 10")?),
            &|| cost(course.start_iperf3("-t 10")?),
            &|| Ok(jumbo.throughput("ib_write_bw -s 1048576 -n 2000")?.gigabytes()),
            &|| Ok(jumbo.iperf3("-n 2G")?.gigabytes()),
        ],
    );
    let rows = vec![
        Row::new("CPU time", Unit::LessIsBetter("s/GB"), ours).beside("iperf3", kernel),
        Row::new("MTU 9000", Unit::GIGABYTES_A_SECOND, jumbo).beside("iperf3", jumbo_kernel),
    ];
    let method = format!(
        "`ib_write_bw`, 1 MiB, {ROUNDS} rounds. CPU time is the whole machine's, so it has both \
         ends, the kernel, and perftest's polling."
    );
    Ok(Table { title: "Bulk", method, rows })
}

fn sizes(course: &Course) -> Table {
    let row = |size: usize| {
        let count = |bytes: usize, most| format!("-s {size} -n {}", (bytes / size).min(most));
        let [ours, ucx] = interleave(
            1,
            [
                &|| course.throughput(&format!("ib_write_bw -N {}", count(1000 * MIB, 1_000_000))),
                &|| course.ucx_throughput(&format!("tag_bw {}", count(1000 * MIB, 20_000))),
            ],
        );
        let work = if size < 1024 { format!("{size} B") } else { format!("{} KiB", size / 1024) };
        Row::new(work, Unit::MEGABYTES_A_SECOND, ours.map(Throughput::megabytes))
            .beside("UCX `tag_bw`", ucx.map(Throughput::megabytes))
    };
    let rows = [16, 256, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 4 * MIB].map(row).into();
    Table { title: "Sizes", method: "`ib_write_bw`, one round.".to_owned(), rows }
}

fn concurrency(course: &Course) -> Table {
    let queue_pairs = |count: usize| {
        let each = 20_000 / count;
        let line = format!("ib_write_bw -N -s 65536 -q {count} -n {each} -t {}", each.min(128));
        let [runs] = interleave(1, [&|| Ok(course.throughput(&line)?.gigabytes())]);
        Row::new(format!("`ib_write_bw -q {count}`, 64 KiB"), Unit::GIGABYTES_A_SECOND, runs)
    };
    let mut rows = Vec::from([1, 10, 100, 1000].map(queue_pairs));
    let writes = |processes, threads| {
        let line = probes::line(&format!("threads {threads}"))?;
        let start = |_| course.uwarp.spawn(course.client.host, &line);
        let running = (0..processes).map(start).collect::<Result<Vec<_>>>()?;
        running.into_iter().map(|mut it| Ok(it.succeed()?.trim().parse::<f64>()? / 1e3)).sum()
    };
    let [one, two, apart] =
        interleave(ROUNDS, [&|| writes(1, 1), &|| writes(1, 2), &|| writes(2, 1)]);
    let row = || Row::new("Two threads, 64 B Writes", THOUSANDS_A_SECOND, two.clone());
    rows.extend([row().beside("one thread", one), row().beside("two processes", apart)]);
    let method = format!(
        "One round for each count of queue pairs, and {ROUNDS} for the threads. Each thread has a \
         core, and both ends of a loopback connection with their own completion queues."
    );
    Table { title: "Queue pairs and threads", method, rows }
}
