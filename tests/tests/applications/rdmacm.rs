//! The programs that come with librdmacm, rsockets among them.

use std::fs;

use tempfile::TempDir;
use uwarp_tests::*;

use crate::support::*;

#[test]
fn rping_manages_its_own_queue_pair() -> Result<()> {
    let pings = Pings::to(SERVER);
    pings.check(&exchange(&(pings.server() + " -q"), &(pings.client() + " -q"))?)
}

fn ucmatose(options: &str) -> Result<String> {
    let output =
        exchange(&format!("ucmatose {options}"), &format!("ucmatose {options} -s {SERVER}"))?;
    assert!(output.contains("data transfers complete"), "{output}");
    assert!(output.contains("return status 0"), "{output}");
    Ok(output)
}

#[test]
fn ucmatose_exchanges_messages_with_the_passive_side_first() -> Result<()> {
    ucmatose("").map(drop)
}

#[test]
fn ucmatose_migrates_its_ids_to_a_new_channel() -> Result<()> {
    let output = ucmatose("-m -c 4")?;
    assert!(output.contains("migrating to new event channel"), "{output}");
    Ok(())
}

#[test]
fn ucmatose_uses_200_connections_at_once() -> Result<()> {
    ucmatose("-c 200").map(drop)
}

#[test]
fn rdma_client_talks_to_rdma_server_with_synchronous_ids() -> Result<()> {
    let output = exchange("rdma_server", &format!("rdma_client -s {SERVER}"))?;
    assert!(output.contains("rdma_client: end 0"), "{output}");
    Ok(())
}

#[test]
fn rcopy_copies_a_file_exactly() -> Result<()> {
    let (net, dir) = (Pair::new()?, TempDir::new()?);
    let (from, to) = (dir.path().join("from"), dir.path().join("to"));
    let bytes: Vec<u8> = (0..1_000_003_u32).flat_map(u32::to_le_bytes).collect();
    fs::write(&from, &bytes)?;
    let _server = uwarp().serve(&net.server, "rcopy")?;
    let line = format!("rcopy '{}' '{SERVER}:{}'", from.display(), to.display());
    uwarp().spawn(&net.client, &line)?.succeed()?;
    assert!(fs::read(&to)? == bytes, "the copy differs");
    Ok(())
}

/// Streams verified bytes, in messages that are inline, of a few segments, and beyond the buffer.
fn stream(program: &str, mode: &str) -> Result<()> {
    for size in [61, 4099, 300_007] {
        let line = format!("{program} -T verify -T {mode} -S {size} -C 10 -I 5");
        let output = exchange(&line, &format!("{line} -s {SERVER}"))?;
        // The row appears only if every transfer succeeded; the exit status does not tell.
        assert!(output.lines().any(|row| row.starts_with("custom")), "{line}:\n{output}");
    }
    Ok(())
}

#[test]
fn rstream_verifies_its_bytes_when_it_blocks() -> Result<()> {
    stream("rstream", "blocking")
}

#[test]
fn rstream_verifies_its_bytes_when_it_spins() -> Result<()> {
    stream("rstream", "nonblocking")
}

#[test]
fn riostream_verifies_bytes_placed_in_mapped_buffers() -> Result<()> {
    stream("riostream", "blocking")
}
