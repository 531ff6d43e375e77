//! Debian's Ceph, whose daemons give up root as they start: a monitor, and an OSD on each side of a
//! router.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use tempfile::TempDir;
use uwarp_tests::*;

use crate::support::source;

const LIMIT: Duration = Duration::from_mins(3);
const OBJECT: usize = 4 << 20;
const OBJECTS: usize = 8;

struct Cluster {
    net: Routed,
    uwarp: Uwarp,
    dir: TempDir,
    _installation: TempDir,
}

impl Cluster {
    fn new() -> Result<Self> {
        let ((installation, uwarp), dir) = (public_uwarp()?, public_dir()?);
        let (path, conf) = (dir.path().display().to_string(), dir.path().join("ceph.conf"));
        fs::write(&conf, fs::read_to_string(source("ceph.conf"))?.replace("DIR", &path))?;
        for data in ["", "mon", "osd0", "osd1"] {
            Host::here().run(&format!("install -d -o ceph -g ceph '{path}/{data}'"))?;
        }
        let uwarp = uwarp.with("CEPH_CONF", conf);
        Ok(Self { net: Routed::new()?, uwarp, dir, _installation: installation })
    }

    fn tool(&self, line: &str) -> Result<Process> {
        Ok(self.uwarp.spawn(&self.net.client, line)?.within(LIMIT))
    }

    /// Makes a daemon's store, and starts it as Debian's unit does.
    fn start(&self, host: &Host, daemon: &str, mkfs: &str) -> Result<Process> {
        let line = format!("{daemon} --setuser ceph --setgroup ceph");
        self.uwarp.spawn(host, &format!("{line} --mkfs {mkfs}"))?.within(LIMIT).succeed()?;
        Ok(self.uwarp.serve(host, &format!("{line} -f"))?.within(LIMIT))
    }

    fn start_osd(&self, host: &Host, id: u8) -> Result<Process> {
        let uuid = format!("00000000-0000-4000-8000-00000000010{id}");
        self.tool(&format!("ceph osd new {uuid} {id}"))?.succeed()?;
        self.start(host, &format!("ceph-osd --id {id}"), &format!("--osd-uuid {uuid}"))
    }

    fn put(&self, name: usize, bytes: &[u8]) -> Result<()> {
        let file = self.dir.path().join("object");
        fs::write(&file, bytes)?;
        self.tool(&format!("rados -p data put {name} '{}'", file.display()))?.succeed().map(drop)
    }

    fn get(&self, name: usize) -> Result<Vec<u8>> {
        let file = self.dir.path().join(format!("copy{name}"));
        self.tool(&format!("rados -p data get {name} '{}'", file.display()))?.succeed()?;
        Ok(fs::read(file)?)
    }

    /// The far OSD's connections that have brought it an object's worth from across the router.
    fn replication(&self, far: &Process) -> Result<BTreeSet<(SocketAddr, SocketAddr)>> {
        let report = self.net.server.reports()?.into_iter().find(|it| it.pid == far.id());
        let connections = report.context("the OSD does not use uwarp")?.connections;
        ensure!(connections.iter().all(|it| it.transport == control::Transport::Kernel));
        let busy = connections.iter().filter(|it| it.bytes_received >= OBJECT as u64);
        Ok(busy.map(|it| (it.local, it.remote)).collect())
    }
}

#[test]
#[ignore = "needs large packages"]
fn soak_two_osds_replicate_through_a_change_of_route() -> Result<()> {
    let cluster = Cluster::new()?;
    let Routed { client, server, .. } = &cluster.net;
    let _monitor = cluster.start(server, "ceph-mon --id a", "")?;
    let (mut near, far) = (cluster.start_osd(client, 0)?, cluster.start_osd(server, 1)?);
    let is_up = || Ok(cluster.tool("ceph osd stat")?.succeed()?.contains("2 up"));
    far.wait_for("both OSDs to be up", is_up)?;
    // Every object then reaches the far OSD as a replica.
    cluster.tool("ceph osd primary-affinity 1 0")?.succeed()?;
    cluster.tool("ceph osd pool create data 8")?.succeed()?;

    let object = || std::iter::repeat_with(|| fastrand::u8(..)).take(OBJECT).collect::<Vec<_>>();
    let objects: [_; OBJECTS] = std::array::from_fn(|_| object());
    let put = |names: std::ops::Range<usize>| {
        names.into_iter().try_for_each(|name| cluster.put(name, &objects[name]))
    };
    put(0..OBJECTS / 2)?;
    let before = cluster.replication(&far)?;
    let mut load = cluster.tool("rados -p data bench 5 write -b 65536 -t 2 --no-cleanup")?;
    load.wait_for_output("\n    1 ")?;
    cluster.net.cut(0).and_then(|()| cluster.net.route_through(1))?;
    load.succeed()?;
    put(OBJECTS / 2..OBJECTS)?;
    let after = cluster.replication(&far)?;
    ensure!(!before.is_empty() && before.is_subset(&after), "{before:?} became {after:?}");

    near.signal(Signal::SIGTERM).and_then(|()| near.finish())?;
    for (name, object) in objects.iter().enumerate() {
        ensure!(cluster.get(name)? == *object, "the replica of object {name} differs");
    }
    // This checks what it reads against what the load wrote.
    cluster.tool("rados -p data bench 5 seq")?.succeed().map(drop)
}
