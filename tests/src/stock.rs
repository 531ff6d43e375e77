//! Running a stock client against a stock server.

use anyhow::Result;
use lab::{Pair, Uwarp};

/// Runs a client against a server under uwarp, and returns the client's output.
pub fn exchange(uwarp: &Uwarp, net: &Pair, server: &str, client: &str) -> Result<String> {
    let mut server = uwarp.serve(&net.server, server)?;
    uwarp.spawn(&net.client, client)?.succeed_with(&mut server)
}

/// Runs a perftest command line over the connection manager, and returns the client's output.
pub fn perftest(uwarp: &Uwarp, net: &Pair, line: &str) -> Result<String> {
    let line = format!("{line} -R -F");
    exchange(uwarp, net, &line, &format!("{line} {}", Pair::SERVER.v4))
}
