//! Packet scripts: each test is a trace of what the peer sends and what we must answer.

mod closing;
mod hints;
mod host;
mod opening;
mod prompting;
mod reachability;
mod receiving;
mod runner;
mod sending;

use runner::Script;

/// A connection with SACK and segments of 1000 bytes, whose first probe would come after 1 ms.
fn established() -> Script {
    established_with(Script::new())
}

fn established_with(script: Script) -> Script {
    script.run(
        "
        < S 0 mss 1000 sackOK
        > S. 0 ack 1
        < . 1 ack 1
        state ESTABLISHED",
    )
}

/// The same with timestamps and ECN.
fn established_with_timestamps() -> Script {
    Script::new().run(
        "
        < SEW 0 mss 1012 sackOK ts 100/0
        > S.E 0 ack 1
        < . 1 ack 1 ts 100/0",
    )
}
