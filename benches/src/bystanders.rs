//! What uwarp processes that do nothing cost the rest of their host.

use std::time::Duration;

use anyhow::Result;
use lab::Pair;

use crate::probes::echo::{self, Waiting};
use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::selection::rounds;
use crate::tools::Course;

const PROCESSES: usize = 64;
/// For so long they are idle before the first round.
const IDLE: Duration = Duration::from_secs(5);

pub(crate) fn measure() -> Result<Vec<Table>> {
    let (empty_net, crowded_net) = (Pair::new()?, Pair::new()?);
    let (empty, crowded) = (Course::across(&empty_net)?, Course::across(&crowded_net)?);
    let listen = |index| crowded.serve(&format!("rping -s -p {}", 9000 + index));
    let _idle = (0..PROCESSES).map(listen).collect::<Result<Vec<_>>>()?;
    std::thread::sleep(IDLE);

    let kernel = |course| echo::kernel_tcp(course, Waiting::Spins);
    let ours = |course: &Course| Ok(course.latency("ib_send_lat -s 64 -n 20000")?.median);
    let [kernel, kernel_alone, ours, ours_alone] = interleave(
        rounds(),
        [&|| kernel(&crowded), &|| kernel(&empty), &|| ours(&crowded), &|| ours(&empty)],
    );
    let row = |work, crowded, alone| {
        Row::new(format!("{work} beside {PROCESSES} idle processes"), Unit::MICROSECONDS, crowded)
            .beside("with none", alone)
            .must(Times(0.75))
            .aim(Times(0.95))
    };
    let rows = vec![
        row("Busy-polling kernel TCP", kernel, kernel_alone),
        row("`ib_send_lat`", ours, ours_alone),
    ];
    let rounds = rounds();
    let method = format!(
        "The one-way latency of 64 B over a veth pair, one core an end, {rounds} interleaved \
         rounds. Each idle process is an `rping -s` under `uwarp run` on the server's host, and has \
         waited for {IDLE:?}."
    );
    Ok(vec![Table { title: "Idle processes", method, rows }])
}
