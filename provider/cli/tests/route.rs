//! `uwarp route`, run in a user and network namespace of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};

/// A link whose gateway has a fixed entry, so that it need not exist.
const NETWORK: &str = "
    set -e
    ip link set lo up
    ip link add eth0 address 02:00:00:00:00:01 up type veth peer name far0
    ip link set far0 up
    ip address add 192.0.2.1/24 dev eth0
    ip address add fe80::1/64 dev eth0 nodad
    ip neigh add 192.0.2.2 dev eth0 lladdr 02:00:00:00:00:02
    ip neigh add fe80::2 dev eth0 lladdr 02:00:00:00:00:02
    ip route add 203.0.113.0/24 via 192.0.2.2
    route='timeout 30 '$0' route'
";

fn script(commands: &str) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "sh", "-c", &format!("{NETWORK}{commands}")]);
    command.arg(env!("CARGO_BIN_EXE_uwarp"));
    command
}

/// The exit code, and all that was printed.
fn route(arguments: &str) -> (i32, String) {
    let Output { status, stdout, stderr } =
        script(&format!("$route {arguments}")).output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn prints_the_path_or_why_there_is_none() {
    let ether = "mtu 1500 ether 02:00:00:00:00:01 > 02:00:00:00:00:02";
    for (arguments, code, line) in [
        ("203.0.113.7", 0, &*format!("203.0.113.7 via 192.0.2.2 dev eth0 from 192.0.2.1 {ether}")),
        (
            "[fe80::2%eth0]:7471 --from fe80::1",
            0,
            &format!("fe80::2 dev eth0 from fe80::1 {ether}"),
        ),
        ("::1", 0, "::1 on this host, dev lo from ::1 mtu 65535"),
        ("198.51.100.7", 1, "198.51.100.7 has no path: there is no route"),
        ("192.0.2.9", 1, "192.0.2.9 has no path: the neighbour does not answer"),
        (
            "192.0.2.2 --from 192.0.2.9",
            1,
            "192.0.2.2 has no path: the source address is not on this host",
        ),
    ] {
        assert_eq!(route(arguments), (code, format!("{line}\n")));
    }
}

#[test]
fn names_bad_input() {
    for (arguments, code, words) in [
        ("192.0.2", 2, "expected an IP address"),
        ("192.0.2.2%eth0", 2, "only IPv6"),
        ("fe80::2%eth9", 1, "no interface named 'eth9'"),
        ("fe80::2", 1, "needs an interface"),
    ] {
        let (found, text) = route(arguments);
        assert!(found == code && text.contains(words), "{arguments}: {found}, {text}");
    }
}

#[test]
fn watches_each_change_and_gives_its_cause() {
    let mut child =
        script("$route 203.0.113.7 --watch --json & while read line; do $line; done; kill $!")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
    let mut shell = child.stdin.take().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut reports = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let first = json!({
        "peer": "203.0.113.7", "state": "ready", "interface": "eth0", "mtu": 1500, "local": false,
        "source": "192.0.2.1", "source_mac": "02:00:00:00:00:01",
        "next_hop": "192.0.2.2", "next_hop_mac": "02:00:00:00:00:02", "transport": "own",
    });
    assert_eq!(reports.next(), Some(first));
    for (command, cause, field, value) in [
        ("ip link set eth0 mtu 1400", "the MTU changed", "mtu", json!(1400)),
        ("ip route del 203.0.113.0/24", "the path was lost", "reason", json!("there is no route")),
    ] {
        writeln!(shell, "{command}").unwrap();
        let report = reports.find(|report| report["cause"] == cause).expect(cause);
        assert_eq!(report[field], value);
    }
    drop(shell);
    assert!(child.wait().unwrap().success());
}
