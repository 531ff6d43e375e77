//! Every kind of path change, written once for the tests and for the benchmark.
//!
//! A [`Change`] is a few scripts for a [`Scene`]. A [`Trial`] plays them under [`Traffic`].

mod console;
pub mod gateways;
mod scene;
pub mod table;
pub mod traffic;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use lab::Family;
use neigh::Cause;
pub use scene::Scene;
use serde::{Deserialize, Serialize};
pub use traffic::{Programs, Side, Traffic};

/// Changes of one kind.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    pub target: Option<Target>,
    pub changes: &'static [Change],
}

/// The longest stall that the benchmark should find.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Within(Duration),
    /// So much more than [`Stall::kernel`], since the kernel passes nothing meanwhile.
    AfterKernel(Duration),
}

/// How long traffic stood still.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stall {
    pub length: Duration,
    /// When the change began.
    pub start: SystemTime,
    /// When the round came that ended the stall.
    pub end: SystemTime,
    /// How long the kernel took over it. A [`Trial`] knows only the time of the commands.
    pub kernel: Duration,
}

/// One thing that can happen to a path. Afterwards only a right header gets through.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub name: &'static str,
    pub families: &'static [Family],
    /// Played before the programs start.
    pub set_up: &'static [&'static str],
    /// Played once their traffic flows.
    pub lead_in: &'static [&'static str],
    /// The lead-in breaks the path, and the change repairs it.
    pub outage: bool,
    /// The cut and the change, in quick succession.
    pub change: &'static [&'static str],
    /// The causes that uwarp may give last, or none if it need not notice.
    pub causes: &'static [Cause],
}

impl Change {
    /// Each family that it applies to, with the subject on each side.
    pub fn variants(&self) -> impl Iterator<Item = (Family, Side)> {
        self.families.iter().flat_map(|&family| Side::BOTH.map(|side| (family, side)))
    }

    /// Whether a bond moves to the port that the switch calls `spare`.
    pub fn fails_over(&self) -> bool {
        self.causes.contains(&Cause::Failover)
    }

    /// How long it takes to connect once the set-up has been played. `None` if traffic does not
    /// flow after `patience`.
    pub fn time_to_connect(
        &self,
        programs: &Programs,
        (family, side): (Family, Side),
        patience: Duration,
    ) -> Result<Option<Duration>> {
        let mut scene = Scene::new(family, side)?;
        scene.play(self.set_up)?;
        let traffic = Traffic::spawn(programs, &scene)?;
        let flows = traffic.flows_within(patience)?;
        Ok(traffic.time_to_connect().filter(|_| flows))
    }

    /// Checks that uwarp's traffic survives intact, that the program hears nothing of it, and that
    /// the status names the cause.
    pub fn prove(
        &self,
        programs: &Programs,
        (family, side): (Family, Side),
        outage: Duration,
    ) -> Result<()> {
        let title = format!("{}, {family:?}, {side:?}", self.name);
        let check = || {
            let mut trial = Trial::start(self, programs, family, side)?;
            let stall =
                trial.stall(outage, lab::PATIENCE)?.context("the traffic did not resume")?;
            println!("{title}: {:.1?}", stall.length);
            let events = trial.traffic.events();
            ensure!(events.is_empty(), "the subject was told {events:?}");
            let cause = trial.scene.connection()?.last_dst_change.map(|change| change.cause);
            let fits = self.causes.iter().any(|it| Some(it.to_string()) == cause);
            ensure!(fits || self.causes.is_empty(), "the last cause is {cause:?}");
            Ok(())
        };
        check().context(title)
    }
}

impl Row {
    /// Each of its changes in each variant.
    pub fn cases(&self) -> impl Iterator<Item = (&'static Change, (Family, Side))> {
        self.changes.iter().flat_map(|change| change.variants().map(move |it| (change, it)))
    }
}

/// A change that is about to happen to running traffic.
#[derive(Debug)]
pub struct Trial {
    pub traffic: Traffic,
    pub scene: Scene,
    change: Change,
}

impl Trial {
    /// Sets the scene, and returns once traffic flows.
    pub fn start(change: &Change, programs: &Programs, family: Family, side: Side) -> Result<Self> {
        let mut scene = Scene::new(family, side)?;
        scene.play(change.set_up)?;
        let traffic = Traffic::start(programs, &scene)?;
        scene.find_old_router()?;
        Ok(Self { traffic, scene, change: *change })
    }

    /// Makes the change, and returns the longest gap between two rounds from the cut on. For an
    /// outage, which lasts for `outage`, it is the time from the start of the repair to the next
    /// round. `None` if the traffic has not resumed after `patience`.
    pub fn stall(&mut self, outage: Duration, patience: Duration) -> Result<Option<Stall>> {
        self.scene.play(self.change.lead_in)?;
        if self.change.outage {
            let broken = SystemTime::now();
            std::thread::sleep(outage);
            // A round or two may have been all but over.
            let leaked = self.traffic.rounds().iter().filter(|&&end| end > broken).count();
            ensure!(leaked <= 2, "{leaked} rounds crossed a broken path");
        }
        let start = SystemTime::now();
        self.scene.play(self.change.change)?;
        let kernel = start.elapsed()?;
        if !self.traffic.flows_within(patience)? {
            return Ok(None);
        }
        let rounds = self.traffic.rounds();
        let next = rounds.partition_point(|&end| end <= start);
        let gap = |from, end: SystemTime| {
            Some(Stall { length: end.duration_since(from).ok()?, start, end, kernel })
        };
        if self.change.outage {
            return Ok(gap(start, rounds[next]));
        }
        let gaps = rounds[next - 1..].windows(2).filter_map(|pair| gap(pair[0], pair[1]));
        Ok(gaps.max_by_key(|stall| stall.length))
    }
}
