//! A network namespace that plays one machine.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use control::status::{self, Report};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{getegid, geteuid};

use crate::{Nic, Process, spawn, wait_until};

/// Long enough for a healthy process on a busy machine.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

/// Where `ip` may be without being in a user's `PATH`.
const IP: [&str; 2] = ["/usr/sbin/ip", "/sbin/ip"];

/// Enters a user namespace as its root, unless this process can already make hosts.
///
/// The kernel allows that only while the process has one thread.
pub fn become_root() -> Result<()> {
    const CAP_NET_ADMIN_NET_RAW_SYS_ADMIN: u64 = 1 << 12 | 1 << 13 | 1 << 21;
    let status = fs::read_to_string("/proc/self/status")?;
    let held = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let held = u64::from_str_radix(held.context("no capabilities in /proc")?.trim(), 16)?;
    if !held & CAP_NET_ADMIN_NET_RAW_SYS_ADMIN == 0 {
        return Ok(());
    }
    let (uid, gid) = (geteuid(), getegid());
    let enter = || -> Result<()> {
        unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {uid} 1"))?;
        Ok(fs::write("/proc/self/gid_map", format!("0 {gid} 1"))?)
    };
    enter().context("a private network needs root, or permission to make user namespaces")
}

/// The bytes that an interface has carried.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    /// Inwards.
    pub received: u64,
    /// Outwards.
    pub sent: u64,
}

/// A network namespace, which starts with only loopback.
#[derive(Debug)]
pub struct Host {
    name: String,
    /// `None` for the namespace that we are in.
    namespace: Option<Arc<File>>,
}

impl Host {
    /// Makes a host. Its name only labels messages.
    pub fn new(name: &str) -> Result<Self> {
        let namespace = on_own_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)
                .context("cannot make a network namespace; use root or `unshare -Ur`")?;
            Ok(File::open("/proc/thread-self/ns/net")?)
        })?;
        let host = Self { name: name.to_owned(), namespace: Some(Arc::new(namespace)) };
        // Duplicate address detection would hold up each link-local address for a second.
        host.sysctl("net.ipv6.conf.default.accept_dad", "0")?;
        host.ip("link set lo up")?;
        Ok(host)
    }

    /// The network that this process is in, which is real: run programs in it, but change nothing.
    pub fn here() -> Self {
        Self { name: "this machine".to_owned(), namespace: None }
    }

    /// Calls `work` on a thread inside the host. Sockets made there stay in it.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_own_thread(|| {
            if let Some(namespace) = &self.namespace {
                setns(namespace, CloneFlags::CLONE_NEWNET)?;
            }
            work()
        })
    }

    /// Starts a command inside the host.
    pub fn start(&self, mut command: Command) -> Result<Process> {
        if let Some(namespace) = &self.namespace {
            spawn::inside(&mut command, Arc::clone(namespace));
        }
        Process::start(&self.name, command)
    }

    /// Starts a command line, which has a shell's quoting but none of its expansions.
    pub fn spawn(&self, line: &str) -> Result<Process> {
        self.start(spawn::parse(line)?)
    }

    /// Runs a command line that must succeed, and returns its standard output.
    pub fn run(&self, line: &str) -> Result<String> {
        self.spawn(line)?.succeed()
    }

    /// Runs `ip` commands, one a line, in one process so that they follow each other closely.
    pub fn ip(&self, lines: &str) -> Result<String> {
        // Building a network takes dozens of calls, and a `Process` costs several times as much.
        let mut input = File::from(memfd_create("commands", MFdFlags::MFD_CLOEXEC)?);
        writeln!(input, "{lines}").and_then(|()| input.rewind())?;
        let mut ip = Command::new(IP.iter().find(|it| Path::new(it).exists()).unwrap_or(&"ip"));
        ip.args(["-batch", "-"]).stdin(input);
        let output = self.enter(|| ip.output().context("cannot start ip"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`ip` failed on {}: {complaint}{lines}", self.name);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// Sets one of the host's `net.*` parameters.
    pub fn sysctl(&self, name: &str, value: &str) -> Result<()> {
        let path = format!("/proc/sys/{}", name.replace('.', "/"));
        self.enter(|| fs::write(&path, value).with_context(|| format!("cannot set {name}")))
    }

    /// Joins two hosts with a veth pair, and returns once it carries frames.
    pub fn connect(&self, nic: &Nic, peer: &Host, peer_nic: &Nic) -> Result<()> {
        self.add_veth(nic.name, peer, peer_nic.name)?;
        self.ip(&nic.configuration())?;
        peer.ip(&peer_nic.configuration())?;
        self.await_link(nic.name)?;
        peer.await_link(peer_nic.name)
    }

    /// Joins two hosts with a veth pair that is down and has no addresses.
    pub fn add_veth(&self, name: &str, peer: &Host, peer_name: &str) -> Result<()> {
        let namespace = peer.namespace.as_ref().context("only private hosts can be joined")?;
        let there = format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd());
        self.ip(&format!("link add {name} type veth peer name {peer_name} netns {there}")).map(drop)
    }

    /// Waits for the kernel to notice an interface's carrier, before which it drops frames.
    pub fn await_link(&self, name: &str) -> Result<()> {
        wait_until(&format!("{name} on {} to come up", self.name), || {
            Ok(self.ip(&format!("link show dev {name}"))?.contains("state UP"))
        })
    }

    /// Points the default route at `gateway`, in both families.
    pub fn route_via(&self, gateway: &Nic) -> Result<()> {
        let Nic { v4, v6, .. } = gateway;
        self.ip(&format!("route replace default via {v4}\nroute replace default via {v6}"))
            .map(drop)
    }

    /// What the host's uwarp processes say about themselves, without those that do not answer.
    pub fn reports(&self) -> Result<Vec<Report>> {
        let answers = self.enter(|| Ok(status::query_all(STATUS_TIMEOUT)?))?;
        Ok(answers.into_iter().filter_map(|answer| answer.report.ok()).collect())
    }

    /// Whether a kernel TCP socket listens on `port`. So does uwarp's guard, from bind on.
    pub fn tcp_listens_on(&self, port: u16) -> Result<bool> {
        const LISTEN: &str = "0A";
        let table = self.proc_net("tcp")? + &self.proc_net("tcp6")?;
        let port = format!(":{port:04X}");
        Ok(table.lines().any(|line| {
            let columns: Vec<_> = line.split_whitespace().collect();
            matches!(columns[..], [_, local, _, LISTEN, ..] if local.ends_with(&port))
        }))
    }

    /// What one of the host's interfaces has carried so far.
    pub fn traffic(&self, interface: &str) -> Result<Traffic> {
        let (table, label) = (self.proc_net("dev")?, format!("{interface}:"));
        let row = table.lines().find_map(|row| row.trim_start().strip_prefix(&label));
        let counters: Vec<_> = row.context("no such interface")?.split_whitespace().collect();
        let counter = |column: usize| -> Result<u64> {
            Ok(counters.get(column).context("too few counters")?.parse()?)
        };
        Ok(Traffic { received: counter(0)?, sent: counter(8)? })
    }

    /// One of the host's files in `/proc/net`.
    pub fn proc_net(&self, file: &str) -> Result<String> {
        self.enter(|| Ok(fs::read_to_string(format!("/proc/thread-self/net/{file}"))?))
    }
}

/// A thread's namespace is its own affair, so the caller's stays as it is.
fn on_own_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| scope.spawn(work).join()).unwrap_or_else(|e| panic::resume_unwind(e))
}
