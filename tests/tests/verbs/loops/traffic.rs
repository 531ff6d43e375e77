//! Two hosts that converse on several connections from random event loops, and count every
//! completion.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;
use fastrand::Rng;
use libc::{EPOLL_CTL_MOD, EPOLLET, EPOLLIN, EPOLLONESHOT};

use super::calls::{Call, Counter, Set};
use super::{seeds, set_nonblocking, take_event};
use crate::prelude::*;

const MESSAGES: u64 = 300;
/// Some sizes need several frames.
const SIZES: [usize; 5] = [8, 8, 100, 5000, 100_000];
const INBOX: std::ops::Range<usize> = 1 << 19..1 << 20;

struct Conversation {
    end: End,
    begins: bool,
    sent: u64,
    received: u64,
    /// The numbers of the signalled Sends that have yet to complete.
    unfinished: std::collections::VecDeque<u64>,
}

impl Conversation {
    fn is_over(&self) -> bool {
        (self.sent, self.received) == (MESSAGES, MESSAGES) && self.unfinished.is_empty()
    }

    fn expect_message(&self) -> Result<()> {
        Ok(self.end.qp.receive(self.received, &[self.end.memory.sge(INBOX)])?)
    }

    fn send(&mut self, random: &mut Rng) -> Result<()> {
        let number = self.sent;
        self.sent += 1;
        self.end.memory.write(0, &number.to_be_bytes());
        let mut work =
            Work::send(&[self.end.memory.sge(0..SIZES[random.usize(..SIZES.len())])]).id(number);
        if self.sent.is_multiple_of(20) || random.usize(..4) == 0 {
            self.unfinished.push_back(number);
        } else {
            work = work.unsignalled();
        }
        Ok(self.end.qp.post(work)?)
    }

    /// It polls only a queue that had an event, so a lost event stops the conversation.
    fn serve(&mut self, random: &mut Rng) -> Result<()> {
        while let Some(cq) = take_event(&self.end)? {
            if cq == self.end.sent.0.raw() {
                self.end.sent.arm(false)?;
                while let Some(entry) = self.end.sent.poll()? {
                    assert_eq!(
                        Some(outcome(entry)),
                        self.unfinished.pop_front().map(|id| (id, IBV_WC_SUCCESS))
                    );
                }
                continue;
            }
            self.end.received.arm(false)?;
            while let Some(entry) = self.end.received.poll()? {
                assert_eq!(outcome(entry), (self.received, IBV_WC_SUCCESS));
                assert_eq!(
                    self.end.memory.read(INBOX.start..INBOX.start + 8),
                    self.received.to_be_bytes()
                );
                self.received += 1;
                if self.received < MESSAGES {
                    self.expect_message()?;
                }
                if self.received < MESSAGES || !self.begins {
                    self.send(random)?;
                }
            }
        }
        Ok(())
    }
}

struct Loop {
    conversations: Vec<Mutex<Conversation>>,
    /// Their channels, and then `over`.
    fds: Vec<i32>,
    events: i32,
    set: Set,
    going: AtomicUsize,
    over: Counter,
}

impl Loop {
    fn run(&self, mut random: Rng) -> Result<()> {
        let calls = [&Call::HOOKED[..], &Call::UNHOOKED].concat();
        let mut call = Call::Epoll;
        while self.going.load(Ordering::SeqCst) > 0 {
            match random.usize(..200) {
                0..3 => call = calls[random.usize(..calls.len())],
                3 => thread::sleep(Duration::from_micros(random.u64(..6000))),
                _ => {}
            }
            let start = Instant::now();
            let ready = call.wait(&self.set, &self.fds, PATIENCE / 2)?;
            ensure!(start.elapsed() < PATIENCE / 2, "{call:?} missed an event");
            for (fd, conversation) in
                self.fds.iter().zip(&self.conversations).filter(|(fd, _)| ready.contains(fd))
            {
                self.serve(&mut conversation.lock().expect("no thread panics"), &mut random)?;
                if call.uses_set() && self.events & EPOLLONESHOT != 0 {
                    self.set.control(EPOLL_CTL_MOD, *fd, self.events)?;
                }
            }
        }
        Ok(())
    }

    fn serve(&self, conversation: &mut Conversation, random: &mut Rng) -> Result<()> {
        let was_over = conversation.is_over();
        conversation.serve(random)?;
        if !was_over && conversation.is_over() && self.going.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.over.add();
        }
        Ok(())
    }
}

/// Plays one side for one seed. `connect` joins an end to the other side.
fn converse(seed: u64, begins: bool, connect: impl Fn(&mut End) -> Result<()>) -> Result<()> {
    let mut random = Rng::with_seed(2 * seed + u64::from(begins));
    let mut conversations = Vec::new();
    for _ in 0..=seed % 4 {
        let end = End::new(Setup::default())?;
        set_nonblocking(&end);
        end.sent.arm(false).and(end.received.arm(false))?;
        let mut conversation =
            Conversation { end, begins, sent: 0, received: 0, unfinished: [].into() };
        conversation.expect_message()?;
        connect(&mut conversation.end)?;
        if begins {
            conversation.send(&mut random)?;
        }
        conversations.push(conversation);
    }
    let (over, events) = (Counter::new()?, EPOLLIN | [0, EPOLLET, EPOLLONESHOT][random.usize(..3)]);
    let mut fds: Vec<_> = conversations.iter().map(|it| it.end.completions.fd()).collect();
    let set = Set::of(&fds, events)?;
    set.control(libc::EPOLL_CTL_ADD, over.fd(), EPOLLIN)?;
    fds.push(over.fd());
    let going = conversations.len().into();
    let conversations = conversations.into_iter().map(Mutex::new).collect();
    let shared = &Loop { conversations, fds, events, set, going, over };
    thread::scope(|scope| {
        let count = [1, 1, 2, 6][random.usize(..4)];
        let threads: Vec<_> = (0..count)
            .map(|_| random.fork())
            .map(|random| scope.spawn(move || shared.run(random)))
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}

fn count_completions(count: u64) -> Result<()> {
    let server = || {
        let listening = Channel::new()?;
        listening.listen(server_address())?;
        seeds(count)
            .try_for_each(|seed| converse(seed, false, |end| end.answer(&listening, &[]).map(drop)))
    };
    let dial = |end: &mut End| {
        end.dial(server_address(), &[])?;
        end.events.expect(RDMA_CM_EVENT_ESTABLISHED).map(drop)
    };
    let client = || seeds(count).try_for_each(|seed| converse(seed, true, dial));
    let roles = Roles::new(&[("server", &server), ("client", &client)]);
    for spin in ["on", "off"] {
        let (net, uwarp) = (Pair::new()?, uwarp().with("UWARP_SPIN", spin));
        let mut server = roles.serve(&uwarp, &net.server, "server")?;
        roles.spawn(&uwarp, &net.client, "client")?.succeed_with(&mut server)?;
    }
    Ok(())
}

#[test]
fn random_event_loops_get_every_completion_once_and_in_order() -> Result<()> {
    count_completions(12)
}

#[test]
#[ignore = "a soak"]
fn soak_random_event_loops() -> Result<()> {
    count_completions(60)
}
