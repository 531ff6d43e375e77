//! Our own small server, which makes the calls that Valkey makes.

use anyhow::Result;

use super::{Load, exchange, rate_rows};
use crate::probes;
use crate::probes::requests::{Figures, Transport};
use crate::report::Goal::{AtMost, Times};
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::selection::{rounds, wants};
use crate::tools::Course;

const PERCENT_OF_A_CORE: Unit = Unit::LessIsBetter("%");
const IDLE: &str = "CPU use, 50 idle clients";
const LIGHT: &str = "CPU use at a tenth of the peak";

pub(super) fn measure(course: &Course) -> Result<Table> {
    let peak =
        |course: &Course, transport, load| Ok(run(course, transport, load, "")?.requests_a_second);
    let mut rows = rate_rows(course, peak);
    let cpu = |transport, rate: f64| {
        Ok(run(course, transport, Load::FIFTY, &format!("--rate {rate:.0}"))?.server_percent)
    };
    if wants(IDLE) {
        let [idle] = interleave(rounds(), [&|| cpu(Transport::Verbs, 0.0)]);
        rows.push(Row::new(IDLE, PERCENT_OF_A_CORE, idle).must(AtMost(1.0)));
    }
    if wants(LIGHT) {
        let rate = peak(course, Transport::Verbs, Load::FIFTY)? / 10.0;
        let [ours, tcp] =
            interleave(rounds(), [&|| cpu(Transport::Verbs, rate), &|| cpu(Transport::Tcp, rate)]);
        rows.push(
            Row::new(LIGHT, PERCENT_OF_A_CORE, ours).beside("over TCP", tcp).must(Times(0.5)),
        );
    }
    let method = format!(
        "A server and a client that make the calls of Valkey and `valkey-benchmark -t set`: one \
         thread in `epoll_wait`, and over verbs a completion channel for each connection and \
         unsignalled Writes with immediate data. One veth pair at MTU 1500, one core an end, \
         {} interleaved rounds. CPU use is the server's, with all its threads. Under light \
         load both servers get the same evenly spaced requests, at a tenth of uwarp's rate with 50 \
         clients.",
        rounds()
    );
    Ok(Table { title: "An epoll server", method, rows })
}

fn run(course: &Course, transport: Transport, load: Load, options: &str) -> Result<Figures> {
    /// What the command and the key add to a value in valkey-benchmark's `SET`.
    const OVERHEAD: usize = 38;
    let name = match transport {
        Transport::Tcp => "tcp",
        Transport::Verbs => "verbs",
    };
    let (Load { clients, depth, .. }, size) = (load, load.size + OVERHEAD);
    let server = probes::line(&format!("respond {name}"))?;
    let client = probes::line(&format!(
        "request {name} --clients {clients} --depth {depth} --size {size} {options}"
    ))?;
    let output = exchange(course, transport, &server, |pid| format!("{client} {pid}"))?;
    Ok(serde_json::from_str(&output)?)
}
