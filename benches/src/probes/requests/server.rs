//! The server's loop. Like Valkey's, it reads all that is ready, and replies before it waits again.

use std::collections::HashMap;

use anyhow::Result;

use super::epoll::{Epoll, Ready};
use super::{REPLY, Stream};

const LISTENER: usize = usize::MAX;
/// Valkey does its chores ten times a second.
const TICK_MILLISECONDS: i32 = 100;

struct Client<S> {
    stream: S,
    input: Vec<u8>,
    output: Vec<u8>,
}

pub(super) fn run<S: Stream>() -> Result<()> {
    let (epoll, listener, mut ready) = (Epoll::new()?, S::listen()?, Ready::new());
    epoll.add(&listener, libc::EPOLLIN, LISTENER)?;
    let (mut clients, mut to_answer, mut store) = (Vec::new(), Vec::new(), HashMap::new());
    loop {
        for token in epoll.wait(&mut ready, TICK_MILLISECONDS)? {
            if token != LISTENER {
                let Client::<S> { stream, input, output } = &mut clients[token];
                stream.receive(input)?;
                execute(input, output, &mut store);
                to_answer.extend((!output.is_empty()).then_some(token));
            } else if let Some(stream) = S::accept(&listener)? {
                epoll.add(&stream, libc::EPOLLIN, clients.len())?;
                clients.push(Client { stream, input: Vec::new(), output: Vec::new() });
            }
        }
        for token in to_answer.drain(..) {
            let Client { stream, output, .. } = &mut clients[token];
            let sent = stream.send(output)?;
            output.drain(..sent);
        }
    }
}

/// Takes each whole request from `input`.
fn execute(input: &mut Vec<u8>, output: &mut Vec<u8>, store: &mut HashMap<String, Vec<u8>>) {
    let mut rest = &input[..];
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((value, after)) = after.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        store.insert("key".to_owned(), value.to_vec());
        output.extend(REPLY);
        rest = after;
    }
    input.drain(..input.len() - rest.len());
}
