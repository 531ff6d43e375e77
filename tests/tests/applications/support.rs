//! What several of these modules share.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use uwarp_tests::*;

pub(crate) const SERVER: Ipv4Addr = Pair::SERVER.v4;

/// One of the files in `programs`.
pub(crate) fn source(name: &str) -> PathBuf {
    repository().join("tests/tests/applications/programs").join(name)
}

/// One of the C programs, compiled.
pub(crate) fn compile(name: &str, flags: &[String]) -> Result<Program> {
    Program::compile(&source(name), &[&["-Wall".into(), "-Werror".into()], flags].concat())
}

/// The flags that build against a conda environment's `libraries`.
pub(crate) fn linking(conda: &Conda, libraries: &str) -> Vec<String> {
    let prefix = conda.prefix().display();
    let paths = [
        format!("-I{prefix}/include"),
        format!("-L{prefix}/lib"),
        format!("-Wl,-rpath,{prefix}/lib"),
    ];
    paths.into_iter().chain(libraries.split(' ').map(String::from)).collect()
}

/// A uwarp that reports itself as a RoCE adapter.
pub(crate) fn roce() -> Uwarp {
    uwarp().with("UWARP_AS", "roce")
}

/// Runs a client against a server in a new network, and returns the client's output.
pub(crate) fn exchange(server: &str, client: &str) -> Result<String> {
    stock::exchange(&uwarp(), &Pair::new()?, server, client)
}

/// Starts a server whose clients first meet it on a kernel TCP port.
pub(crate) fn serve_on_tcp(uwarp: &Uwarp, host: &Host, line: &str, port: u16) -> Result<Process> {
    let server = uwarp.spawn(host, line)?;
    server.wait_for("its control port", || host.tcp_listens_on(port))?;
    Ok(server)
}

/// The libibverbs that a running process has loaded.
pub(crate) fn libibverbs_of(process: &Process) -> Result<PathBuf> {
    let maps = fs::read_to_string(format!("/proc/{}/maps", process.id()))?;
    let mut paths = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    let path = paths.find(|path| path.contains("/libibverbs.so"));
    Ok(path.ok_or_else(|| anyhow::anyhow!("no libibverbs in\n{maps}"))?.into())
}

/// Runs a client against a server that it first meets on a kernel TCP port, in a new network. The
/// two must send at least `bytes` over uwarp, the client's first. Returns the client's output.
pub(crate) fn meet(
    uwarp: &Uwarp,
    [server, client]: [&str; 2],
    port: u16,
    bytes: [u64; 2],
) -> Result<String> {
    let net = Pair::new()?;
    let witnesses = [stock::Witness::of(&net.client)?, stock::Witness::of(&net.server)?];
    let mut server = serve_on_tcp(uwarp, &net.server, server, port)?;
    let output = uwarp.spawn(&net.client, client)?.succeed_with(&mut server)?;
    let mut senders = witnesses.into_iter().zip(bytes).filter(|it| it.1 > 0);
    senders.try_for_each(|(witness, bytes)| witness.saw(bytes))?;
    Ok(output)
}

/// The port of rdma-core's ping-pong examples and of perftest.
pub(crate) const EXAMPLES_PORT: u16 = 18515;
