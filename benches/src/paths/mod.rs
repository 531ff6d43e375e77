//! How long each kind of path change stalls a connection, and how fast headers are rewritten.

mod rewrite;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use lab::{Family, Host, Routed, Tap};
pub(crate) use rewrite::idle;
use serde::{Deserialize, Serialize};
use uwarp_tests::changes::gateways::{CONNECTING, NOT_FORWARDING, SILENT};
use uwarp_tests::changes::table::{BONDS, NOTHING, ROWS};
use uwarp_tests::changes::{self, Change, Programs, Side, Stall, Target, Trial};
use uwarp_tests::{BUILT, Guest, own_tcp, uwarp};

use crate::probes;
use crate::report::{Goal, Row, Table, Unit};

const MILLISECONDS: Unit = Unit::LessIsBetter("ms");
const ROUNDS: usize = 3;
const OUTAGE: Duration = Duration::from_millis(250);
/// How long we wait for traffic to resume.
const PATIENCE: Duration = Duration::from_secs(2);
const VARIANTS: [(Family, Side); 2] = [(Family::V4, Side::Active), (Family::V6, Side::Passive)];

/// One change under uwarp and under kernel TCP. `None` is a run that outlasted our patience.
#[derive(Serialize, Deserialize)]
pub(crate) struct Contest([Result<Option<Stall>, String>; 2]);

pub(crate) fn measure() -> Result<Vec<Table>> {
    let line = probes::line("traffic")?;
    let cases = cases(&ROWS).map(|case| (case, Contest::hold(case.0, &line, stall)));
    let method = format!(
        "Two programs trade checked 16 kB messages across a router, and sleep while they wait. The \
         old path is cut, and the change follows at once from an `ip` that is already running. \
         The stall is the longest gap between two messages received, so it includes the time that \
         the kernel takes over the change. After an outage, which lasts {OUTAGE:?}, it is the time \
         from the start of the repair to the next message. Each figure is the worse of \
         two cases: IPv4 with the change on the active side, and IPv6 with it on the passive side. \
         uwarp's is the median of {ROUNDS} runs. Kernel TCP runs once, is given {PATIENCE:?}, and is \
         marked where it had not resumed by then. Where the kernel passes nothing during the \
         commands, the bound includes their time."
    );
    let stalls =
        Table { title: "Stalls when a path changes", method, rows: cases.map(row).collect() };
    Ok(vec![stalls, gateways(&line), rewrite::measure(), bonds()?])
}

fn gateways(line: &str) -> Table {
    let rows = |changes: &[changes::Row], play: Play| -> Vec<Row> {
        changes_of(changes).map(|case| row((case, Contest::hold(case.0, line, play)))).collect()
    };
    let silent = rows(&[SILENT], stall).into_iter().map(|row| row.aim(Goal::AtMost(50.0)));
    let method = "The same, but the gateway in use dies and no route changes. The last rows give the \
        time that a new process takes to resolve the address and connect.";
    let rows = silent.chain(rows(&[NOT_FORWARDING], stall)).chain(rows(&[CONNECTING], connect));
    Table { title: "Stalls when a gateway dies", method: method.to_owned(), rows: rows.collect() }
}

fn bonds() -> Result<Table> {
    let line = probes::line("bonds")?;
    let line = format!("{BUILT}='{}' {line}", uwarp().path().display());
    let output = Guest::run_counting_instructions(&line, Duration::from_mins(15))?;
    let contests: Vec<Contest> = serde_json::from_str(&output).context(output)?;
    let method = "The same in the QEMU guest, whose clock counts a nanosecond for each instruction \
        of either core. The bound is 10 ms more than the kernel's own delay in the same run, which \
        lasts from the cut until a capture sees the bond's first frame on its other port. The last \
        rows run from that frame to the next message.";
    let contests: Vec<_> = cases(&[BONDS]).zip(contests).collect();
    let recoveries: Vec<_> = contests.iter().filter_map(recovery).collect();
    let rows = contests.into_iter().map(row).chain(recoveries).collect();
    Ok(Table { title: "Bond failover", method: method.to_owned(), rows })
}

/// For the guest to run.
pub(crate) fn bond_contests() -> Result<Vec<Contest>> {
    let line = probes::line("traffic")?;
    // The kernel patches its own code when the first capture starts and the last one ends, and
    // under QEMU that can crash a core that is passing frames. This one spans all the traffic.
    let idle = Host::new("idle")?;
    let _capture = Tap::start(&idle, "lo", Tap::HEADERS)?;
    Ok(cases(&[BONDS]).map(|(change, _)| Contest::hold(change, &line, stall)).collect())
}

type Case = (&'static Change, Option<Target>);
/// Plays a change once.
type Play = fn(&Change, &Programs, (Family, Side)) -> Result<Option<Stall>>;

/// Each change with its target, after the one that shows what the machine itself adds.
fn cases(rows: &[changes::Row]) -> impl Iterator<Item = Case> {
    [(&NOTHING, None)].into_iter().chain(changes_of(rows))
}

fn changes_of(rows: &[changes::Row]) -> impl Iterator<Item = Case> {
    rows.iter().flat_map(|row| row.changes.iter().map(|change| (change, row.target)))
}

impl Contest {
    fn hold(change: &Change, line: &str, play: Play) -> Self {
        let stall = |(uwarp, rounds)| {
            let programs = Programs { line: line.to_owned(), uwarp };
            longest_stall(change, &programs, rounds, play).map_err(|why| format!("{why:#}"))
        };
        Self([(Some(own_tcp()), ROUNDS), (None, 1)].map(stall))
    }
}

fn row(((change, target), Contest(stalls)): (Case, Contest)) -> Row {
    let [ours, kernels] = stalls.map(|stall| stall.map_err(anyhow::Error::msg));
    let peer = if matches!(kernels, Ok(None)) { "kernel TCP, cut short" } else { "kernel TCP" };
    let ours = ours.and_then(|stall| stall.context("the traffic did not resume"));
    let bound = target.map(|target| match target {
        Target::Within(time) => time,
        Target::AfterKernel(time) => time + ours.as_ref().map_or(Duration::ZERO, |it| it.kernel),
    });
    let lengths = [ours.map(|it| it.length), kernels.map(|it| it.map_or(PATIENCE, |it| it.length))];
    let [ours, kernels] = lengths.map(|it| [it.map(milliseconds)].into_iter().collect());
    let row = Row::new(change.name, MILLISECONDS, ours).beside(peer, kernels);
    bound.into_iter().fold(row, |row, bound| row.must(Goal::AtMost(milliseconds(bound).floor())))
}

/// The part of a failover's stall that came after the bond was sending again.
fn recovery(((change, _), Contest([ours, _])): &(Case, Contest)) -> Option<Row> {
    let stall = ours.clone().ok().flatten().filter(|_| change.fails_over())?;
    let time = stall.end.duration_since(stall.start + stall.kernel);
    let figure = [time.map(milliseconds).context("the longest gap was before the failover")];
    let name = format!("{}, once the bond sends", change.name);
    Some(Row::new(name, MILLISECONDS, figure.into_iter().collect()))
}

fn longest_stall(
    change: &Change,
    programs: &Programs,
    rounds: usize,
    play: Play,
) -> Result<Option<Stall>> {
    let mut medians = Vec::new();
    for variant in change.variants().filter(|variant| VARIANTS.contains(variant)) {
        let trial = |_| play(change, programs, variant);
        let stalls = (0..rounds).map(trial).collect::<Result<Option<Vec<_>>>>()?;
        let Some(mut stalls) = stalls else { return Ok(None) };
        stalls.sort_by_key(|stall| stall.length);
        medians.push(stalls[rounds / 2]);
    }
    Ok(medians.into_iter().max_by_key(|stall| stall.length))
}

fn connect(change: &Change, programs: &Programs, variant: (Family, Side)) -> Result<Option<Stall>> {
    let start = SystemTime::now();
    let time = match change.time_to_connect(programs, variant, PATIENCE) {
        // Kernel TCP gives up at the first report that there is no route.
        Err(error) if programs.uwarp.is_none() && gave_up(&error) => None,
        outcome => outcome?,
    };
    Ok(time.map(|length| Stall { length, start, end: start + length, kernel: Duration::ZERO }))
}

fn gave_up(error: &anyhow::Error) -> bool {
    let text = format!("{error:#}");
    ["Network is unreachable", "No route to host"].iter().any(|reason| text.contains(reason))
}

fn stall(
    change: &Change,
    programs: &Programs,
    (family, side): (Family, Side),
) -> Result<Option<Stall>> {
    let mut trial = Trial::start(change, programs, family, side)?;
    if !change.fails_over() {
        return trial.stall(OUTAGE, PATIENCE);
    }
    let spare = Tap::start(&trial.scene.net.lans[0].host, "spare", Tap::HEADERS)?;
    let Some(stall) = trial.stall(OUTAGE, PATIENCE)? else { return Ok(None) };
    // A bond announces itself as it fails over, so its first frame does not wait for the programs.
    let sent = spare.stop()?.into_iter().filter(|frame| frame.is_from(&Routed::CLIENT));
    let first = sent.filter_map(|frame| frame.time.duration_since(stall.start).ok()).min();
    Ok(Some(Stall { kernel: first.context("the bond sent nothing on its other port")?, ..stall }))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
