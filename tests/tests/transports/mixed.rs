//! Each transport with the other, and stock programs with no privilege.

use crate::prelude::*;

fn both() -> [(Uwarp, Option<&'static str>); 2] {
    [(uwarp(), None), (kernel_tcp(), BY_SETTING)]
}

#[test]
fn every_pair_of_transports_meets_between_hosts_and_on_one() -> Result<()> {
    let (near, far) = (Pair::CLIENT, Pair::SERVER);
    let addresses = [far.v4.into(), far.v6.into(), near.v4.into(), "::1".parse()?];
    for ((dialler, first), (listener, second)) in
        both().into_iter().flat_map(|one| both().map(|other| (one.clone(), other)))
    {
        for (index, address) in addresses.into_iter().enumerate() {
            let net = Pair::new()?;
            let server = if index < 2 { &net.server } else { &net.client };
            pings([(&net.client, &dialler), (server, &listener)], address, [first, second])
                .with_context(|| format!("{first:?} to {second:?} at {address}"))?;
        }
    }
    Ok(())
}

#[test]
fn queue_pairs_and_datagrams_cross_between_transports() -> Result<()> {
    for (dialler, listener) in [(own_tcp(), kernel_tcp()), (kernel_tcp(), own_tcp())] {
        for line in ["ibv_rc_pingpong -g 0 -c -e", "ibv_ud_pingpong -g 0 -c -s 512"] {
            let net = Pair::new()?;
            let mut server = listener.spawn(&net.server, line)?;
            server.wait_for("its control port", || net.server.tcp_listens_on(18515))?;
            let client = format!("{line} {}", Pair::SERVER.v4);
            let output = dialler.spawn(&net.client, &client)?.succeed_with(&mut server)?;
            ensure!(output.contains("1000 iters"), "{output}");
        }
    }
    Ok(())
}

#[test]
fn rping_and_perftest_run_as_nobody_with_no_capability() -> Result<()> {
    let (_prefix, installed) = public_uwarp()?;
    let nobody = installed.through(&format!("{AS_NOBODY} --bounding-set -all"));
    let net = Pair::new()?;
    for family in Family::BOTH {
        let ends = [(&net.client, &nobody), (&net.server, &nobody)];
        pings(ends, Pair::SERVER.address(family), [Some("CAP_NET_RAW"); 2])?;
    }
    // Each finds its port held by the last one's closed connections.
    for tool in ["ib_send_bw", "ib_write_bw", "ib_read_bw"] {
        let output = stock::perftest(&nobody, &net, &format!("{tool} -s 65536 -n 200"))?;
        ensure!(perftest::bandwidths(&output)?[0].average > 0.0, "{output}");
    }
    Ok(())
}

#[test]
fn status_route_and_the_log_say_which_transport_and_why() -> Result<()> {
    let (net, uwarp) = (Pair::new()?, kernel_tcp().with("UWARP_LOG", "info"));
    let transfer = Transfer::start(&uwarp, &net.client, &net.server, Pair::SERVER.v4.into())?;
    let ask = |line: &str| net.client.start(uwarp.command(line)?)?.succeed();
    let route = format!("route {}", Pair::SERVER.v4);
    for text in [ask("status")?, ask(&route)?, transfer.client.stderr()] {
        ensure!(text.contains("since UWARP_TRANSPORT is kernel"), "{text}");
    }
    for json in [ask("status --json")?, ask(&format!("{route} --json"))?] {
        ensure!(json.contains(r#""transport":"kernel""#), "{json}");
    }
    Ok(())
}
