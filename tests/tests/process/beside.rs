//! uwarp on a host that has RDMA devices of its own.

use uwarp_tests::*;

use crate::cases::{Cases, recent_libraries};

fn beside(line: &str) -> String {
    format!("'{}' run --beside -- {line}", uwarp().path().display())
}

/// The sorted names in the output of `ibv_devices`.
fn names(listing: &str) -> Vec<&str> {
    let rows = listing.lines().skip(2);
    let mut names: Vec<_> = rows.filter_map(|row| row.split_whitespace().next()).collect();
    names.sort_unstable();
    names
}

#[test]
fn real_devices_are_listed_only_on_request_and_the_rdma_tool_always_works() -> Result<()> {
    let guest = Guest::take()?;
    assert_eq!(names(&guest.run(&Guest::under_uwarp("ibv_devices")?)?), ["uwarp0"]);
    assert_eq!(names(&guest.run(&beside("ibv_devices"))?), ["siw0", "uwarp0"]);
    let nested = Guest::under_uwarp(&beside("ls /sys/class/infiniband"))?;
    assert_eq!(guest.run(&nested)?, "siw0\nuwarp0\n");
    assert_eq!(guest.run(&Guest::under_uwarp("rdma link")?)?, guest.run("rdma link")?);
    Ok(())
}

#[test]
fn one_process_uses_uwarp_and_soft_roce() -> Result<()> {
    let (cases, guest) = (Cases::compile("devices.c", "")?, Guest::take()?);
    guest.switch_to_soft_roce()?;
    let line =
        beside(&cases.line("the_verbs_work_on_each_and_the_connection_manager_serves_uwarp"));
    guest.run(&line)?;
    guest.run(&format!("LD_LIBRARY_PATH='{}' {line}", recent_libraries()?)).map(drop)
}
