//! Use without root, and in a sandbox.

use std::os::unix::process::CommandExt;
use std::process::Command;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use uwarp_tests::*;

use crate::support::*;

#[test]
fn when_own_tcp_lacks_cap_net_raw_one_line_gives_the_cause_and_other_programs_are_unharmed()
-> Result<()> {
    let (_prefix, uwarp) = public_uwarp()?;
    let uwarp = uwarp.through(AS_NOBODY).with("UWARP_TRANSPORT", "own");
    let refused = outcome(&uwarp, "run -- rping -s")?;
    assert!(!refused.status.success());
    let ours: Vec<_> = refused.stderr.lines().filter(|line| line.contains("uwarp")).collect();
    assert_eq!(ours, [format!("uwarp: {}", control::NEEDS_CAP_NET_RAW)], "{refused:?}");

    let unharmed = outcome(&uwarp, "run -- sh -c 'id -u'")?;
    assert_eq!((&*unharmed.stdout, &*unharmed.stderr), ("65534\n", ""));
    Ok(())
}

#[test]
fn an_ambient_cap_net_raw_is_enough() -> Result<()> {
    let (_prefix, uwarp) = public_uwarp()?;
    let uwarp = uwarp.through(&format!("{AS_NOBODY} --inh-caps +net_raw --ambient-caps +net_raw"));
    let uwarp = uwarp.with("UWARP_TRANSPORT", "own");
    let status = output(&uwarp, "run -- cat /proc/self/status")?;
    assert_mentions(&status, &["Uid:\t65534", "CapEff:\t0000000000002000"]);
    let net = Pair::new()?;
    for family in Family::BOTH {
        Pings::to(Pair::SERVER.address(family)).run(&uwarp, &net.client, &net.server)?;
    }
    Ok(())
}

#[test]
fn a_user_namespace_is_enough() -> Result<()> {
    let (_prefix, uwarp) = public_uwarp()?;
    let private = r#"unshare -Urn sh -ec 'ip link set lo up; exec "$@"' sh"#;
    let report = output(&uwarp.through(&format!("{AS_NOBODY} {private}")), "doctor")?;
    assert_mentions(&report, &["for its own TCP", "rping verified"]);
    Ok(())
}

/// Becomes a command line, with io_uring refused as Docker's default profile refuses it.
fn without_io_uring(line: &str) -> Result<()> {
    let calls = [libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
    let filter = SeccompFilter::new(
        calls.map(|call| (call, Vec::new())).into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EPERM.cast_unsigned()),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    Err(Command::new("sh").args(["-c", &format!("exec {line}")]).exec().into())
}

#[test]
fn io_uring_may_be_forbidden() -> Result<()> {
    let pings = Pings::to(Pair::SERVER.v4);
    let roles = Roles::new(&[
        ("server", &|| without_io_uring(&pings.server())),
        ("client", &|| without_io_uring(&pings.client())),
        ("doctor", &|| without_io_uring(&format!("'{}' doctor", uwarp().path().display()))),
    ]);
    let net = Pair::new()?;
    let diagnosis = roles.spawn(&uwarp(), &net.client, "doctor")?.finish()?;
    assert_mentions(&diagnosis.stdout, &["no io_uring"]);
    let mut server = roles.serve(&uwarp(), &net.server, "server")?;
    pings.check(&roles.spawn(&uwarp(), &net.client, "client")?.succeed_with(&mut server)?)
}
