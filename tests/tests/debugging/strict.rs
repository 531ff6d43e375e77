//! `UWARP_STRICT`.

use crate::support::*;

/// Checks that strict mode has one line for each `faulty` case, and none for the `correct` one. The
/// cases themselves check that line's words, and what fails.
fn check_rule(launcher: &str, faulty: &[&str], correct: &str) -> Result<()> {
    let cases = Cases::compile("strict.c")?;
    on_both(|lenient| {
        let lenient = lenient.through(launcher);
        let strict = lenient.clone().with("UWARP_STRICT", "on");
        for case in faulty {
            let said = cases.run(&strict, case)?;
            assert!(said.starts_with("uwarp: strict: ") && said.lines().count() == 1, "{said}");
            assert_eq!(cases.run(&lenient, case)?, "");
        }
        assert_eq!(cases.run(&strict, correct)?, "");
        Ok(())
    })
}

#[test]
fn a_send_that_finds_no_receive_ends_the_connection() -> Result<()> {
    check_rule("", &["a_send_comes_before_its_receive"], "each_receive_comes_first")
}

#[test]
fn a_passive_side_may_not_speak_first_without_an_rtr() -> Result<()> {
    let correct = "the_passive_side_speaks_second_or_has_an_rtr";
    check_rule("", &["the_passive_side_speaks_first"], correct)
}

#[test]
fn a_read_sink_needs_remote_write_access() -> Result<()> {
    check_rule("", &["a_read_sink_is_only_locally_writable"], "a_read_sink_is_remotely_writable")
}

#[test]
fn the_rules_of_iwarp_do_not_bind_a_roce_adapter() -> Result<()> {
    let cases = Cases::compile("strict.c")?;
    let roce = uwarp().with("UWARP_STRICT", "on").with("UWARP_AS", "roce");
    for case in ["a_send_comes_before_its_receive", "a_read_sink_is_only_locally_writable"] {
        assert_eq!(cases.run(&roce, case)?, "");
    }
    Ok(())
}

#[test]
fn registration_stops_at_the_limit_on_locked_memory_unless_the_process_is_exempt() -> Result<()> {
    let launcher = "setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock";
    check_rule(launcher, &["regions_pass_the_limit"], "regions_reach_the_limit")?;
    let (cases, strict) = (Cases::compile("strict.c")?, uwarp().with("UWARP_STRICT", "on"));
    assert_eq!(cases.run(&strict, "a_privileged_process_passes_the_limit")?, "");
    cases.run(&strict.through("unshare -Ur"), "regions_pass_the_limit").map(drop)
}

#[test]
fn a_buffer_that_changes_before_its_send_completes_is_reported() -> Result<()> {
    let correct = "buffers_change_after_a_completion_an_answer_or_an_inline_post";
    let faulty = [
        "a_buffer_changes_before_its_completion_is_polled",
        "an_unsignalled_datagram_changes_before_the_next_completion",
    ];
    check_rule("", &faulty, correct)
}

#[test]
fn objects_that_are_left_alive_are_reported() -> Result<()> {
    let faulty = ["objects_are_alive_at_exit", "objects_are_alive_when_their_device_is_closed"];
    check_rule("", &faulty, "a_child_exits_and_a_handler_destroys_the_objects")
}

#[test]
fn stock_programs_that_keep_the_rules_get_no_line() -> Result<()> {
    on_both(|uwarp| {
        let strict = uwarp.with("UWARP_STRICT", "on");
        let (host, pings) = (Host::new("host")?, Pings::to([127, 0, 0, 1]));
        let mut server = strict.serve(&host, &pings.server())?;
        assert!(report_of(&host, &server, |_| true)?.strict);
        let mut client = strict.spawn(&host, &pings.client())?;
        pings.check(&client.succeed_with(&mut server)?)?;
        let mut said = server.stderr() + &client.stderr();
        for program in ["ibv_rc_pingpong", "ibv_ud_pingpong"] {
            said += &ping_pong(&strict, &format!("{program} -g 0 -n 100 -s 1000"))?;
        }
        assert!(!said.contains("uwarp"), "{said}");
        Ok(())
    })
}
