//! Gloo, Mooncake and PyTorch, which all connect by GID.

use std::time::Duration;

use tempfile::TempDir;
use uwarp_tests::*;

use crate::support::*;

/// Runs `line` on two hosts, with a shared directory, the rank and the host's address. Each must
/// say that it has verified its results, and send 8 MiB over uwarp.
fn two_ranks(line: &str) -> Result<()> {
    let (net, dir) = (Pair::new()?, TempDir::new()?);
    let start = |rank, host, nic: Nic| {
        let line = format!("{line} '{}' {rank} {}", dir.path().display(), nic.v4);
        uwarp().spawn(host, &line).map(|process| process.within(Duration::from_mins(2)))
    };
    let witnesses = [stock::Witness::of(&net.client)?, stock::Witness::of(&net.server)?];
    let (mut first, mut second) =
        (start(0, &net.client, Pair::CLIENT)?, start(1, &net.server, Pair::SERVER)?);
    first.succeed_with(&mut second)?;
    for (rank, witness) in [first, second].into_iter().zip(witnesses) {
        assert!(rank.stdout().contains("verified"), "{rank}");
        witness.saw(8 << 20)?;
    }
    Ok(())
}

fn python(environment: &str, script: &str) -> Result<String> {
    Ok(Conda::environment(environment)?.line(&format!("python '{}'", source(script).display())))
}

#[test]
fn gloo_reduces_over_its_ibverbs_transport() -> Result<()> {
    let program = Program::compile(&source("allreduce.cc"), &["-lgloo".into()])?;
    two_ranks(&program.line())
}

#[test]
#[ignore = "installs a large package"]
fn soak_mooncake_writes_and_reads_back() -> Result<()> {
    two_ranks(&python("_mooncake", "transfer.py")?)
}

#[test]
#[ignore = "installs a large package"]
fn soak_pytorch_calls_over_its_ibv_transport() -> Result<()> {
    two_ranks(&python("_pytorch", "rpc.py")?)
}
