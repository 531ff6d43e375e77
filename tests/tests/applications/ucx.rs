//! UCX from Debian and from conda-forge, on its verbs transports alone.

use std::path::Path;

use uwarp_tests::*;

use crate::support::*;

const PORT: u16 = 13337;

fn over_verbs() -> Uwarp {
    // The strong fence of UCX 1.22 reads with a key that only mlx5 has.
    roce()
        .with("UCX_TLS", "rc_v")
        .with("UCX_FENCE_MODE", "weak")
        .with("UCX_WARN_UNUSED_ENV_VARS", "n")
}

fn perftest(program: &str) -> Result<()> {
    const COUNT: u64 = 100;
    for (test, size) in
        [("tag_lat", 4096), ("tag_bw", 1 << 20), ("ucp_put_bw", 65536), ("ucp_get", 65536)]
    {
        let client = format!("{program} {SERVER} -t {test} -s {size} -n {COUNT} -w 10");
        let bytes = if test == "ucp_get" { [0, size * COUNT] } else { [size * COUNT, 0] };
        let output = meet(&over_verbs(), [program, &client], PORT, bytes)?;
        assert!(output.contains("Final:") && !output.contains("UCX  "), "{output}");
    }
    Ok(())
}

#[test]
fn debians_perftest_runs() -> Result<()> {
    perftest("ucx_perftest")
}

#[test]
fn conda_forges_perftest_runs() -> Result<()> {
    perftest(&Conda::environment("mpich")?.line("ucx_perftest"))
}

/// UCX's own example, whose listener takes one port number in both RDMA's space and TCP's.
fn client_and_server(source: &Path, flags: &[String]) -> Result<()> {
    const SIZE: u64 = 100_000;
    let (program, net) = (Program::compile(source, flags)?, Pair::new()?);
    let line = format!("stdbuf -oL {} -c tag -i 3 -s {SIZE}", program.line());
    let witness = stock::Witness::of(&net.client)?;
    let server = over_verbs().spawn(&net.server, &line)?;
    server.wait_for_output("server is listening")?;
    assert!(net.server.tcp_listens_on(PORT)?);
    let output = over_verbs().spawn(&net.client, &format!("{line} -a {SERVER}"))?.succeed()?;
    assert!(output.contains("iteration #3") && !output.contains("UCX  "), "{output:.500}");
    // The server prints what it has received, which is the alphabet over and over.
    let message: String = ('A'..='Z').cycle().take(SIZE as usize - 1).collect();
    server.wait_for_output(&message)?;
    witness.saw(3 * SIZE)
}

#[test]
fn debians_client_meets_its_server() -> Result<()> {
    let source = Path::new("/usr/share/doc/libucx-dev/examples/ucp_client_server.c");
    client_and_server(source, &["-lucp".into(), "-lucs".into()])
}

#[test]
fn conda_forges_client_meets_its_server() -> Result<()> {
    let conda = Conda::environment("mpich")?;
    let source = conda.prefix().join("share/ucx/examples/ucp_client_server.c");
    client_and_server(&source, &linking(&conda, "-lucp -lucs"))
}
