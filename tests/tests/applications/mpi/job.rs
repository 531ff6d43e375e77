//! `rounds.c` on a cluster, under MPICH or Open MPI.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use tempfile::TempDir;
use uwarp_tests::*;

use super::cluster::{Cluster, NICS};
use crate::support::*;

/// Ranks spin, and there may be four of them to a core.
const LIMIT: Duration = Duration::from_mins(3);

pub(super) struct Job {
    pub(super) mpiexec: Process,
    /// MPICH's, one on each host.
    proxies: Vec<Process>,
    /// Each gives a host's namespace a name, which is its process id.
    _residents: Vec<Process>,
    files: Files,
}

/// The compiled program, and the place for the file that stops it.
struct Files {
    program: Program,
    dir: TempDir,
}

impl Files {
    fn new(conda: &Conda) -> Result<Self> {
        let program = compile("rounds.c", &linking(conda, "-lmpi"))?;
        Ok(Self { program, dir: public_dir()? })
    }

    fn rank(&self, uwarp: &Uwarp, adapter: &str) -> String {
        let dir = self.dir.path().display();
        format!(
            "'{}' run --as {adapter} -- {} '{dir}/stop'",
            uwarp.path().display(),
            self.program.line()
        )
    }
}

impl Job {
    /// Starts so many `ranks` under MPICH, without shared memory.
    pub(super) fn mpich(
        cluster: &Cluster,
        ranks: usize,
        options: &str,
        adapter: &str,
    ) -> Result<Self> {
        Self::mpich_with(cluster, ranks, options, |files, _| files.rank(&uwarp(), adapter))
    }

    /// Starts a rank on each host as the user nobody, under an installation that it can read.
    pub(super) fn mpich_as_nobody(cluster: &Cluster, uwarp: &Uwarp, options: &str) -> Result<Self> {
        let script = source("as-nobody");
        Self::mpich_with(cluster, NICS.len(), options, |files, conda| {
            let (prefix, rank) = (conda.prefix().display(), files.rank(uwarp, "iwarp"));
            format!("unshare --mount '{}' '{prefix}' {rank}", script.display())
        })
    }

    fn mpich_with(
        cluster: &Cluster,
        ranks: usize,
        options: &str,
        rank: impl FnOnce(&Files, &Conda) -> String,
    ) -> Result<Self> {
        let conda = Conda::environment("mpich")?;
        let files = Files::new(&conda)?;
        let mpiexec = cluster.hosts()[0].spawn(&conda.line(&format!(
            "mpiexec -launcher manual -localhost {} -hosts node0,node1,node2,node3 -n {ranks} \
             -genv MPIR_CVAR_NOLOCAL 1 {options} {}",
            NICS[0].v4,
            rank(&files, &conda),
        )))?;

        // The manual launcher prints what ssh would have run on each host.
        mpiexec.wait_for_output("HYDRA_LAUNCH_END")?;
        let launches = mpiexec.stdout();
        let lines = launches.lines().filter_map(|line| line.strip_prefix("HYDRA_LAUNCH: "));
        let proxies = lines.zip(cluster.hosts()).enumerate().map(|(index, (line, host))| {
            host.spawn(&format!(
                "unshare --uts sh -c 'hostname $0; exec \"$@\"' node{index} {line}"
            ))
        });
        let proxies = proxies.collect::<Result<_>>()?;
        Ok(Self { mpiexec: mpiexec.within(LIMIT), proxies, _residents: Vec::new(), files })
    }

    /// Starts two ranks on each host under Open MPI.
    pub(super) fn open_mpi(cluster: &Cluster, options: &str, adapter: &str) -> Result<Self> {
        let conda = Conda::environment("_openmpi")?;
        let files = Files::new(&conda)?;
        let residents = cluster.hosts().map(|host| host.spawn("sleep 1h"));
        let residents = residents.into_iter().collect::<Result<Vec<_>>>()?;

        // mpirun calls this in place of ssh, with a host's address and a command.
        let cases = NICS.iter().zip(&residents).enumerate().map(|(index, (nic, resident))| {
            format!("{}) name=node{index} pid={};;\n", nic.v4, resident.id())
        });
        let (agent, cases) = (files.dir.path().join("agent"), cases.collect::<String>());
        let enter = "nsenter --target $pid --net unshare --uts sh -c \"hostname $name; $*\"";
        fs::write(&agent, format!("#!/bin/sh\ncase $1 in\n{cases}esac\nshift\nexec {enter}\n"))?;
        fs::set_permissions(&agent, Permissions::from_mode(0o700))?;

        let line = conda.line(&format!(
            "mpirun --allow-run-as-root --bind-to none --map-by node --prefix '{}' \
             --prtemca plm_ssh_agent '{}' --host {} {options} {}",
            conda.prefix().display(),
            agent.display(),
            NICS.map(|nic| format!("{}:2", nic.v4)).join(","),
            files.rank(&uwarp(), adapter),
        ));
        let named = format!("unshare --uts sh -c 'hostname node0; exec \"$@\"' - {line}");
        let mpiexec = cluster.hosts()[0].spawn(&named)?.within(LIMIT);
        Ok(Self { mpiexec, proxies: Vec::new(), _residents: residents, files })
    }

    pub(super) fn rounds(&self) -> usize {
        self.mpiexec.stdout().matches(" verified\n").count()
    }

    /// Waits for the round under way to end, and then a whole one.
    pub(super) fn progresses(&self) -> Result<()> {
        let goal = self.rounds() + 2;
        self.mpiexec.wait_for("more rounds", || Ok(self.rounds() >= goal))
    }

    /// Stops it in order, and checks that its ranks were dealt out to the hosts in turn, where
    /// `sharing` of them could share memory.
    pub(super) fn finish(&mut self, ranks: usize, sharing: usize) -> Result<()> {
        fs::write(self.files.dir.path().join("stop"), "")?;
        let output = self.mpiexec.succeed()?;
        self.proxies.iter_mut().try_for_each(|proxy| proxy.succeed().map(drop))?;
        for rank in 0..ranks {
            let host = rank % NICS.len();
            let line = format!("rank {rank} of {ranks} is 1 of {sharing} on node{host}\n");
            assert!(output.contains(&line), "{output}");
        }
        Ok(())
    }
}
