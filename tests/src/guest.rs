//! A QEMU guest with kernel siw, and with the bonding, 802.1Q and netem that a host may lack.

use std::process::Command;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use lab::{Host, Nic, Pair, Process, Switch};

use crate::product::{repository, uwarp};

const BUILD_LIMIT: Duration = Duration::from_mins(15);
/// Emulation is slow, and slower still when other tests want the cores.
const EMULATED_LIMIT: Duration = Duration::from_mins(3);

/// Our end of the link that carries commands, which tests leave alone.
const CONTROL: Nic = Nic::new("control", 2, 1);

/// Undoes what a test may have done to the guest's `eth0`.
const RESET: &str = "test -e /sys/class/infiniband/rxe0 && rdma link delete rxe0 && \
    rdma link add siw0 type siw netdev eth0; ip link set eth0 up mtu 1500; ip neigh flush dev eth0; \
    tc qdisc del dev eth0 root; ethtool -K eth0 tx on tso on gso on gro on";

const LISTENER_INODES: &str = r#"busybox awk '$4 == "0A" { print $10 }' /proc/net/tcp*"#;

/// Booted by the first test that asks, and killed with this process.
static MACHINE: LazyLock<Result<Mutex<Machine>>> =
    LazyLock::new(|| Machine::boot(Clock::Host).map(Mutex::new));

/// What makes the guest's time pass.
#[derive(Clone, Copy, Debug)]
enum Clock {
    Host,
    /// A nanosecond for each instruction of either core, and the host's time while both are idle.
    Instructions,
}

#[derive(Debug)]
struct Machine {
    switch: Switch,
    qemu: Process,
}

/// One test's turn with the guest, and a new host on the guest's LAN.
///
/// The guest sees this machine's files as they were when it first read them, and keeps its changes
/// to itself. Its commands run as root. To use the guest's kernel with the whole of [`lab`], run
/// one of the test's [roles](crate::Roles::line) in it.
#[derive(Debug)]
pub struct Guest {
    /// Has [`Guest::HOST`], and is the test's to change.
    pub host: Host,
    machine: MutexGuard<'static, Machine>,
}

impl Guest {
    /// 192.0.2.1 and 2001:db8::1.
    pub const HOST: Nic = Pair::CLIENT;
    /// 192.0.2.2 and 2001:db8::2, under the device `siw0`.
    pub const SIW: Nic = Pair::SERVER;
    /// The QEMU models of its spare NICs. Each is on the port of that name in [`Guest::lan`].
    pub const SPARE_NICS: [&str; 3] = ["virtio-net", "e1000e", "vmxnet3"];

    /// Waits for the guest to be free. The first call boots it, and builds it if need be.
    pub fn take() -> Result<Self> {
        let machine = MACHINE.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let machine = machine.lock().unwrap_or_else(PoisonError::into_inner);
        let mut guest = Self { host: Host::new("the guest's neighbour")?, machine };
        guest.machine.switch.plug(&guest.host, &Self::HOST)?;
        guest.run(RESET).with_context(|| guest.machine.qemu.to_string())?;
        Ok(guest)
    }

    /// Runs a shell command in a guest of its own, whose clock counts instructions. Times taken
    /// there are those of a slow CPU, without the emulator's pauses to translate code.
    pub fn run_counting_instructions(command: &str, limit: Duration) -> Result<String> {
        let machine = Machine::boot(Clock::Instructions)?;
        machine.spawn(command)?.within(limit).succeed()
    }

    /// Starts a shell command. Both of its streams arrive as standard output, and any signal to
    /// the returned process kills it.
    pub fn spawn(&self, command: &str) -> Result<Process> {
        self.machine.spawn(command)
    }

    /// Runs a shell command that must succeed, and returns its output.
    pub fn run(&self, command: &str) -> Result<String> {
        self.spawn(command)?.succeed()
    }

    /// Starts a shell command, and waits until the guest has a new TCP listener, as siw's are.
    pub fn serve(&self, command: &str) -> Result<Process> {
        let listeners = || self.run(LISTENER_INODES);
        let old = listeners()?;
        let server = self.spawn(command)?;
        let is_new = |inode: &str| old.lines().all(|known| known != inode);
        server.wait_for("a listener", || Ok(listeners()?.lines().any(is_new)))?;
        Ok(server)
    }

    /// The shell command that runs `line` under uwarp in the guest, where it hides siw.
    pub fn under_uwarp(line: &str) -> Result<String> {
        Ok(format!("{} run -- {line}", shlex::try_quote(&uwarp().path().to_string_lossy())?))
    }

    /// The LAN's switch, to which [`Guest::host`] was plugged last.
    pub fn lan(&self) -> &Switch {
        &self.machine.switch
    }

    /// Puts Soft-RoCE's device `rxe0` in the place of `siw0`, for this turn.
    pub fn switch_to_soft_roce(&self) -> Result<()> {
        self.run("modprobe --all crc32_generic rdma_rxe && rdma link delete siw0")?;
        self.run("rdma link add rxe0 type rxe netdev eth0").map(drop)
    }

    /// Has every segment cross the LAN as a frame of its own, in both directions.
    pub fn turn_offloads_off(&self) -> Result<()> {
        self.host.run("ethtool -K eth0 tso off gso off")?;
        self.run("ethtool -K eth0 tso off gso off gro off").map(drop)
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        // The kernel frees a namespace in its own time, and the next host has the same addresses.
        let _ = self.host.ip("link del eth0");
    }
}

impl Machine {
    fn boot(clock: Clock) -> Result<Self> {
        let built = Host::here().start(script("build"))?.within(BUILD_LIMIT).succeed()?;
        let switch = Switch::new()?;
        for tap in ["lan"].iter().chain(&Guest::SPARE_NICS) {
            switch.host.ip(&format!("tuntap add {tap} mode tap\nlink set {tap} master br0 up"))?;
        }
        switch.host.ip(&format!("tuntap add control mode tap\n{}", CONTROL.configuration()))?;
        let mut boot = script("boot");
        boot.arg(built.trim_end()).arg(match clock {
            Clock::Host => "host",
            Clock::Instructions => "instructions",
        });
        boot.args(Guest::SPARE_NICS);
        let qemu = switch.host.start(boot)?.within(EMULATED_LIMIT);
        qemu.wait_for_output("The guest is up.")?;
        let machine = Self { switch, qemu };
        machine.qemu.wait_for("its agent", || Ok(machine.spawn("true")?.succeed().is_ok()))?;
        Ok(machine)
    }

    fn spawn(&self, command: &str) -> Result<Process> {
        let mut run = script("run");
        run.arg(command);
        Ok(self.switch.host.start(run)?.within(EMULATED_LIMIT))
    }
}

fn script(name: &str) -> Command {
    Command::new(repository().join("tests/guest").join(name))
}
