//! What many connections cost the two processes that hold them.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::Result;
use lab::Pair;
use serde::{Deserialize, Serialize};
use uwarp_tests::client::{Channel, Crowd, End, PORT, Setup, Work, transfer};
use uwarp_tests::{Usage, ffi};

const CROWD: SocketAddr = SocketAddr::new(IpAddr::V4(Pair::SERVER.v4), PORT);
const ACTIVE: SocketAddr = SocketAddr::new(CROWD.ip(), PORT + 1);

/// An idle connection probes its peer this often, so a window this long has its whole cost.
const IDLE_PERIOD: Duration = Duration::from_secs(3);
/// Outlasts TIME-WAIT.
const SETTLING: Duration = Duration::from_millis(1500);

/// In microseconds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reads {
    pub(crate) median: f64,
    pub(crate) p99: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Gathering {
    pub(crate) setups_a_second: f64,
    /// What the connections added to the client and to the server, once idle.
    pub(crate) growth: [Growth; 2],
    /// Of a core, in the busier process.
    pub(crate) idle_percent: f64,
    pub(crate) alone: Reads,
    pub(crate) in_the_crowd: Reads,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Cycles {
    pub(crate) a_second: f64,
    /// What the client and the server had kept afterwards.
    pub(crate) growth: [Growth; 2],
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Growth {
    pub(crate) bytes: f64,
    pub(crate) descriptors: f64,
    pub(crate) ports: f64,
}

/// Holds a crowd, and polls for one active connection at a time.
pub(super) fn serve() -> Result<()> {
    let (crowd, listening) = (Crowd::new()?, Channel::new()?);
    listening.listen(ACTIVE)?;
    thread::spawn(move || -> Result<()> {
        loop {
            let mut end = End::new(Setup::default())?;
            end.qp.receive(0, &[])?;
            end.answer(&listening, &end.memory.remote(0).to_bytes())?;
            while end.received.poll()?.is_none() {}
            end.destroy()?;
        }
    });
    crowd.serve(CROWD)
}

pub(super) fn gather(count: usize, server: u32) -> Result<Gathering> {
    let mut crowd = Crowd::new()?;
    let alone = reads(Duration::from_millis(500))?;
    let empty = usage(server)?;
    let start = Instant::now();
    crowd.connect(CROWD, count)?;
    let setups_a_second = count as f64 / start.elapsed().as_secs_f64();
    crowd.exercise()?;
    let in_the_crowd = reads(IDLE_PERIOD)?;

    let full = usage(server)?;
    let cpu = || anyhow::Ok([Usage::cpu_time(process::id())?, Usage::cpu_time(server)?]);
    let before = cpu()?;
    thread::sleep(IDLE_PERIOD);
    let after = cpu()?;
    let spent = (after[0] - before[0]).max(after[1] - before[1]);
    let idle_percent = 100.0 * spent.div_duration_f64(IDLE_PERIOD);
    crowd.disconnect()?;
    Ok(Gathering {
        setups_a_second,
        growth: growth(empty, full),
        idle_percent,
        alone,
        in_the_crowd,
    })
}

pub(super) fn cycle(count: usize, server: u32) -> Result<Cycles> {
    let mut crowd = Crowd::new()?;
    let mut run = |count| {
        let start = Instant::now();
        crowd.cycle(CROWD, count)?;
        let rate = count as f64 / start.elapsed().as_secs_f64();
        thread::sleep(SETTLING);
        // What TIME-WAIT needed depends on the rate, and is free again but still resident.
        ffi!(libc::malloc_trim(0));
        anyhow::Ok((rate, usage(server)?))
    };
    // Lets the heap and the tables reach their working size.
    let (_, before) = run(count / 5)?;
    let (a_second, after) = run(count)?;
    Ok(Cycles { a_second, growth: growth(before, after) })
}

fn reads(duration: Duration) -> Result<Reads> {
    let (end, remote) = transfer::connect(ACTIVE)?;
    let (mut times, begin) = (Vec::new(), Instant::now());
    while begin.elapsed() < duration {
        let (read, start) = (Work::read(&[end.memory.sge(0..64)], remote), Instant::now());
        end.qp.post(read)?;
        let completion = std::iter::repeat_with(|| end.sent.poll()).find_map(Result::transpose);
        anyhow::ensure!(completion.transpose()?.is_some_and(|c| c.status == 0), "a Read failed");
        times.push(start.elapsed().as_secs_f32() * 1e6);
    }
    end.destroy()?;
    times.sort_by(f32::total_cmp);
    let percentile = |rank: usize| times[times.len() * rank / 100].into();
    Ok(Reads { median: percentile(50), p99: percentile(99) })
}

fn usage(server: u32) -> Result<[Usage; 2]> {
    Ok([Usage::of(process::id())?, Usage::of(server)?])
}

fn growth(before: [Usage; 2], after: [Usage; 2]) -> [Growth; 2] {
    [0, 1].map(|end| Growth {
        bytes: after[end].memory as f64 - before[end].memory as f64,
        descriptors: after[end].descriptors as f64 - before[end].descriptors as f64,
        ports: after[end].ports as f64 - before[end].ports as f64,
    })
}
