//! `UWARP_FAULTS` and `uwarp fault`.

use std::net::Ipv4Addr;

use anyhow::Context;

use crate::support::*;

fn run_on_both(case: &str, faults: &str, check: impl Fn(&str)) -> Result<()> {
    let cases = Cases::compile("faults.c")?;
    on_both(|uwarp| {
        let uwarp = uwarp.with("UWARP_FAULTS", faults).with("UWARP_LOG", "info");
        cases.run(&uwarp, case).map(|log| check(&log))
    })
}

#[test]
fn the_nth_call_fails_and_no_other() -> Result<()> {
    let faults = "fail=reg_mr@3,fail=listen@2:EPERM,fail=post_recv@2,fail=dereg_mr@1";
    run_on_both("calls_fail", faults, |log| assert_eq!(log.matches(" failed ").count(), 3, "{log}"))
}

#[test]
fn the_nth_request_completes_with_its_error_in_its_turn() -> Result<()> {
    run_on_both("a_request_fails", "error=rem_op_err@3", |_| {})
}

#[test]
fn each_connection_is_reset_after_exactly_so_many_messages() -> Result<()> {
    run_on_both("each_connection_is_reset", "reset-after=5", |_| {})
}

#[test]
fn a_delay_holds_back_both_directions() -> Result<()> {
    run_on_both("a_round_trip_is_delayed_twice", "delay=50ms", |_| {})
}

#[test]
fn the_seed_decides_which_datagrams_are_lost_and_the_other_faults_reach_them() -> Result<()> {
    let cases = Cases::compile("faults.c")?;
    on_both(|uwarp| {
        let arrivals = |faults| {
            cases
                .start(&uwarp.clone().with("UWARP_FAULTS", faults), "datagrams_are_lost")?
                .succeed()
        };
        let (all, some) = (arrivals("none")?, arrivals("seed=7,loss=40%")?);
        assert_eq!(all.split_whitespace().count(), 24);
        assert!((8..20).contains(&some.split_whitespace().count()), "{some}");
        assert_eq!(arrivals("seed=7,loss=40%,delay=1ms")?, some);
        assert_ne!(arrivals("seed=8,loss=40%")?, some);
        assert!(arrivals("error=loc_prot_err@3")?.ends_with("status 4"));
        Ok(())
    })
}

#[test]
fn faults_reach_queue_pairs_that_connect_by_gid() -> Result<()> {
    let faults =
        [("error=rem_access_err@3", "remote access error"), ("reset-after=6", "Failed status")];
    on_both(|uwarp| {
        faults.iter().try_for_each(|(faults, complaint)| {
            let (host, line) = (Host::new("host")?, "ibv_rc_pingpong -g 0 -p 1001");
            let server = uwarp.spawn(&host, line)?;
            server.wait_for("its control port", || host.tcp_listens_on(1001))?;
            let faulty = uwarp.clone().with("UWARP_FAULTS", faults);
            let client = faulty.spawn(&host, &format!("{line} {LOOPBACK}"))?.finish()?;
            assert_mentions(&client.stderr, &[complaint]);
            Ok(())
        })
    })
}

#[test]
fn a_transfer_survives_loss_and_delay_that_start_and_end_while_it_runs() -> Result<()> {
    let (net, uwarp) = (Pair::new()?, own_tcp());
    let transfer = Transfer::start(&uwarp, &net.client, &net.server, Pair::SERVER.v4.into())?;
    let (host, pid) = (&net.client, transfer.client.id());
    let fault = |list| host.start(uwarp.command(&format!("fault {pid} {list}"))?)?.succeed();
    let report = || report_of(host, &transfer.client, |_| true);
    // Either end may be the one that has something in flight.
    let resent = || -> Result<u64> {
        let server = report_of(&net.server, &transfer.server, |_| true)?;
        Ok(report()?.connections[0].retransmissions + server.connections[0].retransmissions)
    };
    let await_resends = |more| {
        let before = resent()?;
        wait_until("retransmissions", || Ok(resent()? >= before + more))
    };

    assert_mentions(&fault("loss=5%,delay=1ms")?, &["seed=0,loss=5%,delay=1ms"]);
    await_resends(10)?;
    transfer.progresses()?;
    assert_mentions(
        &command(host, &uwarp, "status")?.stdout,
        &["faults   seed=0,loss=5%,delay=1ms"],
    );
    let doctor = command(host, &uwarp.clone().with("UWARP_FAULTS", "fail=alloc_pd@1"), "doctor")?;
    let findings =
        [&format!("process {pid} injects seed=0"), "injects fail=ibv_alloc_pd@1", "verified"];
    assert_mentions(&doctor.stdout, &findings);

    fault("loss=100%")?;
    await_resends(2)?;
    fault("none")?;
    assert_eq!(report()?.faults, None);
    transfer.progresses()
}

#[test]
fn a_running_process_can_be_reset_at_once_or_after_more_messages() -> Result<()> {
    on_both(|uwarp| {
        ["--reset", "reset-after=20"].into_iter().try_for_each(|order| {
            let (host, uwarp) = (Host::new("host")?, uwarp.clone().with("UWARP_LOG", "warn"));
            let transfer = Transfer::start(&uwarp, &host, &host, Ipv4Addr::LOCALHOST.into())?;
            command(&host, &uwarp, &format!("fault {} {order}", transfer.server.id()))?;
            transfer.server.wait_for_output("reset by an injected fault")?;
            transfer.client.wait_for_output("reset")
        })
    })
}

#[test]
fn loss_on_a_kernel_socket_is_said_not_to_apply() -> Result<()> {
    const WORDS: &str = "`loss` does not apply to connections on kernel sockets";
    let (host, uwarp) = (Host::new("host")?, kernel_tcp());
    let transfer = Transfer::start(&uwarp, &host, &host, Ipv4Addr::LOCALHOST.into())?;
    let order = command(&host, &uwarp, &format!("fault {} loss=100%", transfer.client.id()))?;
    assert_mentions(&order.stderr, &[WORDS]);
    transfer.progresses()?;
    assert_eq!(transfer.client.stderr().matches(WORDS).count(), 1);
    Ok(())
}

#[test]
fn a_malformed_list_stops_the_run_and_names_the_item() -> Result<()> {
    let (host, list) = (Host::new("host")?, "seed=7,fail=regmr@3,loss=1%");
    let run = command(&host, &uwarp().with("UWARP_FAULTS", list), "run -- echo ran")?;
    for outcome in [run, command(&host, &uwarp(), &format!("fault 1 {list}"))?] {
        assert!(!outcome.status.success() && outcome.stdout.is_empty(), "{outcome:?}");
        assert_mentions(&outcome.stderr, &["the item \"fail=regmr@3\"", "the nearest is reg_mr"]);
    }
    assert_mentions(
        &command(&host, &uwarp(), "fault 1 none")?.stderr,
        &["not among the processes"],
    );
    Ok(())
}

#[test]
fn only_root_and_the_same_user_may_inject() -> Result<()> {
    let ((_prefix, root), host) = (public_uwarp()?, Host::new("host")?);
    let launcher = |uid: &str| AS_NOBODY.replace("65534", uid);
    let as_user = |uid| root.clone().through(&launcher(uid));
    let server = as_user("4001").serve(&host, "rping -s")?;
    let faults = || Ok::<_, anyhow::Error>(report_of(&host, &server, |_| true)?.faults);
    let order = |by: &Uwarp, list| command(&host, by, &format!("fault {} {list}", server.id()));

    assert_mentions(&order(&as_user("4002"), "delay=1ms")?.stderr, &["only its own user and root"]);
    assert_eq!(faults()?, None);
    for (by, list) in [(&as_user("4001"), "delay=2ms"), (&root, "delay=3ms")] {
        assert!(order(by, list)?.status.success());
        assert_eq!(faults()?.as_deref(), Some(list));
    }

    // The process checks for itself, and does not rely on the command's doing so.
    let table = host.proc_net("unix")?;
    let name =
        table.split(['@', '\n']).find(|it| it.starts_with("uwarp/orders/")).context("no socket")?;
    for (uid, outcome) in [("4002", "delay=3ms"), ("4001", "delay=4ms")] {
        let json = r#"{\"faults\":\"delay=4ms\",\"reset\":false}"#;
        let script = format!(r#"echo "{json}" | socat -u - ABSTRACT-SENDTO:{name}"#);
        host.run(&format!("{} sh -c '{script}'", launcher(uid)))?;
        assert_eq!(faults()?.as_deref(), Some(outcome));
    }
    Ok(())
}
