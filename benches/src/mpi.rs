//! Open MPI over libfabric's verbs provider, against the same MPI over the kernel's TCP.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use lab::{Host, Pair, Process};
use tempfile::TempDir;
use uwarp_tests::{Conda, repository};

use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::selection::rounds;
use crate::tools::{Course, Side};

/// Each size, and its number of round trips.
const WORK: &str = "8 20000 65536 3000 1048576 400";
/// With one provider and no other transport, the job fails if it cannot use verbs.
const OVER_VERBS: &str = "--mca pml cm --mca mtl ofi --mca btl self \
    --mca mtl_ofi_provider_include 'verbs;ofi_rxm' --mca mtl_ofi_tag_mode ofi_tag_1";
const OVER_TCP: &str = "--mca pml ob1 --mca btl tcp,self";

pub(crate) fn measure() -> Result<Vec<Table>> {
    let net = Pair::new()?;
    let course = Course::across(&net)?;
    let job = PingPong::prepare(&course)?;
    let uwarp = format!("'{}' run --", course.uwarp.path().display());
    let [ours, tcp] =
        interleave(rounds(), [&|| job.run(OVER_VERBS, &uwarp), &|| job.run(OVER_TCP, "")]);
    let goals = [("8 B", 1.75, 2.5), ("64 KiB", 1.5, 2.0), ("1 MiB", 0.95, 1.25)];
    let rows = goals.into_iter().enumerate().map(|(index, (size, must, aim))| {
        Row::new(format!("Ping-pong, {size}"), Unit::MICROSECONDS, ours.map(|all| all[index]))
            .beside("over TCP", tcp.map(|all| all[index]))
            .must(Times(must))
            .aim(Times(aim))
    });
    let rounds = rounds();
    let method = format!(
        "conda-forge's Open MPI 5 with `{OVER_VERBS}`, and with `{OVER_TCP}`. One veth pair at MTU \
         1500, one core a rank, {rounds} interleaved rounds. Each gives the median time one way."
    );
    Ok(vec![Table { title: "Open MPI", method, rows: rows.collect() }])
}

/// `ping_pong.c`, compiled, and the means to start a rank on each host.
struct PingPong<'a> {
    course: &'a Course<'a>,
    conda: Conda,
    files: TempDir,
    /// Gives the server's namespace a name, which is its process id.
    _on_server: Process,
}

impl<'a> PingPong<'a> {
    fn prepare(course: &'a Course<'a>) -> Result<Self> {
        let (conda, files) = (Conda::environment("_openmpi")?, TempDir::new()?);
        let (prefix, directory) = (conda.prefix().display(), files.path().display());
        Host::here().run(&format!(
            "cc -O2 -o '{directory}/ping_pong' '{}/benches/programs/ping_pong.c' \
             '-I{prefix}/include' '-L{prefix}/lib' '-Wl,-rpath,{prefix}/lib' -lmpi",
            repository().display()
        ))?;
        let on_server = course.server.host.spawn("sleep 1h")?;
        // mpirun calls this in place of ssh, with a host's name and a command.
        let (agent, pid) = (files.path().join("agent"), on_server.id());
        let enter = format!("nsenter --target {pid} --net unshare --uts");
        fs::write(&agent, format!("#!/bin/sh\nshift\nexec {enter} sh -c \"hostname two; $*\"\n"))?;
        fs::set_permissions(agent, Permissions::from_mode(0o700))?;
        Ok(Self { course, conda, files, _on_server: on_server })
    }

    /// The microseconds one way for each size in [`WORK`].
    fn run(&self, transport: &str, wrapper: &str) -> Result<[f64; 3]> {
        let directory = self.files.path().display();
        let rank = |address, side: Side| {
            let program = side.pinned(&format!("{wrapper} '{directory}/ping_pong' {WORK}"));
            format!("-n 1 --host {address} {program}")
        };
        let line = self.conda.line(&format!(
            "mpirun --allow-run-as-root --bind-to none --prefix '{}' \
             --prtemca plm_ssh_agent '{directory}/agent' {transport} {} : {}",
            self.conda.prefix().display(),
            rank(Pair::CLIENT.v4, self.course.client),
            rank(self.course.address, self.course.server),
        ));
        let output = self.course.client.host.run(&line)?;
        let figures: Vec<f64> = output.lines().filter_map(|line| line.parse().ok()).collect();
        figures.try_into().ok().with_context(|| format!("MPI gave no result:\n{output}"))
    }
}
