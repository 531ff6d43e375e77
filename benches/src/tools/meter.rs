//! What a running transfer costs the whole machine, by the kernel's counters.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use lab::Host;

use super::Running;

/// Once this much has arrived, the programs have finished starting.
const WARM_UP_BYTES: f64 = 100e6;
/// Long beside the 10 ms ticks in which CPU time is counted.
const WINDOW: Duration = Duration::from_millis(800);

/// Counts both ends, and the kernel's work for them, for each gigabyte that reaches `receiver`.
pub(crate) fn cpu_seconds_a_gigabyte(receiver: &Host, transfer: &Running) -> Result<f64> {
    let idle = received(receiver)?;
    transfer.client.wait_for("data", || Ok(received(receiver)? > idle + WARM_UP_BYTES))?;
    let (bytes, seconds) = (received(receiver)?, busy_seconds()?);
    thread::sleep(WINDOW);
    anyhow::ensure!(transfer.client.is_running(), "{}", transfer.client);
    Ok((busy_seconds()? - seconds) / (received(receiver)? - bytes) * 1e9)
}

fn received(host: &Host) -> Result<f64> {
    let table = host.proc_net("dev")?;
    let counters = table.lines().find_map(|line| line.trim_start().strip_prefix("eth0:"));
    Ok(counters.and_then(|line| line.split_whitespace().next()).context("no eth0")?.parse()?)
}

fn busy_seconds() -> Result<f64> {
    let table = fs::read_to_string("/proc/stat")?;
    let ticks: Vec<f64> = table.split_whitespace().skip(1).map_while(|n| n.parse().ok()).collect();
    let [user, nice, system, _idle, _io, irq, softirq, ..] = ticks[..] else {
        anyhow::bail!("cannot read /proc/stat");
    };
    Ok((user + nice + system + irq + softirq) / rustix::param::clock_ticks_per_second() as f64)
}
