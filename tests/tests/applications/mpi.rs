//! MPICH over libfabric's verbs provider, on four hosts with a pair of routers between them.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::net::IpAddr;

use tempfile::TempDir;
use uwarp_tests::*;

use crate::support::*;

/// The interface of each rank's host: two on either LAN.
const NICS: [Nic; 4] =
    [Routed::CLIENT, Nic::new("eth0", 0, 3), Routed::SERVER, Nic::new("eth0", 1, 4)];

/// Less than each rank sends to each other one in a round.
const BYTES_A_ROUND: usize = 2 << 20;

struct Cluster {
    net: Routed,
    extra: [Host; 2],
}

impl Cluster {
    fn new() -> Result<Self> {
        let (mut net, extra) = (Routed::new()?, [Host::new("node1")?, Host::new("node3")?]);
        net.lans[0].plug(&extra[0], &NICS[1])?;
        net.lans[1].plug(&extra[1], &NICS[3])?;
        let cluster = Self { net, extra };
        cluster.route_through(0)?;
        Ok(cluster)
    }

    fn hosts(&self) -> [&Host; 4] {
        [&self.net.client, &self.extra[0], &self.net.server, &self.extra[1]]
    }

    fn route_through(&self, router: usize) -> Result<()> {
        self.net.route_through(router)?;
        self.extra[0].route_via(&Routed::CLIENT_GATEWAYS[router])?;
        self.extra[1].route_via(&Routed::SERVER_GATEWAYS[router])
    }
}

/// `rounds.c`, with a rank on each host.
struct Job {
    mpiexec: Process,
    proxies: Vec<Process>,
    dir: TempDir,
    _program: Program,
}

impl Job {
    /// Starts it as `docs/applications.md` does, with more `-genv` options.
    fn start(cluster: &Cluster, options: &str) -> Result<Self> {
        let (conda, dir) = (Conda::environment("mpich")?, TempDir::new()?);
        let prefix = conda.prefix().display();
        let flags = [
            format!("-I{prefix}/include"),
            format!("-L{prefix}/lib"),
            format!("-Wl,-rpath,{prefix}/lib"),
            "-lmpi".to_owned(),
        ];
        let program = Program::compile("rounds.c", &flags)?;
        let mpiexec = cluster.hosts()[0].spawn(&conda.line(&format!(
            "mpiexec -launcher manual -localhost {} -hosts node0,node1,node2,node3 -n 4 \
             -genv MPIR_CVAR_CH4_NETMOD ofi -genv FI_PROVIDER 'verbs;ofi_rxm' \
             -genv MPIR_CVAR_CH4_OFI_ENABLE_DATA 0 -genv MPIR_CVAR_NOLOCAL 1 {options} \
             '{}' run -- {} '{}/stop'",
            NICS[0].v4,
            uwarp().path().display(),
            program.line(),
            dir.path().display(),
        )))?;

        // The manual launcher prints what ssh would have run on each host.
        mpiexec.wait_for_output("HYDRA_LAUNCH_END")?;
        let launches = mpiexec.stdout();
        let lines = launches.lines().filter_map(|line| line.strip_prefix("HYDRA_LAUNCH: "));
        let proxies = lines.zip(cluster.hosts()).enumerate().map(|(rank, (line, host))| {
            host.spawn(&format!("unshare --uts sh -c 'hostname $0; exec \"$@\"' node{rank} {line}"))
        });
        Ok(Self { proxies: proxies.collect::<Result<_>>()?, mpiexec, dir, _program: program })
    }

    fn rounds(&self) -> usize {
        self.mpiexec.stdout().matches(" verified\n").count()
    }

    /// Waits for the round under way to end, and then a whole one.
    fn progresses(&self) -> Result<()> {
        let goal = self.rounds() + 2;
        self.mpiexec.wait_for("more rounds", || Ok(self.rounds() >= goal))
    }

    /// Stops it in order.
    fn finish(&mut self) -> Result<()> {
        fs::write(self.dir.path().join("stop"), "")?;
        let output = self.mpiexec.succeed()?;
        self.proxies.iter_mut().try_for_each(|proxy| proxy.succeed().map(drop))?;
        for rank in 0..NICS.len() {
            let alone = format!("rank {rank} of 4 is 1 of 1 on node{rank}\n");
            assert!(output.contains(&alone), "{output}");
        }
        Ok(())
    }
}

/// The bytes that `from` sent to each address in TCP streams that began with an MPA frame.
fn mpa_bytes(capture: &Capture, from: IpAddr) -> HashMap<IpAddr, usize> {
    let (mut streams, mut bytes) = (HashSet::new(), HashMap::new());
    for segment in capture.segments().iter().filter(|segment| segment.from.ip() == from) {
        if segment.payload.starts_with(b"MPA ID Re") {
            streams.insert((segment.from, segment.to));
        }
        if streams.contains(&(segment.from, segment.to)) {
            *bytes.entry(segment.to.ip()).or_default() += segment.length;
        }
    }
    bytes
}

#[test]
fn four_hosts_verify_their_messages_through_a_route_change() -> Result<()> {
    let cluster = Cluster::new()?;
    let taps = cluster.hosts().map(|host| Tap::start(host, "eth0", Tap::HEADERS));
    let taps = taps.into_iter().collect::<Result<Vec<_>>>()?;
    let mut job = Job::start(&cluster, "")?;
    job.progresses()?;
    cluster.net.cut(0)?;
    cluster.route_through(1)?;
    job.progresses()?;
    job.finish()?;

    let rounds = job.rounds();
    for (tap, nic) in taps.into_iter().zip(NICS) {
        let sent = mpa_bytes(&Capture::finish(tap)?, nic.v4.into());
        for peer in NICS.iter().filter(|peer| **peer != nic) {
            let enough =
                sent.get(&peer.v4.into()).is_some_and(|&bytes| bytes >= rounds * BYTES_A_ROUND);
            assert!(enough, "in {rounds} rounds {} sent {sent:?}", nic.v4);
        }
    }
    Ok(())
}

/// Runs the job with one of libfabric's ways to learn of unmapping, and reads its cache's counts.
fn cache_is_used_and_invalidated(monitor: &str) -> Result<()> {
    let cluster = Cluster::new()?;
    let options = format!(
        "-genv FI_MR_CACHE_MONITOR {monitor} -genv FI_LOG_LEVEL info -genv FI_LOG_SUBSYS mr"
    );
    let mut job = Job::start(&cluster, &options)?;
    job.mpiexec.wait_for("a round", || Ok(job.rounds() > 0))?;
    job.finish()?;

    let log = job.mpiexec.stderr();
    let counts: Vec<_> = log.lines().filter(|line| line.contains("MR cache stats")).collect();
    let busy = counts.iter().filter(|line| !line.contains("hits 0") && !line.contains("notify 0"));
    assert_eq!(busy.count(), NICS.len(), "{counts:#?}");
    Ok(())
}

#[test]
fn cached_registrations_stay_right_when_hooks_report_unmapping() -> Result<()> {
    cache_is_used_and_invalidated("memhooks")
}

/// Here libfabric also hears of every fault on a registered page that is not yet there.
#[test]
fn cached_registrations_stay_right_when_userfaultfd_reports_unmapping() -> Result<()> {
    cache_is_used_and_invalidated("userfaultfd")
}
