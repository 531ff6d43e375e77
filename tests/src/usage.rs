//! What a process holds and has spent, by the kernel's account.

use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};

/// What a process holds at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Resident bytes of heap and stacks.
    pub memory: u64,
    /// Open descriptors.
    pub descriptors: usize,
    /// TCP ports that are reserved in its network namespace.
    pub ports: usize,
}

impl Usage {
    /// Reads it from `/proc`.
    pub fn of(pid: u32) -> Result<Self> {
        let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}"));
        let memory = 1024 * first_number(read("smaps_rollup")?.split("Anonymous:").nth(1))?;
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))?.count();
        let ports = (read("net/tcp")? + &read("net/tcp6")?).matches(":0000 0A ").count();
        Ok(Self { memory, descriptors, ports })
    }

    /// How often the calling thread has gone to sleep.
    pub fn sleeps() -> i64 {
        let mut usage: libc::rusage = crate::client::zeroed();
        crate::ffi!(libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage));
        usage.ru_nvcsw
    }

    /// The time that a process's living threads have run.
    pub fn cpu_time(pid: u32) -> Result<Duration> {
        let of_thread = |thread: io::Result<fs::DirEntry>| {
            let counters = fs::read_to_string(thread?.path().join("schedstat"))?;
            first_number(Some(&counters)).map(Duration::from_nanos)
        };
        fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
    }
}

fn first_number(text: Option<&str>) -> Result<u64> {
    Ok(text
        .and_then(|text| text.split_whitespace().next())
        .context("no figure in /proc")?
        .parse()?)
}
