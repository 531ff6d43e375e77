//! Stock programs, with uwarp at one end and siw at the other.
//!
//! Each runs in both roles, and the family and the CRC rotate. The soak tests run every case.

use anyhow::ensure;
use uwarp_tests::*;

use crate::meeting::{Meeting, Stack};

type Program = fn(&Guest, Meeting) -> Result<()>;

/// Makes a test of each program, given its turn in the rotation, and a soak test of its cases.
macro_rules! programs {
    ($($name:ident: $turn:literal, $cases:expr, $program:expr;)+) => {
        $(#[test]
        fn $name() -> Result<()> {
            run($program, Meeting::both_ways($turn))
        })+

        mod soak {
            use super::*;

            $(#[test]
            #[ignore = "slow under emulation"]
            fn $name() -> Result<()> {
                run($program, $cases())
            })+
        }
    };
}

programs! {
    rping_verifies_its_pings: 0, Meeting::all, rping;
    ucmatose_speaks_first_from_the_passive_side: 1, Meeting::all, ucmatose;
    rdma_client_talks_to_rdma_server: 2, Meeting::all, rdma_client;
    rstream_verifies_its_bytes: 3, Meeting::all, rstream;
    fi_pingpong_verifies_its_messages: 0, Meeting::all, fi_pingpong;
    ib_send_bw_finishes: 0, ipv4_only, |guest, meeting| perftest(guest, meeting, "ib_send_bw");
    ib_send_lat_finishes: 2, ipv4_only, |guest, meeting| perftest(guest, meeting, "ib_send_lat");
    ib_write_bw_finishes: 2, ipv4_only, |guest, meeting| perftest(guest, meeting, "ib_write_bw");
    ib_write_lat_finishes: 0, ipv4_only, |guest, meeting| perftest(guest, meeting, "ib_write_lat");
    ib_read_bw_finishes: 0, ipv4_only, |guest, meeting| perftest(guest, meeting, "ib_read_bw");
    ib_read_lat_finishes: 2, ipv4_only, |guest, meeting| perftest(guest, meeting, "ib_read_lat");
    fio_writes_and_reads: 0, ipv4_only, fio;
}

fn run(program: Program, meetings: impl IntoIterator<Item = Meeting>) -> Result<()> {
    let guest = Guest::take()?;
    let failures: Vec<_> = (meetings.into_iter())
        .filter_map(|meeting| Some(format!("{meeting:?}: {:?}", program(&guest, meeting).err()?)))
        .collect();
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn exchange(guest: &Guest, meeting: Meeting, server: &str, client: &str) -> Result<String> {
    meeting.join(guest, meeting.serve(guest, server)?, client)
}

fn mentions(output: &str, text: &str) -> Result<()> {
    ensure!(output.contains(text), "no {text:?} in:\n{output}");
    Ok(())
}

fn rping(guest: &Guest, meeting: Meeting) -> Result<()> {
    let pings = Pings { count: 20, ..Pings::to(meeting.address()) };
    pings.check(&exchange(guest, meeting, &pings.server(), &pings.client())?)
}

fn ucmatose(guest: &Guest, meeting: Meeting) -> Result<()> {
    let line = |side| format!("ucmatose -c 3 -S 1001 {side} {}", meeting.address());
    mentions(&exchange(guest, meeting, &line("-b"), &line("-s"))?, "data transfers complete")
}

fn rdma_client(guest: &Guest, meeting: Meeting) -> Result<()> {
    let line = |side| format!("rdma_{side} -s {}", meeting.address());
    mentions(&exchange(guest, meeting, &line("server"), &line("client"))?, "rdma_client: end 0")
}

fn rstream(guest: &Guest, meeting: Meeting) -> Result<()> {
    let options = "-T verify -T blocking -S 20001 -C 10 -I 2";
    let line = |side| format!("rstream {options} {side} {}", meeting.address());
    mentions(&exchange(guest, meeting, &line("-b"), &line("-s"))?, "custom")
}

fn fi_pingpong(guest: &Guest, meeting: Meeting) -> Result<()> {
    const CONTROL_PORT: u16 = 47592;
    let family = if meeting.family == Family::V6 { "-6" } else { "" };
    let line = format!("fi_pingpong -p verbs -e msg -c -I 10 -S 4099 {family}");
    // Its ends first meet over the kernel's TCP.
    let server = if meeting.server == Stack::Siw {
        meeting.serve(guest, &line)?
    } else {
        let server = meeting.spawn(guest, Stack::Uwarp, &line)?;
        server.wait_for("its control port", || guest.host.tcp_listens_on(CONTROL_PORT))?;
        server
    };
    mentions(&meeting.join(guest, server, &format!("{line} {}", meeting.address()))?, " =10 ")
}

/// perftest 4.5 and fio take only IPv4 addresses, on any device.
fn over_ipv4(meeting: Meeting) -> Meeting {
    Meeting { family: Family::V4, ..meeting }
}

fn ipv4_only() -> impl Iterator<Item = Meeting> {
    Meeting::all().filter(|meeting| meeting.family == Family::V4)
}

fn perftest(guest: &Guest, meeting: Meeting, tool: &str) -> Result<()> {
    // The server listens a second time during set-up, and under emulation the client gets there
    // first and crashes. Without siw's refusal, the client's TCP tries again.
    let refusals = "tcp flags rst tcp sequence 0";
    // siw fails a Send that has left if a FIN overtakes the rest of its send path, which under
    // emulation it can. Most FINs are therefore lost, and come again a little later.
    let fins = format!("ip saddr {} tcp flags fin numgen inc mod 12 != 11", Guest::HOST.v4);
    guest.lan().discard(&[refusals, &fins])?;
    let (meeting, line) = (over_ipv4(meeting), format!("{tool} -R -F -n 50 -s 4001"));
    let output = exchange(guest, meeting, &line, &format!("{line} {}", meeting.address()))?;
    let bytes = match tool.ends_with("bw") {
        true => perftest::bandwidths(&output)?[0].bytes,
        false => perftest::latencies(&output)?[0].bytes,
    };
    ensure!(bytes == 4001, "{output}");
    Ok(())
}

fn fio(guest: &Guest, meeting: Meeting) -> Result<()> {
    let (meeting, verb) = (over_ipv4(meeting), if meeting.crc { "write" } else { "read" });
    let job = "fio --name=job --ioengine=rdma --port=8998 --bs=16k --size=256k";
    let client = format!("{job} --rw=write --hostname={} --verb={verb}", meeting.address());
    let output = exchange(guest, meeting, &format!("{job} --rw=read --iodepth=16"), &client)?;
    mentions(&output, "io=256KiB")
}
