//! Two namespaces joined by two links, and a tracker in the near one.
//!
//! Link `n` runs from `eth<n>`, which is host 1 of its subnet, to `far<n>`, which is hosts 2 and 3.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Command, Output, Stdio};
use std::thread;
use std::time::Duration;

use clock::Instant;
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};
use uwarp_neigh::{Cause, Dst, Event, Flow, FlowId, IfIndex, Mac, Path, Reason, Tracker};

pub(crate) const DEADLINE: Duration = Duration::from_secs(30);
pub(crate) const NEW_MAC: Mac = Mac([2, 0, 0, 0, 9, 9]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V4,
    V6,
}

impl Version {
    /// A host on subnet 0 or 1, which are the links, or on 2, which needs a gateway.
    pub(crate) fn host(self, subnet: u8, host: u8) -> IpAddr {
        match (self, subnet) {
            (Self::V4, 0) => [192, 0, 2, host].into(),
            (Self::V4, 1) => [198, 51, 100, host].into(),
            (Self::V4, _) => [203, 0, 113, host].into(),
            _ => Ipv6Addr::new(0x2001, 0xdb8, subnet.into(), 0, 0, 0, 0, host.into()).into(),
        }
    }

    /// The arguments of `ip address add` for that host.
    pub(crate) fn address(self, subnet: u8, host: u8) -> String {
        format!("{}{}", self.host(subnet, host), self.pick("/24", "/64 nodad"))
    }

    pub(crate) fn flag(self) -> &'static str {
        self.pick("-4", "-6")
    }

    pub(crate) fn pick<T>(self, v4: T, v6: T) -> T {
        if self == Self::V4 { v4 } else { v6 }
    }
}

pub(crate) fn far_mac(link: u8) -> Mac {
    Mac([2, 0, 0, 0, link, 2])
}

pub(crate) fn flow_to(remote: IpAddr) -> Flow {
    Flow { local_port: 40_000, ..Flow::to(SocketAddr::new(remote, 7471)) }
}

/// Runs `test` for each IP version in a fresh lab.
pub(crate) fn each_version(test: impl Fn(&mut Lab, Version)) {
    for version in [Version::V4, Version::V6] {
        println!("{version:?}");
        test(&mut Lab::new(), version);
    }
}

/// Runs `ip` in this thread's namespace, and leaves the verdict to the caller.
pub(crate) fn try_ip(arguments: &str) -> Output {
    Command::new("ip").args(arguments.split_whitespace()).output().expect("iproute2 is needed")
}

pub(crate) fn ip(arguments: &str) -> String {
    let output = try_ip(arguments);
    assert!(output.status.success(), "ip {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn ip_batch(commands: impl IntoIterator<Item = String>) {
    let script: String = commands.into_iter().map(|line| line + "\n").collect();
    let mut child = Command::new("ip").args(["-batch", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success());
}

pub(crate) fn sysctl(name: &str, value: u32) {
    std::fs::write(format!("/proc/sys/net/{name}"), value.to_string()).expect(name);
}

/// Moves this thread, and whatever it starts, into a new network namespace.
fn enter_new_namespace() -> File {
    // SAFETY: only unsharing the table of descriptors is unsafe, and that stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }
        .expect("these tests need root, or `unshare --map-root-user cargo test`");
    sysctl("ipv6/conf/default/accept_dad", 0);
    sysctl("ipv6/conf/default/keep_addr_on_down", 1);
    for interface in ["all", "default"] {
        sysctl(&format!("ipv4/conf/{interface}/forwarding"), 0);
        sysctl(&format!("ipv4/conf/{interface}/rp_filter"), 0);
    }
    ip("link set lo up");
    File::open("/proc/thread-self/ns/net").unwrap()
}

pub(crate) struct Lab {
    pub(crate) tracker: Tracker,
    /// The tracker's clock. It stands still unless a probe is out, so that a periodic check cannot
    /// cover for a notice that was missed.
    pub(crate) now: Instant,
    pub(crate) events: Vec<Event>,
    far: File,
}

impl Lab {
    pub(crate) fn new() -> Self {
        let far = thread::spawn(enter_new_namespace).join().unwrap();
        enter_new_namespace();
        let tracker = Tracker::new().unwrap();
        let mut lab = Self { tracker, now: Instant::now(), events: Vec::new(), far };
        lab.add_link(0);
        lab.add_link(1);
        lab.settle();
        lab
    }

    pub(crate) fn add_link(&self, link: u8) {
        let far = format!("/proc/{}/fd/{}", std::process::id(), self.far.as_raw_fd());
        let mac = far_mac(link);
        ip(&format!("link add eth{link} type veth peer name far{link} address {mac} netns {far}"));
        let set_up = |name: &str, hosts: &[u8]| {
            let addresses = hosts.iter().flat_map(|host| {
                [Version::V4, Version::V6]
                    .map(|it| format!("address add {} dev {name}{link}", it.address(link, *host)))
            });
            ip_batch(addresses.chain([format!("link set {name}{link} up")]));
        };
        self.far_away(|| set_up("far", &[2, 3]));
        set_up("eth", &[1]);
        let ready = |name| {
            wait_for(|| {
                ip(&format!("-6 route show table local dev {name}{link}")).contains("fe80")
            });
        };
        ready("eth");
        self.far_away(|| ready("far"));
    }

    /// Runs `task` in the far namespace.
    pub(crate) fn far_away<T: Send>(&self, task: impl FnOnce() -> T + Send) -> T {
        let far = self.far.as_fd();
        thread::scope(|scope| {
            let worker = scope.spawn(|| {
                move_into_link_name_space(far, None).unwrap();
                task()
            });
            worker.join().unwrap()
        })
    }

    pub(crate) fn far_ip(&self, arguments: &str) -> String {
        self.far_away(|| ip(arguments))
    }

    pub(crate) fn index(&self, name: &str) -> IfIndex {
        self.tracker.interfaces().find(|it| it.name == name).expect(name).index
    }

    /// Does all the work that is due.
    pub(crate) fn settle(&mut self) {
        loop {
            self.tracker.process(self.now);
            self.events.extend(std::iter::from_fn(|| self.tracker.poll_event()));
            if self.tracker.poll_timeout().is_none_or(|at| at > self.now) {
                return;
            }
        }
    }

    pub(crate) fn advance(&mut self, time: Duration) {
        self.now += time;
        self.settle();
    }

    /// Tracks a flow, and waits for its dst.
    pub(crate) fn connect(&mut self, flow: Flow) -> (FlowId, Dst) {
        let id = self.tracker.track(flow, self.now);
        self.run_until(id, |path| path.dst().is_some());
        self.events.clear();
        (id, self.tracker.path(id).dst().unwrap())
    }

    /// Connects to a host behind the gateway on link 0.
    pub(crate) fn connect_routed(&mut self, version: Version) -> (FlowId, Dst) {
        ip(&format!("{} route add default via {}", version.flag(), version.host(0, 2)));
        self.connect(flow_to(version.host(2, 7)))
    }

    #[track_caller]
    pub(crate) fn run_until(&mut self, id: FlowId, wanted: impl Fn(Path) -> bool) {
        let start = Instant::now();
        self.settle();
        while !wanted(self.tracker.path(id)) {
            let path = self.tracker.path(id);
            assert!(start.elapsed() < DEADLINE, "stuck at {path:?} after {:?}", self.events);
            thread::sleep(Duration::from_millis(1));
            let resolving = matches!(path, Path::Resolving { .. });
            self.advance(Duration::from_micros(if resolving { 100 } else { 0 }));
        }
    }

    /// Waits until the flow has this dst, and checks that the last event said so, and why.
    #[track_caller]
    pub(crate) fn expect(&mut self, flow: FlowId, dst: Dst, cause: Cause) {
        self.expect_path(flow, Path::Ready(dst), cause);
    }

    #[track_caller]
    pub(crate) fn expect_broken(&mut self, flow: FlowId, reason: Reason) {
        self.expect_path(flow, Path::Broken(reason), Cause::Lost);
    }

    #[track_caller]
    fn expect_path(&mut self, flow: FlowId, path: Path, cause: Cause) {
        self.run_until(flow, |found| found == path);
        let about =
            |event: &mut Event| matches!(event, Event::Changed { flow: it, .. } if *it == flow);
        let last = self.events.extract_if(.., about).last();
        assert_eq!(last, Some(Event::Changed { flow, path, cause }));
    }

    #[track_caller]
    pub(crate) fn expect_silence(&mut self) {
        self.settle();
        assert_eq!(self.events, []);
    }

    /// `dst`, but through a host at the far end of a link.
    pub(crate) fn through(&mut self, dst: Dst, link: u8, next_hop: IpAddr) -> Dst {
        self.settle();
        let interface = self.index(&format!("eth{link}"));
        let source_mac = self.tracker.interface(interface).unwrap().mac;
        Dst { interface, source_mac, next_hop, next_hop_mac: far_mac(link), ..dst }
    }
}

#[track_caller]
pub(crate) fn wait_for(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "waited in vain");
        thread::sleep(Duration::from_millis(1));
    }
}
