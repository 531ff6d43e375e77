//! Runs the cases of the C programs beside this file.

use anyhow::Context;
use control::status::Report;
pub(crate) use uwarp_tests::*;

pub(crate) const LOOPBACK: &str = "127.0.0.1";

/// Runs a test on our own TCP, and then on kernel sockets.
pub(crate) fn on_both(test: impl Fn(Uwarp) -> Result<()>) -> Result<()> {
    test(own_tcp()).context("on our own TCP")?;
    test(kernel_tcp()).context("on kernel sockets")
}

/// One file of cases, and a host to run them in.
pub(crate) struct Cases {
    program: Program,
    pub(crate) host: Host,
}

impl Cases {
    pub(crate) fn compile(name: &str) -> Result<Self> {
        let path = repository().join("tests/tests/debugging/programs").join(name);
        let flags = ["-Wall", "-Werror", "-pthread", "-lrdmacm", "-libverbs"].map(String::from);
        Ok(Self { program: Program::compile(&path, &flags)?, host: Host::new("host")? })
    }

    pub(crate) fn start(&self, uwarp: &Uwarp, case: &str) -> Result<Process> {
        uwarp.spawn(&self.host, &format!("{} {case} {LOOPBACK}", self.program.line()))
    }

    /// Runs a case that must succeed, and returns its standard error. The case prints the phrases
    /// that it expects there, one a line.
    pub(crate) fn run(&self, uwarp: &Uwarp, case: &str) -> Result<String> {
        let mut process = self.start(uwarp, case)?;
        let phrases = process.succeed()?;
        assert_mentions(&process.stderr(), &phrases.lines().collect::<Vec<_>>());
        Ok(process.stderr())
    }

    /// Starts a case that ends in `hang`, and waits for that.
    pub(crate) fn hang(&self, uwarp: &Uwarp, case: &str) -> Result<Process> {
        let process = self.start(uwarp, case)?;
        process.wait_for_output("hanging").map(|()| process)
    }
}

/// Runs `uwarp ARGUMENTS` to its end.
pub(crate) fn command(host: &Host, uwarp: &Uwarp, arguments: &str) -> Result<Outcome> {
    host.start(uwarp.command(arguments)?)?.finish()
}

/// Waits for a process to give a report that is `ready`.
pub(crate) fn report_of(
    host: &Host,
    process: &Process,
    ready: impl Fn(&Report) -> bool,
) -> Result<Report> {
    let mut last = None;
    let waited = process.wait_for("its report", || {
        last = host.reports()?.into_iter().find(|report| report.pid == process.id());
        Ok(last.as_ref().is_some_and(&ready))
    });
    waited.with_context(|| format!("{last:#?}"))?;
    last.context("no report")
}

/// Runs both ends of one of rdma-core's ping-pongs, and returns their standard error.
pub(crate) fn ping_pong(uwarp: &Uwarp, line: &str) -> Result<String> {
    let net = Pair::new()?;
    let mut server = uwarp.spawn(&net.server, &format!("{line} -p 1001"))?;
    server.wait_for("its control port", || net.server.tcp_listens_on(1001))?;
    let mut client = uwarp.spawn(&net.client, &format!("{line} -p 1001 {}", Pair::SERVER.v4))?;
    client.succeed_with(&mut server)?;
    Ok(server.stderr() + &client.stderr())
}
