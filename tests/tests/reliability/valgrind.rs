//! The stock tools under valgrind, which must find no error in uwarp's libraries.

use uwarp_tests::Pings;

use crate::prelude::*;

/// Fair scheduling lets the background thread run beside a caller that polls.
const VALGRIND: &str = "valgrind --fair-sched=yes --num-callers=30 --track-origins=yes \
    --leak-check=full --show-leak-kinds=definite --xml=yes --xml-fd=2";

/// The tools hand us undefined bytes to send, which is the fault of whoever made them.
/// perftest also opens a device that it never closes.
fn is_ours(error: &str) -> bool {
    let origin = error.split_once("Uninitialised value was created").map(|(_, stack)| stack);
    let left_open = error.contains("Leak_") && error.contains("verbs_open_device");
    origin.unwrap_or(error).contains("libuwarp_verbs") && !left_open
}

/// Returns the client's output. The tools have errors of their own, which are not ours to judge.
fn is_clean(server: &str, client: &str) -> Result<String> {
    let (net, limit) = (Pair::new()?, Duration::from_mins(5));
    let mut server = uwarp().serve(&net.server, &format!("{VALGRIND} {server}"))?.within(limit);
    let mut client = uwarp().spawn(&net.client, &format!("{VALGRIND} {client}"))?.within(limit);
    let output = client.succeed_with(&mut server)?;
    for log in [client.stderr(), server.stderr()] {
        assert!(log.contains("</valgrindoutput>"), "valgrind did not finish:\n{log}");
        let errors = log.split("<error>").skip(1).filter_map(|rest| rest.split("</error>").next());
        let ours: Vec<_> = errors.filter(|error| is_ours(error)).collect();
        assert!(ours.is_empty(), "{}", ours.concat());
    }
    Ok(output)
}

#[test]
#[ignore = "slow"]
fn soak_rping_is_clean_under_valgrind() -> Result<()> {
    let pings = Pings::to(Pair::SERVER.v4);
    pings.check(&is_clean(&pings.server(), &pings.client())?)
}

#[test]
#[ignore = "slow"]
fn soak_perftest_is_clean_under_valgrind() -> Result<()> {
    for tool in ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw", "ib_send_lat"] {
        let line = format!("{tool} -R -F -n 100");
        is_clean(&line, &format!("{line} {}", Pair::SERVER.v4))?;
    }
    Ok(())
}
