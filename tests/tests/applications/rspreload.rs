//! Programs for sockets, which conda-forge's librspreload moves to RDMA.

use std::fs;

use tempfile::TempDir;
use uwarp_tests::*;

use crate::support::*;

const BYTES: usize = 16 << 20;

fn send(server: &str, client: &str) -> Result<()> {
    let library = Conda::environment("rdma-core-65")?.prefix().join("lib/rsocket/librspreload.so");
    let net = Pair::new()?;
    let witness = stock::Witness::of(&net.client)?;
    stock::exchange(&uwarp().with("LD_PRELOAD", library), &net, server, client)?;
    witness.saw(BYTES as u64)
}

#[test]
fn iperf3_measures() -> Result<()> {
    // It ends its count with what it has written, and drops what has yet to arrive.
    send("iperf3 -s -1", &format!("iperf3 -c {SERVER} -n {}", 2 * BYTES))
}

#[test]
fn socat_copies_a_file() -> Result<()> {
    let dir = TempDir::new()?;
    let [from, to] = ["from", "to"].map(|name| dir.path().join(name));
    let bytes: Vec<_> = std::iter::repeat_with(|| fastrand::u8(..)).take(BYTES).collect();
    fs::write(&from, &bytes)?;
    send(
        &format!("socat -u TCP-LISTEN:7000 'CREATE:{}'", to.display()),
        &format!("socat -U TCP:{SERVER}:7000 'OPEN:{}'", from.display()),
    )?;
    assert!(fs::read(to)? == bytes);
    Ok(())
}
