//! Private network namespaces, and a loop that runs one connection on the real port.

use std::io::IoSlice;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use clock::Instant;
use neigh::IfIndex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use uwarp_tcp_offload::port::{self, Receiver, Sender, Via};
use uwarp_tcp_offload::{Checksum, Config, Connection, Packet, State, Tuple, parse};

use crate::common::{Endpoint, OUR_MAC, PEER_MAC, dst, payload, secret};

pub(crate) const LOOPBACK: IfIndex = IfIndex(1);
pub(crate) const VETH: IfIndex = IfIndex(77);
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Runs the calling test again, alone in new user and network namespaces, where it does `test`.
pub(crate) fn isolated(test: impl FnOnce()) {
    const INSIDE: &str = "TCP_TEST_ISOLATED";
    if std::env::var_os(INSIDE).is_some() {
        shell("ip link set lo up");
        return test();
    }
    let output = Command::new("unshare")
        .arg("-Urn")
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{text}");
    assert!(output.status.success() && text.contains("1 passed"));
}

pub(crate) fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// Makes a second host at the far end of a veth pair, and returns what `open` makes on it. A
/// socket keeps its namespace alive, on whichever thread it is used.
pub(crate) fn far_host<T: Send>(open: impl FnOnce() -> T + Send) -> T {
    let configure = |name: &str, host: u8| {
        shell(&format!(
            "ip addr add 192.0.2.{host}/24 dev {name}; ip addr add 2001:db8::{host}/64 dev {name} nodad
             ip link set {name} up"
        ));
    };
    let far = || {
        // SAFETY: only the network namespace is unshared, not the descriptor table.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        shell(&format!(
            "ip link add far index 78 address {PEER_MAC} type veth \
             peer name near index {} address {OUR_MAC} netns {}",
            VETH.0,
            std::process::id()
        ));
        configure("far", 2);
        // The first frames must not wait for neighbour discovery on a link that has just come up.
        shell(&format!(
            "for ip in 192.0.2.1 2001:db8::1; do ip neigh add $ip lladdr {OUR_MAC} dev far; done"
        ));
        open()
    };
    let opened = thread::scope(|scope| scope.spawn(far).join().unwrap());
    configure("near", 1);
    shell("timeout 10 sh -c 'until ip link show near | grep -q \"state UP\"; do sleep 0.01; done'");
    opened
}

pub(crate) const SLOTS: usize = 256;

pub(crate) struct Host {
    pub(crate) receiver: Receiver,
    pub(crate) sender: Sender,
    pub(crate) via: Via,
    pub(crate) interface: IfIndex,
    /// The chance that a frame is dropped, in either direction.
    pub(crate) loss: f64,
    pub(crate) largest_frame: usize,
    pub(crate) verified_frames: usize,
}

impl Host {
    pub(crate) fn new(interface: IfIndex, via: Via) -> Self {
        let (receiver, sender) = port::open(SLOTS).unwrap();
        sender.set_filter([4000], &[]).unwrap();
        Self { receiver, sender, via, interface, loss: 0.0, largest_frame: 0, verified_frames: 0 }
    }

    pub(crate) fn connect(&self, tuple: Tuple) -> Endpoint {
        let now = Instant::now();
        Endpoint::new(Connection::connect(
            tuple,
            &self.dst(tuple),
            &Config::default(),
            &secret(0, now),
            now,
        ))
    }

    fn dst(&self, tuple: Tuple) -> neigh::Dst {
        let veth = neigh::Dst { interface: self.interface, ..dst(tuple) };
        let (mtu, next_hop_mac) = (neigh::Mtu(65_536), neigh::Mac::default());
        if self.interface == LOOPBACK { neigh::Dst { mtu, next_hop_mac, ..veth } } else { veth }
    }

    pub(crate) fn wait(&self, time: Duration) {
        let timeout = Timespec::try_from(time).unwrap();
        poll(&mut [PollFd::new(&self.receiver, PollFlags::IN)], Some(&timeout)).unwrap();
    }

    /// Runs `end`, or else the first connection that comes, until it has closed. `application`
    /// runs after each batch of frames.
    pub(crate) fn run(
        &mut self,
        mut end: Option<Endpoint>,
        mut application: impl FnMut(&mut Endpoint),
    ) -> Endpoint {
        let start = Instant::now();
        let mut random = fastrand::Rng::with_seed(7);
        loop {
            let now = Instant::now();
            assert!(now < start + PATIENCE, "stuck: {:?}", end.map(|end| end.tcp.info()));
            while let Some(bytes) = self.next_frame() {
                let Ok(Packet::Tcp(segment)) = parse(&bytes.0, bytes.1) else { continue };
                match &mut end {
                    _ if random.f64() < self.loss => {}
                    Some(end) => end.receive(&segment, now),
                    None => {
                        let (path, key) = (self.dst(segment.tuple), secret(0, now));
                        let tcp =
                            Connection::accept(&segment, &path, &Config::default(), &key, now);
                        end = Some(Endpoint::new(tcp));
                    }
                }
            }
            let mut deadline = now + Duration::from_millis(100);
            if let Some(running) = &mut end {
                application(running);
                running.tcp.ack_now();
                for transmit in running.poll(now).iter().filter(|_| random.f64() >= self.loss) {
                    let (head, tail) = payload(transmit).split_at(transmit.payload_len() / 3);
                    self.sender.send(transmit, &[head, tail].map(IoSlice::new), self.via).unwrap();
                }
                if matches!(running.tcp.state(), State::Closed | State::TimeWait) {
                    return end.unwrap();
                }
                deadline = deadline.min(running.tcp.poll_timeout().unwrap());
            }
            self.wait(deadline - Instant::now());
        }
    }

    pub(crate) fn next_frame(&mut self) -> Option<(Vec<u8>, Checksum)> {
        let frame = self.receiver.next_frame()?;
        assert_eq!(frame.interface(), self.interface);
        self.largest_frame = self.largest_frame.max(frame.bytes().len());
        self.verified_frames += usize::from(frame.checksum() == Checksum::Verify);
        Some((frame.bytes().to_vec(), frame.checksum()))
    }
}

/// Has a kernel socket send back all that it reads.
pub(crate) fn echo(open: impl FnOnce() -> std::net::TcpStream + Send + 'static) -> JoinHandle<u64> {
    thread::spawn(|| {
        let stream = open();
        let mut reader = std::io::BufReader::with_capacity(1 << 20, &stream);
        let bytes = std::io::copy(&mut reader, &mut &stream).unwrap();
        stream.shutdown(std::net::Shutdown::Write).unwrap();
        bytes
    })
}
