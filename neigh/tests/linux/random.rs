//! Makes random changes, and after each compares every flow with `ip route get` and `ip neigh`.
//!
//! Flows come in families that differ only in their ports, so an answer that was shared when it
//! should not have been shows as a difference. `NEIGH_SEEDS=100..200` runs other seeds.

use std::io::Write;
use std::net::IpAddr;
use std::process::{Command, Stdio};

use fastrand::Rng;
use serde_json::Value;
use uwarp_neigh::{Event, Flow, FlowId, Mac, Path, Reason};

use crate::lab::{Lab, Version, each_version, ip, sysctl, try_ip};

const STEPS: usize = 150;
const PORTS: [u16; 3] = [1000, 2000, 3000];
const REMOTES: [u8; 2] = [7, 200];

/// Invents changes. Its gateways do not exist, so only `ip neigh` can give them a MAC.
struct Dice {
    rng: Rng,
    v: Version,
}

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn gateway(&mut self) -> String {
        let link = self.rng.u8(0..2);
        format!("{} dev eth{link}", self.v.host(link, self.rng.u8(10..13)))
    }

    fn target(&mut self) -> String {
        let (v, remote) = (self.v, self.pick(&REMOTES));
        let half = format!("{}/{}", v.host(2, remote & 0x80), v.pick(25, 121));
        let prefix = self.pick(&["default".into(), half, v.host(2, remote).to_string()]);
        format!("{prefix} table {}", self.pick(&["main", "main", "7", "8"]))
    }

    fn selector(&mut self) -> String {
        match self.rng.u8(0..5) {
            0 => format!("from {}", self.v.host(self.rng.u8(0..2), 1)),
            1 => "tos 0x10".into(),
            2 => format!("ipproto tcp sport {}", self.pick(&PORTS)),
            3 => format!("dport {}", self.pick(&PORTS)),
            _ => format!("to {}", self.v.host(2, self.pick(&REMOTES))),
        }
    }

    /// The kernel refuses some of these, such as the deletion of what is not there.
    fn change(&mut self) -> String {
        let (target, first, second) = (self.target(), self.gateway(), self.gateway());
        let (object, priority) = (self.rng.u8(1..3), self.rng.u8(10..12));
        match self.rng.u8(0..20) {
            0..3 => format!("route replace {target} via {first} mtu {}", self.rng.u32(1300..1600)),
            3..5 => format!("route replace {target} nexthop via {first} nexthop via {second}"),
            5 => {
                format!("route replace {} {target}", self.pick(&["prohibit", "blackhole", "throw"]))
            }
            6..9 => format!("route del {target}"),
            9 => format!("nexthop replace id {object} via {first}"),
            10 => format!("route replace {target} nhid {}", self.pick(&[1, 2, 3, 3])),
            11..13 => {
                format!("rule add pref {priority} {} table {}", self.selector(), self.rng.u8(7..9))
            }
            13..16 => format!("rule del pref {priority}"),
            16..19 => {
                let mac = Mac([2, 0, 0, 0, 7, self.rng.u8(..)]);
                let state = self.pick(&["permanent", "stale", "reachable", "noarp"]);
                format!("neigh replace {first} lladdr {mac} nud {state}")
            }
            _ => format!("neigh del {first}"),
        }
    }
}

fn flows(v: Version) -> Vec<Flow> {
    let mut flows = Vec::new();
    for remote in REMOTES {
        for (link, tos) in [(0, 0), (1, 0), (0, 0x10)] {
            for (local_port, port) in PORTS.into_iter().zip(PORTS.into_iter().cycle().skip(1)) {
                let (remote, local) = ((v.host(2, remote), port).into(), Some(v.host(link, 1)));
                flows.push(Flow { remote, local, local_port, tos });
            }
        }
    }
    flows
}

/// What `ip route get` says of each flow. One process answers for all, for speed.
fn kernel_routes(flows: &[Flow]) -> Vec<Result<Value, Reason>> {
    let mut command = Command::new("sh");
    command.args(["-c", "ip -json -force -batch - 2>&1"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    for Flow { remote, local, local_port, tos } in flows {
        let ports = format!("ipproto tcp sport {local_port} dport {}", remote.port());
        let (remote, local) = (remote.ip(), local.unwrap());
        writeln!(input, "route get {remote} from {local} tos {tos:#x} {ports}").unwrap();
    }
    drop(input);
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    let lines = output.lines().filter(|line| !line.starts_with("Command failed"));
    let read = |line: &str| match line.strip_prefix("RTNETLINK answers: ") {
        None => Ok(serde_json::from_str::<Value>(line).expect(line)[0].take()),
        Some("Network is unreachable") => Err(Reason::NoRoute),
        Some("Permission denied") => Err(Reason::Prohibited),
        Some("Invalid argument") => Err(Reason::Blackhole),
        Some(other) => panic!("{other}"),
    };
    lines.map(read).collect()
}

fn compare(lab: &Lab, path: Path, route: Result<Value, Reason>, neighbours: &[Value]) -> bool {
    let route = match route {
        Ok(route) => route,
        Err(reason) => return path == Path::Broken(reason),
    };
    let gateway: IpAddr = route["gateway"].as_str().unwrap().parse().unwrap();
    let hop = (lab.index(route["dev"].as_str().unwrap()), gateway);
    let entry =
        neighbours.iter().find(|it| it["dst"] == route["gateway"] && it["dev"] == route["dev"]);
    let mac = entry.and_then(|entry| entry["lladdr"].as_str());
    let mtu = route["metrics"][0]["mtu"].as_u64().unwrap_or(1500).min(1500);
    match path {
        Path::Resolving { interface, next_hop, .. } => {
            (interface, next_hop) == hop && mac.is_none()
        }
        // The MAC of a deleted entry stays in use.
        Path::Ready(dst) => {
            (dst.interface, dst.next_hop) == hop
                && u64::from(dst.mtu.0) == mtu
                && mac.is_none_or(|mac| mac == dst.next_hop_mac.to_string())
        }
        Path::Broken(_) => false,
    }
}

fn run(lab: &mut Lab, v: Version, seed: u64) {
    let mut dice = Dice { rng: Rng::with_seed(seed), v };
    sysctl(v.pick("ipv4/fib_multipath_hash_policy", "ipv6/fib_multipath_hash_policy"), 1);
    sysctl("ipv4/nexthop_compat_mode", (seed % 2) as u32);
    ip(&format!("nexthop add id 1 via {} dev eth0", v.host(0, 10)));
    ip(&format!("nexthop add id 2 via {} dev eth0", v.host(0, 11)));
    ip("nexthop add id 3 group 1/2");
    let flows = flows(v);
    let ids: Vec<FlowId> = flows.iter().map(|flow| lab.tracker.track(*flow, lab.now)).collect();
    let mut changes = 0;
    for step in 0..STEPS {
        let before: Vec<_> = ids.iter().map(|id| lab.tracker.path(*id)).collect();
        let change = format!("{} {}", v.flag(), dice.change());
        println!("{change}");
        try_ip(&change);
        lab.events.clear();
        lab.settle();
        let routes = kernel_routes(&flows);
        assert_eq!(routes.len(), flows.len());
        let neighbours: Vec<Value> = serde_json::from_str(&ip("-json neigh show nud all")).unwrap();
        for (number, route) in routes.into_iter().enumerate() {
            let (id, path) = (ids[number], lab.tracker.path(ids[number]));
            let context = format!("seed {seed}, step {step}, {:?}: {path:?}", flows[number]);
            assert!(compare(lab, path, route.clone(), &neighbours), "{context} against {route:?}");
            let told = lab
                .events
                .iter()
                .any(|it| matches!(it, Event::Changed { flow, .. } if *flow == id));
            assert_eq!(told, path != before[number], "{context}");
            changes += usize::from(told);
        }
    }
    assert!(changes > 0, "seed {seed} changed no path");
}

#[test]
fn agrees_with_iproute2_after_every_random_change() {
    let seeds = std::env::var("NEIGH_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").expect("NEIGH_SEEDS is a range, such as 0..4");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        each_version(|lab, v| run(lab, v, seed));
    }
}
