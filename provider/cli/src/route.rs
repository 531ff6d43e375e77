//! `uwarp route`: prints the dst that a connection would use, and how it changes.

use std::io::{self, Write};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clock::Instant;
use control::{Fallback, Settings, Transport};
use neigh::{Event, Explanation, Flow, IfIndex, Path, Reason, Tracker};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};

use crate::style::{BAD, STRONG};

const EXAMPLES: &str = "\
Examples:
  uwarp route 192.0.2.7
  uwarp route fe80::7%eth0 --watch
  uwarp route 192.0.2.7:7471 --from 192.0.2.1:40000 --json

The exit status is 1 if there is no path.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The peer's IP address, with a port if rules or ECMP depend on it
    #[arg(value_name = "ADDR", value_parser = Endpoint::parse)]
    peer: Endpoint,
    /// Our address, and perhaps port, in place of the kernel's choice
    #[arg(long, value_name = "ADDR", value_parser = Endpoint::parse)]
    from: Option<Endpoint>,
    /// Go on, and print each change with its cause
    #[arg(long)]
    watch: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

/// An address as it was typed, with any `%interface` still by name.
#[derive(Clone)]
struct Endpoint {
    address: SocketAddr,
    zone: Option<String>,
}

impl Endpoint {
    fn parse(text: &str) -> Result<Self> {
        let (plain, zone) = match text.split_once('%') {
            Some((before, rest)) => {
                let (zone, after) = rest.split_at(rest.find(']').unwrap_or(rest.len()));
                (format!("{before}{after}"), Some(zone.to_owned()))
            }
            None => (text.to_owned(), None),
        };
        let address = plain.parse().or_else(|_| plain.parse::<IpAddr>().map(|ip| (ip, 0).into()));
        match address {
            Ok(SocketAddr::V4(_)) if zone.is_some() => bail!("only IPv6 takes a %interface"),
            Ok(address) => Ok(Self { address, zone }),
            Err(_) => bail!("expected an IP address, such as 192.0.2.7 or [2001:db8::7]:7471"),
        }
    }
}

pub(crate) fn run(args: &Args) -> Result<ExitCode> {
    let start = Instant::now();
    let mut tracker = Tracker::new().context("cannot follow the kernel's routes")?;
    let (wanted, flow) = (Settings::from_env()?.transport, args.flow(&tracker)?);
    let (of_process, runs_in_vrf) = (Fallback::of_process(wanted), Fallback::runs_in_vrf());
    let id = tracker.track(flow, Instant::now());
    while matches!(tracker.path(id), Path::Resolving { .. }) {
        next_change(&mut tracker)?;
    }
    tracker.monitor(id, Instant::now());
    let mut change = None;
    loop {
        let from_tunnel = flow.local.and_then(|ip| tracker.serves((ip, 0).into()).err());
        let path = match tracker.path(id) {
            _ if runs_in_vrf || from_tunnel == Some(Reason::NotEthernet) => {
                Path::Broken(Reason::NotEthernet)
            }
            path => path,
        };
        let fallback = of_process.or(match path {
            Path::Broken(Reason::NotEthernet) => Some(Fallback::Path),
            Path::Broken(Reason::Ipsec) => Some(Fallback::Ipsec),
            _ => None,
        });
        let report = Report {
            tracker: &tracker,
            peer: args.peer.address.ip(),
            path,
            fallback: fallback.filter(|_| wanted != Some(Transport::Own)),
            change,
        };
        if args.json {
            writeln!(io::stdout(), "{}", report.json())?;
        } else {
            writeln!(anstream::stdout(), "{}", report.text())?;
        }
        if !args.watch {
            let has_path = path.dst().is_some() || report.is_left_to_kernel();
            return Ok(if has_path { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
        change = Some((next_change(&mut tracker)?, start.elapsed()));
    }
}

impl Args {
    fn flow(&self, tracker: &Tracker) -> Result<Flow> {
        let mut remote = self.peer.address;
        let zone =
            [Some(&self.peer), self.from.as_ref()].into_iter().find_map(|it| it?.zone.as_ref());
        if let (SocketAddr::V6(address), Some(zone)) = (remote, zone) {
            let interface = tracker
                .interfaces()
                .find(|it| it.name == *zone || zone.parse() == Ok(it.index.0))
                .with_context(|| format!("there is no interface named '{zone}'"))?;
            remote = SocketAddrV6::new(*address.ip(), address.port(), 0, interface.index.0).into();
        }
        let from = self.from.as_ref().map(|from| from.address);
        let local_port = from.map_or(0, |from| from.port());
        Ok(Flow { local: from.map(|from| from.ip()), local_port, ..Flow::to(remote) })
    }
}

/// Sleeps until the one tracked flow's path changes.
fn next_change(tracker: &mut Tracker) -> Result<Explanation> {
    loop {
        while let Some(event) = tracker.poll_event() {
            if let Event::Changed { flow, cause, .. } = event {
                return Ok(tracker.explain(flow, cause));
            }
        }
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&*tracker, PollFlags::IN)], None))?;
        tracker.process(Instant::now());
    }
}

/// One line of output.
struct Report<'a> {
    tracker: &'a Tracker,
    peer: IpAddr,
    path: Path,
    /// Why a connection would be on a kernel socket, if it would.
    fallback: Option<Fallback>,
    /// What led to this path, and how long after the start.
    change: Option<(Explanation, Duration)>,
}

impl Report<'_> {
    fn name(&self, index: IfIndex) -> String {
        self.tracker.interface(index).map_or_else(|| index.0.to_string(), |it| it.name.clone())
    }

    /// Whether there is a path, but one of which only the kernel knows more.
    fn is_left_to_kernel(&self) -> bool {
        self.fallback.is_some()
            && matches!(self.path, Path::Broken(Reason::NotEthernet | Reason::Ipsec))
    }

    fn text(&self) -> String {
        let path = match self.path {
            Path::Ready(dst) => {
                let (name, source, mtu) = (self.name(dst.interface), dst.source, dst.mtu.0);
                if dst.local {
                    format!("on this host, dev {name} from {source} mtu {mtu}")
                } else {
                    let (hop, ours, theirs) = (dst.next_hop, dst.source_mac, dst.next_hop_mac);
                    let via = if hop == self.peer { String::new() } else { format!("via {hop} ") };
                    format!("{via}dev {name} from {source} mtu {mtu} ether {ours} > {theirs}")
                }
            }
            Path::Resolving { .. } => self.path.to_string(),
            _ if self.is_left_to_kernel() => "by the kernel's route".to_owned(),
            Path::Broken(reason) => format!("{BAD}has no path:{BAD:#} {reason}"),
        };
        let change =
            self.change.map(|(cause, time)| format!("[{:8.3} s] {cause}: ", time.as_secs_f64()));
        let socket = self.fallback.map(|reason| format!("; on a kernel socket, since {reason}"));
        let (change, socket) = (change.unwrap_or_default(), socket.unwrap_or_default());
        format!("{change}{STRONG}{}{STRONG:#} {path}{socket}", self.peer)
    }

    fn json(&self) -> Value {
        let mut object = match self.path {
            Path::Ready(dst) => json!({
                "state": "ready",
                "interface": self.name(dst.interface),
                "source": dst.source,
                "next_hop": dst.next_hop,
                "source_mac": dst.source_mac.to_string(),
                "next_hop_mac": dst.next_hop_mac.to_string(),
                "mtu": dst.mtu.0,
                "local": dst.local,
            }),
            Path::Resolving { interface, source, next_hop } => json!({
                "state": "resolving",
                "interface": self.name(interface),
                "source": source,
                "next_hop": next_hop,
            }),
            _ if self.is_left_to_kernel() => json!({ "state": "kernel" }),
            Path::Broken(reason) => {
                json!({ "state": "broken", "reason": reason.to_string(), "errno": reason.errno() })
            }
        };
        object["peer"] = json!(self.peer);
        object["transport"] = json!(self.fallback.map_or(Transport::Own, |_| Transport::Kernel));
        if let Some(reason) = self.fallback {
            object["transport_reason"] = json!(reason.to_string());
        }
        if let Some((cause, time)) = self.change {
            object["cause"] = json!(cause.to_string());
            object["seconds"] = json!(time.as_secs_f64());
        }
        object
    }
}
