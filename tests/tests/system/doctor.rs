//! `uwarp doctor` on a healthy host and on sick ones.

use std::fs;

use uwarp_tests::*;

use crate::support::*;

/// Checks the exit status, and that the line about `subject` has this verdict and a remedy.
#[track_caller]
fn assert_finds(outcome: &Outcome, verdict: &str, subject: &str, phrases: &[&str]) {
    let start = format!("{verdict:<5}{subject}");
    let finding = outcome.stdout.lines().skip_while(|line| !line.starts_with(&start)).take(2);
    let finding = finding.collect::<Vec<_>>().join("\n");
    assert!(finding.contains("remedy: "), "no {start:?} with a remedy in:\n{}", outcome.stdout);
    assert_mentions(&finding, phrases);
    assert_eq!(outcome.status.code(), Some((verdict == "FAIL").into()), "{}", outcome.stdout);
}

#[test]
fn a_healthy_host_passes_every_check() -> Result<()> {
    let outcome = outcome_in(&Pair::new()?.client, &uwarp(), "doctor")?;
    assert!(outcome.stdout.lines().all(|line| line.starts_with("ok ")), "{}", outcome.stdout);
    assert_mentions(&outcome.stdout, &["provider ABI", "eth0", "rping verified"]);
    assert!(outcome.status.success());
    Ok(())
}

#[test]
fn an_ordinary_user_passes_every_check_on_kernel_sockets() -> Result<()> {
    let (_prefix, public) = public_uwarp()?;
    let outcome = outcome_in(&Pair::new()?.client, &public.through(AS_NOBODY), "doctor")?;
    assert!(outcome.stdout.lines().all(|line| line.starts_with("ok ")), "{}", outcome.stdout);
    assert_mentions(&outcome.stdout, &["kernel sockets, since", "CAP_NET_RAW", "rping verified"]);
    Ok(())
}

#[test]
fn nat_and_ipsec_get_warnings_unless_the_kernel_carries_everything() -> Result<()> {
    let host = Pair::new()?.client;
    host.run(
        "nft 'table ip t { chain c { type nat hook output priority -100;
            ip daddr 203.0.113.9 dnat to 192.0.2.2; }; }'",
    )?;
    host.ip("xfrm policy add dst 198.51.100.0/24 dir out tmpl proto esp mode transport")?;
    let outcome = outcome_in(&host, &uwarp(), "doctor")?;
    assert_finds(&outcome, "warn", "firewall", &["dnat to 192.0.2.2", "UWARP_TRANSPORT=kernel"]);
    assert_finds(&outcome, "warn", "ipsec", &["UWARP_TRANSPORT=kernel"]);
    let outcome = outcome_in(&host, &kernel_tcp(), "doctor")?;
    assert!(!outcome.stdout.contains("UWARP_TRANSPORT=kernel"), "{}", outcome.stdout);
    Ok(())
}

#[test]
fn own_tcp_without_privilege_or_a_bad_setting_fails() -> Result<()> {
    let (_prefix, public) = public_uwarp()?;
    let unprivileged =
        outcome(&public.through(AS_NOBODY).with("UWARP_TRANSPORT", "own"), "doctor")?;
    assert_finds(&unprivileged, "FAIL", "privilege", &["CAP_NET_RAW"]);
    let misconfigured = outcome(&uwarp().with("UWARP_CRC", "maybe"), "doctor")?;
    assert_finds(&misconfigured, "FAIL", "settings", &["UWARP_CRC"]);
    Ok(())
}

#[test]
fn an_unknown_provider_abi_fails() -> Result<()> {
    let dir = public_dir()?;
    let source = dir.path().join("future.c");
    fs::write(&source, r#"const char pattern[] = "lib%s-rdmav999.so";"#)?;
    let library = dir.path().join("libibverbs.so.1");
    Host::here().run(&format!("cc -shared -o '{}' '{}'", library.display(), source.display()))?;
    let outcome = outcome(&uwarp().with("LD_LIBRARY_PATH", dir.path()), "doctor")?;
    assert_finds(&outcome, "FAIL", "rdma-core", &["ABI 999"]);
    Ok(())
}

#[test]
fn a_rejecting_rule_missing_offloads_and_a_low_limit_get_warnings() -> Result<()> {
    let net = Pair::new()?;
    net.client.run("ethtool -K eth0 tso off")?;
    net.client.run(
        "nft 'table inet filter {
            chain input { type filter hook input priority 0; tcp dport 22 drop; tcp dport 7174 reject with tcp reset; }
            chain forward { type filter hook forward priority 0; reject; }
        }'",
    )?;
    let outcome = outcome_in(&net.client, &uwarp().through("prlimit --nofile=200"), "doctor")?;
    assert_finds(&outcome, "warn", "firewall", &["tcp dport 7174 reject"]);
    assert_eq!(outcome.stdout.matches("firewall").count(), 1, "{}", outcome.stdout);
    assert_finds(&outcome, "warn", "interface", &["ethtool -K eth0 tso on"]);
    assert_finds(&outcome, "warn", "limits", &["200", "ulimit"]);
    Ok(())
}

#[test]
fn a_transfer_that_cannot_run_fails() -> Result<()> {
    let host = Host::new("host")?;
    host.ip("link set lo down")?;
    let outcome = outcome_in(&host, &uwarp(), "doctor")?;
    assert_mentions(&outcome.stdout, &["FAIL transfer", "remedy: check that lo is up"]);
    assert_eq!(outcome.status.code(), Some(1));
    Ok(())
}
