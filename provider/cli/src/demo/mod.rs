//! `uwarp demo`: stock programs in a private network, and a change of route under a live transfer.

mod trace;

use std::io::Write;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use lab::{Pings, Routed, Tap, Transfer, Uwarp, perftest};

use crate::programs;
use crate::run::check_settings;
use crate::runtime::Runtime;
use crate::style::{GOOD, HEADING, STRONG};
use trace::Trace;

/// How long the transfer is watched before the change, and after it.
const WATCH: Duration = Duration::from_millis(200);

struct Demo {
    uwarp: Uwarp,
    net: Routed,
}

pub(crate) fn run() -> Result<ExitCode> {
    check_settings()?;
    for (program, package) in
        [("ip", "iproute2"), ("rping", "rdmacm-utils"), ("ib_send_lat", "perftest")]
    {
        programs::find(program)
            .with_context(|| format!("the demo needs {program}: install the package {package}"))?;
    }
    lab::become_root()?;
    Runtime::prepare()?;
    let uwarp = Uwarp::at(std::env::current_exe()?).with("UWARP_TRANSPORT", "own");
    let demo = Demo { uwarp, net: Routed::new()? };
    let out = &mut anstream::stdout();
    draw_network(out)?;
    demo.measure(out)?;
    demo.reroute(out)?;
    Ok(ExitCode::SUCCESS)
}

fn draw_network(out: &mut impl Write) -> Result<()> {
    let (client, server) = (Routed::CLIENT.v4.to_string(), Routed::SERVER.v4);
    writeln!(out, "{HEADING}Unmodified RDMA programs, in private network namespaces{HEADING:#}")?;
    writeln!(out, "\n  {:>10}  +-- router 1 --+", "client")?;
    writeln!(out, "  {client:>10} -+              +- {server}")?;
    Ok(writeln!(out, "  {:>10}  +-- router 2 --+  server", "")?)
}

fn row(out: &mut impl Write, label: &str, text: std::fmt::Arguments<'_>) -> Result<()> {
    Ok(writeln!(out, "  {label:<14}{text}")?)
}

impl Demo {
    fn measure(&self, out: &mut impl Write) -> Result<()> {
        writeln!(out, "\n{HEADING}Through router 1{HEADING:#}")?;
        let pings = Pings::to(Routed::SERVER.v4);
        pings.run(&self.uwarp, &self.net.client, &self.net.server)?;
        let Pings { count, size, .. } = pings;
        row(out, "rping", format_args!("{count} pings of {size} bytes, every byte verified"))?;

        let mean = perftest::mean_latency_us(&self.perftest("ib_send_lat -s 64")?)?;
        row(
            out,
            "ib_send_lat",
            format_args!("{STRONG}{mean:.1} µs{STRONG:#} one way for 64 bytes, on average"),
        )?;

        let output = self.perftest("ib_write_bw -s 1048576 --report_gbits")?;
        let gbits = perftest::bandwidths(&output)?[0].average;
        row(out, "ib_write_bw", format_args!("{STRONG}{gbits:.1} Gbit/s{STRONG:#} in 1 MiB Writes"))
    }

    /// Runs for a time and not a count: both ends spin, and crawl when they must share a core.
    fn perftest(&self, tool: &str) -> Result<String> {
        let line = format!("{tool} -R -F --duration 1");
        let mut server = self.uwarp.serve(&self.net.server, &line)?;
        let client = format!("{line} {}", Routed::SERVER.v4);
        self.uwarp.spawn(&self.net.client, &client)?.succeed_with(&mut server)
    }

    fn reroute(&self, out: &mut impl Write) -> Result<()> {
        let title = "Moving the route to router 2 and cutting router 1, while rping runs";
        writeln!(out, "\n{HEADING}{title}{HEADING:#}")?;
        let Routed { client, server, .. } = &self.net;
        let transfer = Transfer::start(&self.uwarp, client, server, Routed::SERVER.v4.into())?;
        let tap = Tap::start(client, Routed::CLIENT.name, Tap::HEADERS)?;
        thread::sleep(WATCH);
        let change = SystemTime::now();
        self.net.route_through(1)?;
        self.net.cut(0)?;
        thread::sleep(WATCH);
        // Recording goes on until data flows again, so that no stall can outlast it.
        transfer.progresses()?;
        let trace = Trace::read(&tap.stop()?, Routed::CLIENT.mac);

        let (old, new) =
            trace.first_and_last_header().context("the client's header never changed")?;
        row(out, "old header", format_args!("{old}"))?;
        row(out, "new header", format_args!("{new}"))?;
        let (before, after) =
            trace.longest_pauses(change).context("saw no data around the change")?;
        let [before, after] = [before, after].map(|pause| pause.as_secs_f64() * 1e3);
        let stall =
            format_args!("{STRONG}{after:.2} ms{STRONG:#} at most with no new byte acknowledged");
        row(out, "stall", format_args!("{stall} ({before:.2} ms before the change)"))?;
        if trace.missed > 0 {
            let note = "frames went unrecorded, which can only overstate it";
            row(out, "", format_args!("{} {note}", trace.missed))?;
        }
        writeln!(out, "\n{GOOD}The connection survived, with no error and no wrong byte.{GOOD:#}")?;
        Ok(())
    }
}
