//! How programs learn of the device and its addresses.

use std::net::{IpAddr, Ipv6Addr};
use std::process::Command;

use uwarp_tests::Host;

use crate::prelude::*;

unsafe extern "C" {
    fn _ibv_query_gid_table(
        context: *mut ibv_context,
        entries: *mut ibv_gid_entry,
        room: usize,
        flags: u32,
        entry_size: usize,
    ) -> isize;
}

/// The entries of the GID table, as `ibv_query_gid_table` gives them: index, address and interface.
fn table() -> Result<Vec<(u32, IpAddr, u32)>> {
    let mut entries: [ibv_gid_entry; 32] = zeroed();
    let size = size_of::<ibv_gid_entry>();
    let count = ffi!(_ibv_query_gid_table(context(), entries.as_mut_ptr(), entries.len(), 0, size));
    let describe = |entry: &ibv_gid_entry| {
        assert_eq!(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
        (entry.gid_index, Ipv6Addr::from(ffi!(entry.gid.raw)).to_canonical(), entry.ndev_ifindex)
    };
    Ok(entries[..usize::try_from(count)?].iter().map(describe).collect())
}

fn ip(arguments: &str) -> Result<()> {
    anyhow::ensure!(Command::new("ip").args(arguments.split(' ')).status()?.success());
    Ok(())
}

#[test]
fn the_gid_table_has_the_namespaces_addresses_with_the_reachable_first() -> Result<()> {
    alone(|| {
        let (table, eth0) = (table()?, ffi!(libc::if_nametoindex(c"eth0".as_ptr())));
        let link_local = table[2].1;
        assert!(matches!(link_local, IpAddr::V6(address) if address.is_unicast_link_local()));
        let expected = [
            (0, Pair::CLIENT.v4.into(), eth0),
            (1, Pair::CLIENT.v6.into(), eth0),
            (2, link_local, eth0),
            (3, "127.0.0.1".parse()?, 1),
            (4, "::1".parse()?, 1),
        ];
        assert_eq!(table, expected);
        Ok(())
    })
}

#[test]
fn the_gid_table_follows_changes_and_moves_no_entry() -> Result<()> {
    alone(|| {
        let mut expected = table()?;
        let eth0 = expected[0].2;
        ip("address add 198.51.100.7/24 dev eth0")?;
        expected.push((5, "198.51.100.7".parse()?, eth0));
        assert_eq!(table()?, expected);

        ip("address del 192.0.2.1/24 dev eth0")?;
        assert_eq!(table()?, expected[1..]);

        ip("address add 203.0.113.7/24 dev eth0")?;
        expected[0].1 = "203.0.113.7".parse()?;
        assert_eq!(table()?, expected);
        Ok(())
    })
}

#[test]
fn a_host_with_only_loopback_has_two_gids() -> Result<()> {
    let host = Host::new("alone")?;
    let report = uwarp().spawn(&host, "ibv_devinfo -v")?.succeed()?;
    let gids: Vec<_> = report.lines().filter(|line| line.contains("GID[")).collect();
    assert!(
        matches!(gids[..], [v4, v6]
        if v4.ends_with("::ffff:127.0.0.1, RoCE v2") && v6.ends_with("\t::1, RoCE v2")),
        "{report}"
    );
    assert!(report.contains("25.0 Gbps"), "{report}");
    Ok(())
}

#[test]
fn a_shell_finds_the_device_at_the_kernels_paths() -> Result<()> {
    let script = "port=/sys/class/infiniband/uwarp0/ports/1
        test -c /dev/infiniband/uverbs0 -a -w /dev/infiniband/rdma_cm
        ls -l /sys/class/infiniband_verbs >/dev/null
        echo /sys/class/infiniband/* /dev/infiniband/*
        cat $port/gids/0 $port/gid_attrs/types/0
        sed -n p $port/gid_attrs/ndevs/0";
    let expected = "/sys/class/infiniband/uwarp0 /dev/infiniband/rdma_cm /dev/infiniband/uverbs0\n\
        0000:0000:0000:0000:0000:ffff:c000:0201\nRoCE v2\neth0\n";
    let (net, line) = (Pair::new()?, format!("sh -ec '{script}'"));
    let outcome = uwarp().spawn(&net.client, &line)?.finish()?;
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), (expected, ""));
    Ok(())
}

#[test]
fn python_finds_the_device_at_the_kernels_paths() -> Result<()> {
    let script = r#"
import ctypes, os, pathlib
assert os.access("/dev/infiniband/uverbs0", os.R_OK | os.W_OK)
assert not os.path.exists("/dev/infiniband/uverbs1")
[device] = pathlib.Path("/sys/class/infiniband").iterdir()
realpath = ctypes.CDLL(None).realpath
realpath.restype = ctypes.c_char_p
assert os.path.isdir(realpath(bytes(device / "../.."), None))
print(device.name, (device / "ports/1/gids/1").read_text(), end="")"#;
    let (net, line) = (Pair::new()?, format!("/usr/bin/python3 -c '{script}'"));
    let output = uwarp().spawn(&net.server, &line)?.succeed()?;
    assert_eq!(output, "uwarp0 2001:0db8:0000:0000:0000:0000:0000:0002\n");
    Ok(())
}
