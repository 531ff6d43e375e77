//! What is on the wire, by tshark's reading, and who put it there.

use std::collections::BTreeSet;

use anyhow::Context;
use uwarp_tests::*;

const WRITE: &str = "0x00";
const READ_REQUEST: &str = "0x01";
const READ_RESPONSE: &str = "0x02";
const SEND: &str = "0x03";

/// The kernel's `TcpOutSegs`, which covers both families and counts resets too.
fn kernel_segments(host: &Host) -> Result<u64> {
    let snmp = host.proc_net("snmp")?;
    let mut rows = snmp.lines().filter(|line| line.starts_with("Tcp:")).map(str::split_whitespace);
    let (names, values) = rows.next().zip(rows.next()).context("no TCP counters")?;
    Ok(names.zip(values).find(|(name, _)| *name == "OutSegs").context("no OutSegs")?.1.parse()?)
}

fn decodes_cleanly(family: Family) -> Result<()> {
    let net = Pair::new()?;
    let tap = Tap::start(&net.client, "eth0", Tap::WHOLE)?;
    let pings = Pings { count: 20, size: 1001, ..Pings::to(Pair::SERVER.address(family)) };
    pings.run(&uwarp(), &net.client, &net.server)?;
    let capture = Capture::finish(tap)?;

    let handshake = "iwarp_mpa.req || iwarp_mpa.rep";
    assert_eq!(capture.field(handshake, "iwarp_mpa.rev")?, ["2", "2"]);
    assert_eq!(capture.field(handshake, "iwarp_mpa.crc_flag")?, ["1", "1"]);
    let opcodes = capture.field("iwarp_ddp", "iwarp_rdma.opcode")?;
    let kinds: BTreeSet<_> = opcodes.iter().map(String::as_str).collect();
    assert_eq!(kinds, [WRITE, READ_REQUEST, READ_RESPONSE, SEND].into());
    // Each ping is four Sends, a Read's request and response, and a Write.
    assert!(opcodes.len() >= 7 * pings.count, "only {} FPDUs", opcodes.len());
    let details = capture.tshark(&["-O", "iwarp_mpa"])?;
    assert_eq!(details.matches("Good CRC32").count(), opcodes.len());
    assert!(!details.contains("Bad CRC32"));

    let faults = capture.tshark(&["-Y", "tcp.flags.reset == 1 || _ws.malformed"])?;
    assert_eq!(faults, "");
    assert_eq!((kernel_segments(&net.client)?, kernel_segments(&net.server)?), (0, 0));
    Ok(())
}

#[test]
fn ipv4_decodes_as_iwarp_with_good_crcs_and_the_kernel_sends_nothing() -> Result<()> {
    decodes_cleanly(Family::V4)
}

#[test]
fn ipv6_decodes_as_iwarp_with_good_crcs_and_the_kernel_sends_nothing() -> Result<()> {
    decodes_cleanly(Family::V6)
}

#[test]
fn the_kernel_sends_nothing_for_perftest_either() -> Result<()> {
    let net = Pair::new()?;
    stock::perftest(&uwarp(), &net, "ib_write_bw -n 200")?;
    assert_eq!((kernel_segments(&net.client)?, kernel_segments(&net.server)?), (0, 0));
    Ok(())
}
