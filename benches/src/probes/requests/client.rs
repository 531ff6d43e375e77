//! The load generator. Like valkey-benchmark, it watches a connection for writing while it has a
//! request to send, and for reading while it waits for the reply.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Args;
use serde::{Deserialize, Serialize};
use uwarp_tests::Usage;

use super::epoll::{Epoll, Ready};
use super::{REPLY, Stream};

const WARM_UP: Duration = Duration::from_millis(150);

#[derive(Args)]
pub(crate) struct Load {
    server_pid: u32,
    #[arg(long, default_value_t = 1)]
    clients: usize,
    /// How many requests a client sends together.
    #[arg(long, default_value_t = 1)]
    depth: usize,
    /// The bytes in a value.
    #[arg(long)]
    size: u32,
    /// How many times a second to send. Without it, a client sends as soon as it has its replies.
    #[arg(long)]
    rate: Option<f64>,
    #[arg(long, default_value_t = 0.5)]
    seconds: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub(crate) requests_a_second: f64,
    /// Of one core.
    pub(crate) server_percent: f64,
}

struct Client<S> {
    stream: S,
    sent: usize,
    replies: Vec<u8>,
}

struct Generator<S> {
    epoll: Epoll,
    clients: Vec<Client<S>>,
    /// Those that have their replies, and wait for their turn.
    resting: VecDeque<usize>,
    requests: Vec<u8>,
    replies: Vec<u8>,
}

pub(super) fn run<S: Stream>(load: &Load) -> Result<Figures> {
    let request = [&load.size.to_be_bytes()[..], &vec![b'x'; load.size as usize]].concat();
    let mut generator = Generator::<S> {
        epoll: Epoll::new()?,
        clients: Vec::new(),
        resting: (0..load.clients).collect(),
        requests: request.repeat(load.depth),
        replies: REPLY.repeat(load.depth),
    };
    for token in 0..load.clients {
        let stream = S::connect()?;
        generator.epoll.add(&stream, libc::EPOLLIN, token)?;
        generator.clients.push(Client { stream, sent: 0, replies: Vec::new() });
    }
    generator.drive(load.rate, WARM_UP)?;
    let (start, spent) = (Instant::now(), Usage::cpu_time(load.server_pid)?);
    let answered = generator.drive(load.rate, Duration::from_secs_f64(load.seconds))?;
    let (spent, took) = (Usage::cpu_time(load.server_pid)? - spent, start.elapsed());
    ensure!(answered > 0 || load.rate == Some(0.0), "the server answered nothing");
    Ok(Figures {
        requests_a_second: (answered * load.depth) as f64 / took.as_secs_f64(),
        server_percent: 100.0 * spent.div_duration_f64(took),
    })
}

impl<S: Stream> Generator<S> {
    /// Returns how many times a client got all its replies.
    fn drive(&mut self, rate: Option<f64>, time: Duration) -> Result<usize> {
        let (start, mut ready, mut begun, mut answered) = (Instant::now(), Ready::new(), 0.0, 0);
        while let elapsed = start.elapsed()
            && elapsed < time
        {
            while rate.is_none_or(|rate| begun < rate * elapsed.as_secs_f64())
                && let Some(token) = self.resting.pop_front()
            {
                self.begin(token)?;
                begun += 1.0;
            }
            // A sleep is too coarse to keep a rate by.
            for token in self.epoll.wait(&mut ready, if rate.is_some() { 0 } else { 100 })? {
                if !self.serve(token)? {
                    continue;
                }
                answered += 1;
                match rate {
                    Some(_) => self.resting.push_back(token),
                    None => self.begin(token)?,
                }
            }
        }
        Ok(answered)
    }

    fn begin(&mut self, token: usize) -> Result<()> {
        self.clients[token].sent = 0;
        self.watch(token, libc::EPOLLOUT)?;
        if S::REPORTS_ROOM { Ok(()) } else { self.send(token) }
    }

    /// Says whether the client now has all its replies.
    fn serve(&mut self, token: usize) -> Result<bool> {
        let Client { stream, sent, replies } = &mut self.clients[token];
        if *sent < self.requests.len() && !self.resting.contains(&token) {
            return self.send(token).map(|()| false);
        }
        stream.receive(replies)?;
        if replies.len() < self.replies.len() {
            return Ok(false);
        }
        ensure!(*replies == self.replies, "the replies are wrong");
        replies.clear();
        Ok(true)
    }

    fn send(&mut self, token: usize) -> Result<()> {
        let Client { stream, sent, .. } = &mut self.clients[token];
        *sent += stream.send_request(&self.requests[*sent..])?;
        if *sent == self.requests.len() { self.watch(token, libc::EPOLLIN) } else { Ok(()) }
    }

    /// valkey-benchmark removes the old interest before it adds the new.
    fn watch(&self, token: usize, events: i32) -> Result<()> {
        let stream = &self.clients[token].stream;
        self.epoll.delete(stream)?;
        Ok(self.epoll.add(stream, events, token)?)
    }
}
