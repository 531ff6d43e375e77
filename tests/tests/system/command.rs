//! `uwarp run` and `uwarp env` with good and bad input.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use control::{SETTINGS, Setting};
use uwarp_tests::*;

use crate::support::*;

#[test]
fn help_has_examples_and_the_manual_has_every_setting() -> Result<()> {
    assert_eq!(output(&uwarp(), "--version")?.trim(), concat!("uwarp ", env!("CARGO_PKG_VERSION")));
    let help = output(&uwarp(), "--help")?;
    assert_mentions(&help, &["Examples:", "uwarp run -- rping -s"]);
    let manual = fs::read_to_string(repository().join("docs/configuration.md"))?;
    for Setting { name, values, default, help: effect, .. } in SETTINGS {
        assert_mentions(&help, &[name, effect]);
        assert_mentions(&manual, &[&format!("| `{name}` | {values} | {default} | {effect} |")]);
    }
    assert_eq!(manual.matches("| `UWARP_").count(), SETTINGS.len());
    Ok(())
}

#[test]
fn colour_follows_the_terminal_and_no_color() -> Result<()> {
    let on_terminal = |variables: &str| {
        let uwarp = uwarp().path().display().to_string();
        Host::here().run(&format!(
            "env -i TERM=xterm {variables} script -qc '{uwarp} run no-such' /dev/null"
        ))
    };
    assert!(on_terminal("")?.contains('\x1b'));
    assert!(!on_terminal("NO_COLOR=1")?.contains('\x1b'));
    assert!(!outcome(&uwarp(), "run no-such")?.stderr.contains('\x1b'));
    Ok(())
}

#[test]
fn the_program_ignores_the_signals_that_it_would_without_uwarp() -> Result<()> {
    let report = "grep SigIgn /proc/self/status";
    for launcher in ["env --ignore-signal=PIPE", "env --default-signal=PIPE"] {
        let direct = Host::here().run(&format!("{launcher} {report}"))?;
        assert_eq!(output(&uwarp().through(launcher), &format!("run -- {report}"))?, direct);
    }
    Ok(())
}

#[test]
fn bad_input_is_named_and_starts_nothing() -> Result<()> {
    let cases = [
        (uwarp(), "run -- no-such-program", 127, "no-such-program"),
        (uwarp(), "run -- /etc/passwd", 126, "/etc/passwd"),
        (uwarp(), "run", 2, "PROGRAM"),
        (uwarp(), "run --frobnicate -- echo started", 2, "--frobnicate"),
        (uwarp(), "frobnicate", 2, "frobnicate"),
        (uwarp().with("UWARP_CRC", "maybe"), "run -- echo started", 1, "UWARP_CRC=\"maybe\""),
        (uwarp().with("UWARP_ALLOW", "192.0.2.0/33"), "env", 1, "UWARP_ALLOW"),
    ];
    for (uwarp, arguments, status, culprit) in cases {
        let outcome = outcome(&uwarp, arguments)?;
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(status), ""), "{arguments}");
        assert_mentions(&outcome.stderr, &[culprit]);
    }
    Ok(())
}

#[test]
fn a_malformed_setting_that_bypasses_the_command_is_named_by_the_provider() -> Result<()> {
    let outcome = outcome(&uwarp(), "run -- env UWARP_TIMEOUT=soon rping -s")?;
    assert!(!outcome.status.success());
    assert_mentions(&outcome.stderr, &["UWARP_TIMEOUT=\"soon\""]);
    Ok(())
}

#[test]
fn a_misspelt_setting_gets_a_warning_and_the_program_runs() -> Result<()> {
    let outcome = outcome(&uwarp().with("UWARP_TIMOUT", "5"), "run echo -n started")?;
    assert_eq!(outcome.stdout, "started");
    assert_mentions(&outcome.stderr, &["warning", "UWARP_TIMOUT", "UWARP_TIMEOUT"]);
    Ok(())
}

#[test]
fn the_exit_status_and_signals_are_the_programs_own() -> Result<()> {
    assert_eq!(outcome(&uwarp(), "run -- sh -c 'exit 42'")?.status.code(), Some(42));
    let killed = outcome(&uwarp(), "run -- sh -c 'kill -PIPE $$'")?;
    assert_eq!(killed.status.signal(), Some(libc::SIGPIPE));

    let script = "sh -c 'trap \"exit 9\" TERM; echo trapping; sleep 600 & wait'";
    let mut program = uwarp().spawn(&Host::new("host")?, script)?;
    program.wait_for_output("trapping")?;
    program.signal(Signal::SIGTERM)?;
    assert_eq!(program.finish()?.status.code(), Some(9));
    Ok(())
}

#[test]
fn an_existing_preload_is_kept_first_and_ours_is_added_once() -> Result<()> {
    let nested = format!("run -- '{}' run -- printenv LD_PRELOAD", uwarp().path().display());
    let list = output(&uwarp().with("LD_PRELOAD", "libm.so.6 libdl.so.2"), &nested)?;
    let names: Vec<_> = list.trim().split(':').filter_map(|path| path.rsplit('/').next()).collect();
    assert_eq!(names, ["libm.so.6", "libdl.so.2", "libuwarp_preload.so"]);
    Ok(())
}

#[test]
fn a_shell_works_as_usual_and_its_children_get_the_device() -> Result<()> {
    let outcome =
        outcome(&uwarp(), "run -- bash -ec 'ls / | grep -x etc; ip -o link; ibv_devices'")?;
    assert_mentions(&outcome.stdout, &["etc\n", "LOOPBACK", "uwarp0"]);
    assert_eq!(outcome.stderr, "");
    Ok(())
}

#[test]
fn env_gives_a_shell_the_device_and_the_settings() -> Result<()> {
    let script = output(&uwarp().with("UWARP_TIMEOUT", "1s 500ms"), "env")?;
    let script = format!("{script}ibv_devices; printenv UWARP_TIMEOUT");
    let shown = Host::new("host")?.run(&format!("sh -ec {}", shlex::try_quote(&script)?))?;
    assert_mentions(&shown, &["uwarp0", "1s 500ms"]);
    Ok(())
}

#[test]
fn env_for_systemd_has_the_same_variables_and_the_capability() -> Result<()> {
    let unit = output(&uwarp().with("UWARP_CRC", "off"), "env --systemd")?;
    assert!(unit.starts_with("[Service]\nAmbientCapabilities=CAP_NET_RAW\n"), "{unit}");
    let variables: Vec<_> = unit.lines().filter_map(|l| l.strip_prefix("Environment=")).collect();
    let line = format!("env {} sh -ec 'ibv_devices; printenv UWARP_CRC'", variables.join(" "));
    assert_mentions(&Host::new("host")?.run(&line)?, &["uwarp0", "off\n"]);
    Ok(())
}
