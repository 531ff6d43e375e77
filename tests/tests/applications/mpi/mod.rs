//! MPICH and Open MPI, over libfabric's verbs provider and over UCX.

mod cluster;
mod job;

use std::collections::HashMap;
use std::net::IpAddr;

use cluster::{Cluster, NICS};
use job::Job;
use uwarp_tests::*;

/// Less than each rank sends to each other one in a round.
const BYTES_A_ROUND: usize = 2 << 20;

/// As `docs/applications.md` has them.
const MPICH_OVER_LIBFABRIC: &str = "-genv MPIR_CVAR_CH4_NETMOD ofi \
    -genv FI_PROVIDER 'verbs;ofi_rxm' -genv MPIR_CVAR_CH4_OFI_ENABLE_DATA 0";
const MPICH_OVER_UCX: &str = "-genv MPIR_CVAR_CH4_NETMOD ucx -genv UCX_TLS rc_v,self";
const OPEN_MPI_OVER_LIBFABRIC: &str = "--mca pml cm --mca mtl ofi \
    --mca mtl_ofi_provider_include 'verbs;ofi_rxm' --mca mtl_ofi_tag_mode ofi_tag_1";
const OPEN_MPI_OVER_UCX: &str = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
    -x UCX_TLS=rc_v,self";

/// The bytes that `from` sent to each address in TCP streams that began with an MPA frame.
fn mpa_bytes(capture: &Capture, from: IpAddr) -> HashMap<IpAddr, usize> {
    let (mut bytes, (segments, _)) = (HashMap::new(), capture.mpa_and_other_segments());
    for segment in segments.iter().filter(|segment| segment.from.ip() == from) {
        *bytes.entry(segment.to.ip()).or_default() += segment.length;
    }
    bytes
}

/// Runs a job of so many `ranks`, and finds its messages in each host's MPA streams.
fn survives_a_route_change(
    (ranks, sharing): (usize, usize),
    start: impl FnOnce(&Cluster) -> Result<Job>,
) -> Result<()> {
    let cluster = Cluster::new()?;
    let taps = cluster.hosts().map(|host| Tap::start(host, "eth0", Tap::HEADERS));
    let taps = taps.into_iter().collect::<Result<Vec<_>>>()?;
    let mut job = start(&cluster)?;
    job.progresses()?;
    cluster.fail_over()?;
    job.progresses()?;
    job.finish(ranks, sharing)?;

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

#[test]
fn four_hosts_verify_their_messages_through_a_route_change() -> Result<()> {
    survives_a_route_change((4, 1), |cluster| Job::mpich(cluster, 4, MPICH_OVER_LIBFABRIC, "iwarp"))
}

#[test]
fn ranks_with_no_privilege_verify_their_messages_through_a_route_change() -> Result<()> {
    let (_prefix, installed) = public_uwarp()?;
    survives_a_route_change((4, 1), |cluster| {
        Job::mpich_as_nobody(cluster, &installed, MPICH_OVER_LIBFABRIC)
    })
}

#[test]
fn mpich_runs_over_ucx_with_two_ranks_on_each_host() -> Result<()> {
    survives_a_route_change((8, 1), |cluster| Job::mpich(cluster, 8, MPICH_OVER_UCX, "roce"))
}

#[test]
fn open_mpi_runs_over_ucx_with_two_ranks_on_each_host() -> Result<()> {
    survives_a_route_change((8, 2), |cluster| Job::open_mpi(cluster, OPEN_MPI_OVER_UCX, "roce"))
}

#[test]
fn open_mpi_takes_a_roce_adapter_with_no_flags() -> Result<()> {
    survives_a_route_change((8, 2), |cluster| Job::open_mpi(cluster, "", "roce"))
}

#[test]
#[ignore = "slow"]
fn soak_open_mpi_runs_over_libfabric() -> Result<()> {
    survives_a_route_change((8, 2), |it| Job::open_mpi(it, OPEN_MPI_OVER_LIBFABRIC, "iwarp"))
}

/// Runs the job with one of libfabric's ways to learn of unmapping, and reads its cache's counts.
fn cache_is_used_and_invalidated(monitor: &str) -> Result<()> {
    let cluster = Cluster::new()?;
    let options = format!(
        "{MPICH_OVER_LIBFABRIC} -genv FI_MR_CACHE_MONITOR {monitor} \
         -genv FI_LOG_LEVEL info -genv FI_LOG_SUBSYS mr"
    );
    let mut job = Job::mpich(&cluster, 4, &options, "iwarp")?;
    job.mpiexec.wait_for("a round", || Ok(job.rounds() > 0))?;
    job.finish(4, 1)?;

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
