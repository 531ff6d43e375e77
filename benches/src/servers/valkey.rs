//! The real Valkey, which the user brings, since no packaged build speaks RDMA.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Load, exchange, rate_rows};
use crate::probes::requests::Transport;
use crate::report::Table;
use crate::selection::rounds;
use crate::tools::Course;

pub(super) fn measure(course: &Course, folder: &Path) -> Table {
    let rows = rate_rows(course, |course, transport, load| rate(course, folder, transport, load));
    let method = format!(
        "`valkey-benchmark -t set` against `valkey-server`, with `--rdma` under `uwarp run` and \
         over TCP without it. One veth pair at MTU 1500, one core an end, {} interleaved rounds.",
        rounds()
    );
    Table { title: "Valkey", method, rows }
}

fn rate(course: &Course, folder: &Path, transport: Transport, load: Load) -> Result<f64> {
    let (folder, address, port) = (folder.display(), course.address, transport.port());
    let (listen, connect) = match transport {
        Transport::Tcp => (format!("--bind {address} --port {port}"), ""),
        Transport::Verbs => {
            (format!("--port 0 --rdma-bind {address} --rdma-port {port}"), "--rdma")
        }
    };
    // About a second's worth.
    let requests = match load {
        Load { size: 1000.., .. } => 1000,
        Load { clients: 1, .. } => 50_000,
        Load { depth: 1, .. } => 150_000,
        Load { .. } => 800_000,
    };
    let Load { clients, depth, size } = load;
    let server = format!("'{folder}/valkey-server' {listen} --protected-mode no --save ''");
    let client = format!(
        "'{folder}/valkey-benchmark' {connect} -h {address} -p {port} -t set --csv \
         -c {clients} -P {depth} -d {size} -n {requests}"
    );
    let output = exchange(course, transport, &server, |_| client.clone())?;
    let figure = |line: &str| line.strip_prefix("\"SET\",\"")?.split('"').next()?.parse().ok();
    output.lines().find_map(figure).with_context(|| format!("Valkey gave no result:\n{output}"))
}
