//! The one-way latency of 64 bytes without uwarp, with the ends on a core each.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::ring::Ring;
use crate::samples::Spread;
use crate::tools::Course;

const ECHOES: usize = 20_000;
const LIMIT: Duration = Duration::from_secs(30);

pub(super) type Message = [u8; 64];

pub(super) trait Endpoint: Send {
    fn send(&mut self, message: &Message) -> Result<()>;
    /// Says whether a message had come.
    fn try_receive(&mut self, message: &mut Message) -> Result<bool>;
}

impl Endpoint for TcpStream {
    fn send(&mut self, message: &Message) -> Result<()> {
        Ok(self.write_all(message)?)
    }

    fn try_receive(&mut self, message: &mut Message) -> Result<bool> {
        match self.read_exact(message) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }
}

/// What an end does until a message comes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Waiting {
    Spins,
    Sleeps,
}

/// The median in microseconds over the kernel's sockets.
pub(crate) fn kernel_tcp(course: &Course, waiting: Waiting) -> Result<f64> {
    let listener = course.server.host.enter(|| Ok(TcpListener::bind((course.address, 0))?))?;
    let client = course.client.host.enter(|| Ok(TcpStream::connect(listener.local_addr()?)?))?;
    let (server, _) = listener.accept()?;
    for stream in [&client, &server] {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(waiting == Waiting::Spins)?;
        stream.set_read_timeout(Some(LIMIT))?;
    }
    median(course, client, server)
}

/// The median in microseconds over packet sockets.
pub(crate) fn bare_frames(course: &Course) -> Result<f64> {
    median(course, course.client.host.enter(Ring::open)?, course.server.host.enter(Ring::open)?)
}

fn median<E: Endpoint>(course: &Course, mut client: E, mut server: E) -> Result<f64> {
    let deadline = Instant::now() + LIMIT;
    let receive = |end: &mut E, message: &mut Message| {
        while !end.try_receive(message)? {
            ensure!(Instant::now() < deadline, "the echo stopped");
        }
        Ok(())
    };
    let mut message: Message = [0; _];
    let answer = move || {
        pin(course.server.core)?;
        (0..ECHOES).try_for_each(|_| {
            receive(&mut server, &mut message)?;
            server.send(&message)
        })
    };
    let ask = move || {
        pin(course.client.core)?;
        let one_way = |_| {
            let start = Instant::now();
            client.send(&message)?;
            receive(&mut client, &mut message)?;
            Ok(start.elapsed().as_secs_f64() * 1e6 / 2.0)
        };
        (0..ECHOES).map(one_way).collect::<Result<Vec<_>>>()
    };
    let (answered, times) = thread::scope(|scope| {
        let (answering, asking) = (scope.spawn(answer), scope.spawn(ask));
        answering.join().ok().zip(asking.join().ok()).ok_or_else(|| anyhow!("the echo panicked"))
    })?;
    Ok(Spread::of(answered.and(times)?).context("no echoes")?.median)
}

fn pin(core: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(core);
    Ok(sched_setaffinity(None, &only)?)
}
