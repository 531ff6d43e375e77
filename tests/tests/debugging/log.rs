//! The log, its file and the trace.

use std::fs;

use crate::support::*;

#[test]
fn a_refusal_names_the_verb_the_object_and_the_remedy() -> Result<()> {
    let log = Cases::compile("log.c")?.run(&uwarp().with("UWARP_LOG", "info"), "refusals")?;
    assert_eq!(log.matches(" failed with ").count(), 3, "{log}");
    assert_mentions(&log, &["connected with MPA revision 2, crc"]);
    Ok(())
}

#[test]
fn an_error_completion_says_which_key_bound_or_right() -> Result<()> {
    let cases = Cases::compile("log.c")?;
    let mistakes = [
        "a_read_with_a_wrong_key",
        "a_read_past_the_end",
        "a_read_without_the_right",
        "a_send_from_another_domain",
        "a_receive_that_is_read_only",
        "a_receive_that_is_too_short",
    ];
    on_both(|uwarp| {
        let uwarp = uwarp.with("UWARP_LOG", "warn");
        mistakes.iter().try_for_each(|case| cases.run(&uwarp, case).map(drop))
    })
}

#[test]
fn the_trace_has_arguments_results_and_completions_and_escapes_the_peers_bytes() -> Result<()> {
    let cases = Cases::compile("log.c")?;
    on_both(|uwarp| {
        let uwarp = uwarp.with("UWARP_LOG", "trace");
        let log = cases.run(&uwarp, "a_conversation")?;
        assert!(log.lines().all(|line| line.starts_with("uwarp: [")) && !log.contains('\x1b'));
        assert_eq!(log.matches("ibv_poll_cq(").count(), 2, "{log}");
        cases.run(&uwarp, "the_rarer_calls").map(drop)
    })
}

#[test]
fn the_trace_shows_each_call_of_stock_programs() -> Result<()> {
    let (dir, net) = (public_dir()?, Pair::new()?);
    let path = dir.path().join("trace");
    let uwarp = uwarp().with("UWARP_LOG", "trace").with("UWARP_LOG_FILE", &path);
    Pings { count: 3, ..Pings::to(Pair::SERVER.v4) }.run(&uwarp, &net.client, &net.server)?;
    let trace = fs::read_to_string(path)?;
    let verbs = "open_device query_device alloc_pd reg_mr create_comp_channel create_cq create_qp \
        modify_qp post_recv post_send req_notify_cq get_cq_event poll_cq destroy_qp dereg_mr \
        destroy_cq dealloc_pd";
    let calls = "create_event_channel create_id bind_addr listen resolve_addr resolve_route \
        connect accept get_cm_event disconnect destroy_id";
    let names = verbs.split(' ').map(|verb| format!("trace: ibv_{verb}("));
    for name in names.chain(calls.split(' ').map(|call| format!("trace: rdma_{call}("))) {
        assert_mentions(&trace, &[&name]);
    }
    assert_eq!(trace.matches("RDMA_READ succeeded, 4001 bytes").count(), 3);

    let trace_of = |line| ping_pong(&uwarp.clone().with("UWARP_LOG_FILE", "none"), line);
    let line = "ibv_rc_pingpong -g 0 -n 3 -N";
    assert_mentions(&trace_of(line)?, &["qp_state=RTR, ah_attr={dgid=", "ibv_wr_complete(qp"]);
    let line = "ibv_ud_pingpong -g 0 -n 3 -s 100";
    assert_mentions(&trace_of(line)?, &["remote_qkey=0x11111111}) = 0", "RECV src_qp=0x"]);
    Ok(())
}

#[test]
fn the_log_file_is_appended_to_and_survives_daemonising() -> Result<()> {
    let (cases, dir) = (Cases::compile("log.c")?, public_dir()?);
    let path = dir.path().join("Log");
    on_both(|uwarp| {
        fs::write(&path, "earlier\n")?;
        let launcher = format!("env -C '{}'", dir.path().display());
        let uwarp = uwarp.with("UWARP_LOG_FILE", "Log").through(&launcher);
        let mut parent = cases.start(&uwarp, "a_daemon")?;
        let daemon = parent.succeed()?;
        assert_eq!(parent.stderr(), "");
        let log = fs::read_to_string(&path)?;
        assert!(log.starts_with("earlier\n"), "{log}");
        let line = log.lines().find(|line| line.contains("connected with")).expect(&log);
        let (time, rest) = line.split_once(' ').expect(line);
        assert_eq!(
            time.replace(|it: char| it.is_ascii_digit(), "0"),
            "0000-00-00T00:00:00.000000Z"
        );
        assert!(rest.starts_with(&format!("[{}] info: ", daemon.trim())), "{line}");
        Ok(())
    })
}

#[test]
fn a_log_file_that_cannot_be_written_stops_the_run() -> Result<()> {
    for path in ["/no/such/folder/log", "/etc/passwd/log", "/etc"] {
        let uwarp = uwarp().with("UWARP_LOG_FILE", path);
        let outcome = command(&Host::here(), &uwarp, "run -- echo ran")?;
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""));
        assert_mentions(&outcome.stderr, &[&format!("cannot append to UWARP_LOG_FILE={path:?}")]);
    }
    Ok(())
}
