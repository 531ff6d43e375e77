//! What the host asks of a TCP: its sysctls, its routes' metrics, its interfaces' limits, and
//! waiting for room in a socket.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::thread;

use anyhow::ensure;
use lab::Frame;
use socket2::{Domain, SockRef};
use uwarp_tests::client::transfer::{self, SLOT};
use uwarp_tests::client::{Channel, PORT, Work, pattern};
use uwarp_tests::*;

/// Waits until the client's frames of data, over a stretch of the transfer, pass `test`.
fn comes_to_send(net: &Pair, flow: &Transfer, test: impl Fn(&[Frame]) -> bool) -> Result<()> {
    wait_until("the frames to obey", || {
        let tap = Tap::start(&net.client, "eth0", Tap::HEADERS)?;
        flow.progresses()?;
        let mut frames = tap.stop()?;
        frames.retain(|frame| frame.is_from(&Pair::CLIENT) && frame.length > 1000);
        Ok(!frames.is_empty() && test(&frames))
    })
}

fn a_live_connection_obeys(family: Family) -> Result<()> {
    let (net, server) = (Pair::new()?, Pair::SERVER.address(family));
    let (sysctl, field) = match family {
        Family::V4 => ("net.ipv4.ip_default_ttl", 22),
        Family::V6 => ("net.ipv6.conf.eth0.hop_limit", 21),
    };
    let hops = |hops| move |frames: &[Frame]| frames.iter().all(|it| it.bytes[field] == hops);
    // The kernel would cut a larger frame into single segments before the tap sees it.
    let largest = |frames: &[Frame]| frames.iter().map(|it| it.length).max().unwrap_or(0);
    net.client.sysctl(sysctl, "40")?;
    net.client.ip("link set eth0 gso_max_segs 5")?;
    let flow = Transfer::start(&uwarp(), &net.client, &net.server, server)?;
    comes_to_send(&net, &flow, |it| hops(40)(it) && (7000..7500).contains(&largest(it)))?;

    net.client.sysctl(sysctl, "33")?;
    net.client.ip("link set eth0 gso_max_segs 100 gso_max_size 20000")?;
    comes_to_send(&net, &flow, |it| hops(33)(it) && (18_000..20_000).contains(&largest(it)))?;

    net.client.ip(&format!("route add {server} dev eth0 hoplimit 9"))?;
    comes_to_send(&net, &flow, hops(9))
}

#[test]
fn a_live_ipv4_connection_follows_the_ttl_and_the_gso_limits() -> Result<()> {
    a_live_connection_obeys(Family::V4)
}

#[test]
fn a_live_ipv6_connection_follows_the_hop_limit_and_the_gso_limits() -> Result<()> {
    a_live_connection_obeys(Family::V6)
}

#[test]
fn the_syns_follow_tcp_ecn_and_the_routes_metrics() -> Result<()> {
    let net = Pair::new()?;
    let tap = Tap::start(&net.client, "eth0", Tap::HEADERS)?;
    // Each case is the two hosts' `tcp_ecn`, the client's route, and then ECE and MSS in each SYN.
    let cases = [
        (["2", "2"], "", ["0 1460", "0 1460"]),
        (["1", "2"], "advmss 1000", ["1 1000", "1 1460"]),
        (["0", "0"], "features ecn", ["1 1460", "0 1460"]),
    ];
    for ([client, server], metrics, _) in cases {
        net.client.sysctl("net.ipv4.tcp_ecn", client)?;
        net.server.sysctl("net.ipv4.tcp_ecn", server)?;
        net.client.ip(&format!("route replace {} dev eth0 {metrics}", Pair::SERVER.v4))?;
        Pings { count: 1, ..Pings::to(Pair::SERVER.v4) }.run(&uwarp(), &net.client, &net.server)?;
    }
    let fields = "-Ytcp.flags.syn==1&&!tcp.analysis.retransmission -Tfields -Eseparator=/s \
                  -etcp.flags.ece -etcp.options.mss_val";
    let syns = Capture::finish(tap)?.tshark(&fields.split(' ').collect::<Vec<_>>())?;
    assert_eq!(syns.lines().collect::<Vec<_>>(), cases.map(|case| case.2).as_flattened());
    Ok(())
}

#[test]
fn a_tos_gives_its_frames_the_priority_that_a_socket_would_get() -> Result<()> {
    let net = Pair::new()?;
    net.client.run(
        "nft 'table netdev t { chain c { type filter hook egress device eth0 priority 0; \
         ip dscp 4 meta priority 0:6 counter accept; ip dscp 4 counter; }; }'",
    )?;
    stock::perftest(&uwarp(), &net, "ib_write_bw -n 20 --tos 16")?;
    let rules = net.client.run("nft list table netdev t")?;
    let unused: Vec<_> = rules.split("packets ").skip(1).map(|it| it.starts_with("0 ")).collect();
    assert_eq!(unused, [false, true], "{rules}");
    Ok(())
}

const CONNECTIONS: u16 = 4;

fn on_each_port(work: impl Fn(SocketAddr) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let work = |index| work((Pair::SERVER.v4, PORT + index).into());
        let threads: Vec<_> = (0..CONNECTIONS).map(|it| scope.spawn(move || work(it))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
    })
}

/// Gives uwarp's packet sockets what they get where `wmem_max`, which is one setting for the whole
/// machine, has its usual value.
fn shrink_the_send_buffer() -> Result<()> {
    Channel::new()?.listen((Pair::CLIENT.v4, 0).into())?;
    let mut found = false;
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let number = entry?.file_name().to_string_lossy().parse()?;
        // SAFETY: nothing closes a descriptor meanwhile.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        let socket = SockRef::from(&descriptor);
        if socket.domain().is_ok_and(|domain| domain == Domain::PACKET) {
            found = true;
            socket.set_send_buffer_size(208 << 10)?;
        }
    }
    ensure!(found, "uwarp has no packet socket");
    Ok(())
}

fn write_and_read_back(server: SocketAddr) -> Result<()> {
    let ((end, remote), bytes) = (transfer::connect(server)?, pattern(server.port().into(), SLOT));
    end.memory.write(0, &bytes);
    for _ in 0..8 {
        end.qp.post(Work::write(&[end.memory.sge(0..SLOT)], remote).unsignalled())?;
    }
    end.perform(Work::read(&[end.memory.sge(SLOT..2 * SLOT)], remote))?;
    ensure!(end.memory.read(SLOT..2 * SLOT) == bytes, "the data is corrupt");
    Ok(end.id().disconnect()?)
}

#[test]
fn a_full_socket_behind_a_queue_loses_no_frame() -> Result<()> {
    let roles = Roles::new(&[
        ("server", &|| on_each_port(|address| transfer::serve(address).map(drop))),
        ("client", &|| shrink_the_send_buffer().and_then(|()| on_each_port(write_and_read_back))),
    ]);
    let net = Pair::new()?;
    net.client.run("tc qdisc add dev eth0 root tbf rate 200mbit burst 128kb limit 64mb")?;
    // The first windows alone overfill the socket.
    net.client.ip(&format!("route add {} dev eth0 initcwnd 300", Pair::SERVER.v4))?;
    let mut server = roles.serve(&uwarp(), &net.server, "server")?;
    let ports = PORT..PORT + CONNECTIONS;
    server.wait_for("listeners", || {
        ports.clone().try_fold(true, |all, port| Ok(all && net.server.tcp_listens_on(port)?))
    })?;
    let tap = Tap::start(&net.client, "eth0", Tap::HEADERS)?;
    roles.spawn(&uwarp(), &net.client, "client")?.succeed_with(&mut server)?;

    // A frame that was lost in the socket would leave a gap in the sequence.
    let mut ends = HashMap::new();
    for segment in Capture::finish(tap)?.segments().iter().filter(|it| it.length > 0) {
        let end = ends.entry((segment.from, segment.to)).or_insert(segment.sequence);
        let gap = segment.sequence.wrapping_sub(*end) as i32;
        ensure!(gap <= 0, "{gap} bytes from {} never left", segment.from);
        *end = end.wrapping_add((gap + segment.length as i32).max(0) as u32);
    }
    assert_eq!(ends.len(), 2 * usize::from(CONNECTIONS));
    Ok(())
}
