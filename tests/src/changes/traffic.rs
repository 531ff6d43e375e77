//! Two programs that trade checked messages, over RDMA or over the kernel's TCP.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ptr::null_mut;
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use lab::{Host, Process, Routed, Uwarp};
use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;
use socket2::{Domain, Socket, Type};

use super::Scene;
use crate::client::{Channel, Cq, End, PORT, Setup, Work, check, pattern};
use crate::{Roles, ffi};

/// The type of service of all the traffic.
pub const TOS: u8 = 0x10;
/// `RDMA_OPTION_ID_TOS`, which rdma-sys lacks.
pub const OPTION_TOS: u32 = 0;
/// Tells [`play`] what to do.
const ORDERS: &str = "TRAFFIC_ORDERS";

/// A dozen segments, the last of them short.
const MESSAGE: usize = 16_001;
/// Each message starts at another of so many places in its sender's pattern.
const SHIFTS: usize = 251;
/// Leaves a core for whoever makes the change.
const PAUSE: Duration = Duration::from_micros(100);
/// So many rounds show that traffic flows.
const FLOWING: usize = 20;

/// A host's part in making a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Active,
    Passive,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Active, Self::Passive];
}

/// How to start the two ends.
#[derive(Clone, Debug)]
pub struct Programs {
    /// A command line that calls [`play`].
    pub line: String,
    /// `None` for the kernel's TCP.
    pub uwarp: Option<Uwarp>,
}

impl Programs {
    /// For a test that has no other [`Roles`]: call it first.
    pub fn of_this_test() -> Result<Self> {
        let line = Roles::new(&[("traffic", &play)]).line("traffic")?;
        Ok(Self { line, uwarp: Some(crate::own_tcp()) })
    }

    fn start(&self, host: &Host, side: Side, address: SocketAddr) -> Result<Process> {
        let stack = if self.uwarp.is_some() { "rdma" } else { "tcp" };
        let line = format!("env '{ORDERS}={stack} {side:?} {address}' {}", self.line);
        self.uwarp.as_ref().map_or_else(|| host.spawn(&line), |uwarp| uwarp.spawn(host, &line))
    }
}

/// Rounds of one message each way between a scene's subject and its peer, until dropped.
#[derive(Debug)]
pub struct Traffic {
    pub subject: Process,
    peer: Process,
}

impl Traffic {
    /// Returns once it flows.
    pub fn start(programs: &Programs, scene: &Scene) -> Result<Self> {
        let traffic = Self::spawn(programs, scene)?;
        traffic.flows().map(|()| traffic)
    }

    /// Returns once the active end has been started.
    pub(super) fn spawn(programs: &Programs, scene: &Scene) -> Result<Self> {
        let mut ends = [(&scene.net.client, Routed::CLIENT), (&scene.net.server, Routed::SERVER)];
        if scene.side == Side::Passive {
            ends.reverse();
        }
        let address = SocketAddr::new(ends[1].1.address(scene.family), PORT);
        let passive = programs.start(ends[1].0, Side::Passive, address)?;
        passive.wait_for_output("listening")?;
        let active = programs.start(ends[0].0, Side::Active, address)?;
        Ok(match scene.side {
            Side::Active => Self { subject: active, peer: passive },
            Side::Passive => Self { subject: passive, peer: active },
        })
    }

    /// How long the active end took to resolve the address and connect.
    pub(super) fn time_to_connect(&self) -> Option<Duration> {
        let times = [&self.subject, &self.peer].map(|end| said(end, "connected "));
        times.concat().pop().map(Duration::from_micros)
    }

    /// When each round so far ended at the subject.
    pub fn rounds(&self) -> Vec<SystemTime> {
        let time = |nanoseconds| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds);
        said(&self.subject, "round ").into_iter().map(time).collect()
    }

    /// The connection manager's events at the subject, since it connected.
    pub fn events(&self) -> Vec<rdma_cm_event_type::Type> {
        said(&self.subject, "event ")
    }

    /// The program at the far end.
    pub fn peer(&self) -> &Process {
        &self.peer
    }

    /// Waits for new rounds.
    pub fn flows(&self) -> Result<()> {
        ensure!(self.flows_within(lab::PATIENCE)?, "stalled:\n{}\n{}", self.subject, self.peer);
        Ok(())
    }

    /// Whether new rounds come in time. It is an error if an end has failed.
    pub(super) fn flows_within(&self, patience: Duration) -> Result<bool> {
        let (since, deadline) = (SystemTime::now(), Instant::now() + patience);
        while Instant::now() < deadline {
            thread::sleep(Duration::from_millis(15));
            let Self { subject, peer } = self;
            ensure!(subject.is_running() && peer.is_running(), "{subject}\n{peer}");
            if self.rounds().iter().rev().nth(FLOWING).is_some_and(|&end| end > since) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn said<T: std::str::FromStr>(end: &Process, label: &str) -> Vec<T> {
    let value = |line: &str| line.strip_prefix(label)?.strip_suffix('\n')?.parse().ok();
    end.stdout().split_inclusive('\n').filter_map(value).collect()
}

/// Plays one end of the traffic, until it fails or is killed.
pub fn play() -> Result<()> {
    let orders = env::var(ORDERS)?;
    let [stack, side, address] = orders.split(' ').collect::<Vec<_>>()[..] else {
        anyhow::bail!("malformed orders: {orders}");
    };
    let (active, address) = (side == "Active", address.parse()?);
    if stack == "tcp" {
        return trade(&tcp(active, address)?, active);
    }
    let end = rdma(active, address)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            while let Ok(event) = end.events.get() {
                println!("event {}", event.kind);
                if event.kind == RDMA_CM_EVENT_DISCONNECTED {
                    break;
                }
            }
        });
        trade(&end, active).inspect_err(|error| {
            eprintln!("{error}");
            let _ = end.qp.move_to(ibv_qp_state::IBV_QPS_ERR);
        })
    })
}

/// Both kinds sleep while they wait.
trait Connection {
    fn send(&self, message: &[u8]) -> Result<()>;
    fn receive(&self) -> Result<Vec<u8>>;
}

fn trade(connection: &impl Connection, active: bool) -> Result<()> {
    let [ours, theirs] = [active, !active].map(|seed| pattern(seed.into(), MESSAGE + SHIFTS));
    for shift in (0..SHIFTS).cycle() {
        if active {
            thread::sleep(PAUSE);
            connection.send(&ours[shift..][..MESSAGE])?;
        }
        ensure!(connection.receive()? == theirs[shift..][..MESSAGE], "a message is corrupt");
        println!("round {}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos());
        if !active {
            connection.send(&ours[shift..][..MESSAGE])?;
        }
    }
    Ok(())
}

fn rdma(active: bool, address: SocketAddr) -> Result<End> {
    let end = End::new(Setup::default())?;
    end.qp.receive(0, &[end.memory.sge(0..MESSAGE)])?;
    let events: &Channel = &end.events;
    let id = events.id()?;
    id.set_option(OPTION_TOS, TOS)?;
    let start = Instant::now();
    if active {
        id.resolve_address(None, address)?;
        events.expect(RDMA_CM_EVENT_ADDR_RESOLVED)?;
        id.resolve_route()?;
        events.expect(RDMA_CM_EVENT_ROUTE_RESOLVED)?;
        id.connect(&end.qp, &[])?;
    } else {
        id.bind(address).and_then(|()| id.listen(0))?;
        println!("listening");
        events.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?.id.accept(&end.qp, &[])?;
    }
    events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
    if active {
        println!("connected {}", start.elapsed().as_micros());
    }
    Ok(end)
}

impl Connection for End {
    fn send(&self, message: &[u8]) -> Result<()> {
        self.memory.write(MESSAGE, message);
        self.qp.post(Work::send(&[self.memory.sge(MESSAGE..2 * MESSAGE)]))?;
        sleep_until_success(self, &self.sent).map(drop)
    }

    fn receive(&self) -> Result<Vec<u8>> {
        let length = sleep_until_success(self, &self.received)?.byte_len;
        let message = self.memory.read(0..length as usize);
        self.qp.receive(0, &[self.memory.sge(0..MESSAGE)])?;
        Ok(message)
    }
}

/// Has no deadline, since an outage may be long.
fn sleep_until_success(end: &End, cq: &Cq) -> Result<ibv_wc> {
    loop {
        cq.arm(false)?;
        if let Some(entry) = cq.poll()? {
            ensure!(entry.status == 0, "a request ended with status {}", entry.status);
            return Ok(entry);
        }
        check(ffi!(ibv_get_cq_event(end.completions.0.raw(), &mut null_mut(), &mut null_mut())))?;
    }
}

fn tcp(active: bool, address: SocketAddr) -> Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    match address {
        SocketAddr::V4(_) => socket.set_tos_v4(TOS.into())?,
        SocketAddr::V6(_) => socket.set_tclass_v6(TOS.into())?,
    }
    if active {
        let start = Instant::now();
        socket.connect(&address.into()).context("cannot connect")?;
        println!("connected {}", start.elapsed().as_micros());
        return Ok(socket.into());
    }
    socket.bind(&address.into()).and_then(|()| socket.listen(1))?;
    println!("listening");
    Ok(socket.accept()?.0.into())
}

impl Connection for TcpStream {
    fn send(&self, message: &[u8]) -> Result<()> {
        Ok({ self }.write_all(message)?)
    }

    fn receive(&self) -> Result<Vec<u8>> {
        let mut message = vec![0; MESSAGE];
        { self }.read_exact(&mut message)?;
        Ok(message)
    }
}
