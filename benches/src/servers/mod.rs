//! Servers that sleep in `epoll_wait`, over verbs and over the kernel's TCP.

mod model;
mod valkey;

use anyhow::{Context, Result};
use lab::Pair;

use crate::probes::requests::Transport;
use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::interleave;
use crate::selection::{Selection, rounds, wants};
use crate::tools::Course;

/// What the clients do.
#[derive(Clone, Copy)]
struct Load {
    clients: usize,
    /// How many requests a client sends together.
    depth: usize,
    /// The bytes in a value.
    size: usize,
}

impl Load {
    const ONE: Self = Self { clients: 1, depth: 1, size: 3 };
    const FIFTY: Self = Self { clients: 50, ..Self::ONE };
}

pub(crate) fn measure() -> Result<Vec<Table>> {
    let net = Pair::new()?;
    let course = Course::across(&net)?;
    let real = Selection::get().valkey.as_ref().map(|folder| valkey::measure(&course, folder));
    Ok([model::measure(&course)?].into_iter().chain(real).collect())
}

/// The rows that each server has. `rate` gives the requests a second of one run.
fn rate_rows(course: &Course, rate: impl Fn(&Course, Transport, Load) -> Result<f64>) -> Vec<Row> {
    let sleeping = &course.with("UWARP_SPIN", "off");
    let rows = [
        ("1 client", course, Load::ONE, 2.0, 3.0),
        ("1 client, `UWARP_SPIN=off`", sleeping, Load::ONE, 0.7, 1.0),
        ("50 clients", course, Load::FIFTY, 1.25, 2.0),
        ("50 clients, 16 requests deep", course, Load { depth: 16, ..Load::FIFTY }, 0.9, 1.3),
        (
            "4 clients, 1 MB requests",
            course,
            Load { clients: 4, depth: 1, size: 1_000_000 },
            0.75,
            1.0,
        ),
    ];
    let measured =
        rows.into_iter().filter(|row| wants(row.0)).map(|(work, course, load, must, aim)| {
            let run = |transport| Ok(rate(course, transport, load)? / 1e3);
            let [ours, tcp] =
                interleave(rounds(), [&|| run(Transport::Verbs), &|| run(Transport::Tcp)]);
            Row::new(work, Unit::MoreIsBetter("k/s"), ours)
                .beside("over TCP", tcp)
                .must(Times(must))
                .aim(Times(aim))
        });
    measured.collect()
}

/// Starts a server, runs the client that `client` gives for its process id, and returns what that
/// printed. Over TCP neither runs under uwarp.
fn exchange(
    course: &Course,
    transport: Transport,
    server: &str,
    client: impl Fn(u32) -> String,
) -> Result<String> {
    let server = match transport {
        Transport::Verbs => course.serve(server),
        Transport::Tcp => course.serve_tcp(transport.port(), server),
    }?;
    let line = client(server.id());
    let mut client = match transport {
        Transport::Verbs => course.spawn(&line),
        Transport::Tcp => course.client.host.spawn(&course.client.pinned(&line)),
    }?;
    client.succeed().with_context(|| server.to_string())
}
