//! Thousands of connections in one process, and many more that come and go.

use std::time::Duration;

use anyhow::Result;
use lab::Pair;
use serde::de::DeserializeOwned;

use crate::probes::crowd::{Cycles, Gathering, Growth};
use crate::report::Goal::{AtLeast, AtMost, Times};
use crate::report::{Row, Table, Unit};
use crate::samples::{Samples, interleave};
use crate::tools::Course;

const ROUNDS: usize = 3;
const CYCLES: usize = 100_000;
const LIMIT: Duration = Duration::from_mins(5);
const A_SECOND: Unit = Unit::MoreIsBetter("/s");
const COUNT: Unit = Unit::LessIsBetter("");
const PERCENT_OF_A_CORE: Unit = Unit::LessIsBetter("%");

pub(crate) fn measure() -> Result<Vec<Table>> {
    let net = Pair::new()?;
    let course = Course::across(&net)?;
    let one: Samples<Gathering> = [probe(&course, "crowd", 1)].into_iter().collect();
    let idle = one.map(|run| run.idle_percent);
    let mut rows = vec![Row::new("1: idle CPU", PERCENT_OF_A_CORE, idle).must(AtMost(1.0))];
    for count in [1000, 10_000] {
        let [runs] = interleave(ROUNDS, [&|| probe(&course, "crowd", count)]);
        rows.extend(gathering(count, &runs));
    }
    let method = format!(
        "Two processes, a core each, {ROUNDS} rounds. All connect at once, carry 64 KiB each way \
         and fall idle. Memory is the larger end's heap, with librdmacm's share and the queues, and \
         without the kernel's socket that guards each client port. Latency is a 64 B Read's on one \
         more connection."
    );
    let crowds = Table { title: "Many connections", method, rows };
    Ok(vec![crowds, cycles(&[probe(&course, "cycles", CYCLES)].into_iter().collect())])
}

fn probe<T: DeserializeOwned>(course: &Course, name: &str, count: usize) -> Result<T> {
    let server = course.serve(&crate::probes::line("serve")?)?;
    let client = course.spawn(&crate::probes::line(&format!("{name} {count} {}", server.id()))?)?;
    let output =
        client.within(LIMIT).succeed().map_err(|error| error.context(server.to_string()))?;
    Ok(serde_json::from_str(&output)?)
}

fn gathering(count: usize, runs: &Samples<Gathering>) -> [Row; 7] {
    let row = |work, unit, figure: &dyn Fn(&Gathering) -> f64| {
        Row::new(format!("{count}: {work}"), unit, runs.map(figure))
    };
    let kibibytes = |run: &Gathering| run.growth[0].bytes.max(run.growth[1].bytes) / 1024.0;
    [
        row("set-ups", A_SECOND, &|run| run.setups_a_second).must(AtLeast(5000.0)),
        row("descriptors added, client", COUNT, &|run| run.growth[0].descriptors),
        row("descriptors added, server", COUNT, &|run| run.growth[1].descriptors),
        row("memory for each", Unit::LessIsBetter("KiB"), &|run| kibibytes(run) / count as f64)
            .must(AtMost(32.0)),
        row("idle CPU", PERCENT_OF_A_CORE, &|run| run.idle_percent),
        row("median latency", Unit::MICROSECONDS, &|run| run.in_the_crowd.median)
            .beside("alone", runs.map(|run| run.alone.median))
            .must(Times(0.91)),
        row("p99 latency", Unit::MICROSECONDS, &|run| run.in_the_crowd.p99)
            .beside("alone", runs.map(|run| run.alone.p99)),
    ]
}

fn cycles(runs: &Samples<Cycles>) -> Table {
    let kept = |figure: fn(&Growth) -> f64| runs.map(|run| run.growth.iter().map(figure).sum());
    let bytes = kept(|growth| growth.bytes / CYCLES as f64);
    let rows = vec![
        Row::new("Cycles", A_SECOND, runs.map(|run| run.a_second)),
        Row::new("Memory kept for each", Unit::LessIsBetter("B"), bytes).must(AtMost(16.0)),
        Row::new("Descriptors kept", COUNT, kept(|growth| growth.descriptors)).must(AtMost(0.0)),
        Row::new("Ports kept", COUNT, kept(|growth| growth.ports)).must(AtMost(0.0)),
    ];
    let method = format!(
        "{CYCLES} connections open and close, a hundred at a time, after a fifth as many to warm \
         up. The figures add both ends. Leaking the smallest allocation would keep 32 B for each."
    );
    Table { title: "Connect and close", method, rows }
}
