//! Goodput through a router that drops packets, and fairness at one that queues them.

use std::time::Instant;

use anyhow::{Context, Result};
use lab::{Host, Routed};

use crate::report::Goal::{Between, Times};
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::tools::{Course, Throughput};

const ROUNDS: usize = 3;
const SECONDS: u32 = 2;
const BOTTLENECK: &str = "tbf rate 200mbit burst 16kb latency 5ms";

pub(crate) fn measure() -> Result<Vec<Table>> {
    let (client, router, server) =
        (Host::new("client")?, Host::new("router")?, Host::new("server")?);
    router.sysctl("net.ipv4.ip_forward", "1")?;
    for (host, nic, gateway) in [
        (&client, Routed::CLIENT, Routed::CLIENT_GATEWAYS[0]),
        (&server, Routed::SERVER, Routed::SERVER_GATEWAYS[0]),
    ] {
        host.connect(&nic, &router, &gateway)?;
        host.route_via(&gateway)?;
        // Otherwise the router would see, and drop, 64 KiB at a time.
        host.run("ethtool -K eth0 tso off gso off")?;
    }
    let course = Course::new(&client, &server, Routed::SERVER.v4)?;
    let mut rows = Vec::new();
    for per_mille in [1, 10, 50] {
        drop_packets(&router, per_mille)?;
        rows.push(goodput(&course, per_mille).must(Times(1.0)));
    }
    drop_packets(&router, 0)?;
    rows.insert(0, goodput(&course, 0));

    router.run(&format!("tc qdisc add dev eth1 root {BOTTLENECK}"))?;
    let [shares] = interleave(ROUNDS, [&|| share(&course)]);
    let work = "Share of a bottleneck, with one CUBIC flow";
    rows.push(Row::new(work, Unit::MoreIsBetter("%"), shares).must(Between(33.3, 66.7)));
    let method = format!(
        "`ib_write_bw` with 64 KiB messages and iperf3 with CUBIC, for {ROUNDS} interleaved rounds \
         of {SECONDS} s. A router drops packets towards the receiver at random, with nftables. \
         Segmentation offload is off, so each is of wire size. The bottleneck is `{BOTTLENECK}`."
    );
    Ok(vec![Table { title: "Loss and congestion", method, rows }])
}

fn drop_packets(router: &Host, per_mille: u32) -> Result<()> {
    let rules = format!(
        "flush ruleset; table ip loss {{ chain forward {{ type filter hook forward priority 0; \
         oifname eth1 numgen random mod 1000 < {per_mille} drop; }}; }}"
    );
    router.run(&format!("nft '{rules}'")).map(drop)
}

fn goodput(course: &Course, per_mille: u32) -> Row {
    let [ours, kernel] = interleave(
        ROUNDS,
        [&|| course.throughput(&format!("ib_write_bw -s 65536 -D {SECONDS} -f 0")), &|| {
            course.iperf3(&format!("-t {SECONDS}"))
        }],
    );
    let work = format!("Goodput at {}% loss", f64::from(per_mille) / 10.0);
    Row::new(work, Unit::MEGABYTES_A_SECOND, ours.map(Throughput::megabytes))
        .beside("kernel TCP", kernel.map(Throughput::megabytes))
}

/// The percentage that an established flow of ours keeps while one of the kernel's joins it.
fn share(course: &Course) -> Result<f64> {
    let transfer = course.start_perftest("ib_write_bw -s 65536 -D 30")?;
    let received = || -> Result<u64> {
        let report = course.server.host.reports()?.pop().context("the receiver is silent")?;
        Ok(report.connections.iter().map(|connection| connection.bytes_received).sum())
    };
    transfer.client.wait_for("data", || Ok(received()? > 1_000_000))?;
    let (before, start) = (received()?, Instant::now());
    let kernel = course.iperf3("-t 6")?.bytes_a_second;
    let ours = (received()? - before) as f64 / start.elapsed().as_secs_f64();
    Ok(100.0 * ours / (ours + kernel))
}
