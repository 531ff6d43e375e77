//! `uwarp status` on live processes.

use control::status::Report;
use uwarp_tests::*;

use crate::support::*;

fn reports(host: &Host, uwarp: &Uwarp) -> Result<(Vec<Report>, String)> {
    let outcome = outcome_in(host, uwarp, "status --json")?;
    assert!(outcome.status.success(), "{outcome:?}");
    Ok((serde_json::from_str(&outcome.stdout)?, outcome.stderr))
}

#[test]
fn it_shows_a_connection_its_path_and_why_that_changed() -> Result<()> {
    let net = Routed::new()?;
    let transfer = Transfer::start(&uwarp(), &net.client, &net.server, Routed::SERVER.v4.into())?;
    net.route_through(1)?;
    net.cut(0)?;
    transfer.progresses()?;

    let (reports, _) = reports(&net.client, &uwarp())?;
    let [Report { pid, connections, .. }] = &reports[..] else { panic!("{reports:?}") };
    let [connection] = &connections[..] else { panic!("{connections:?}") };
    assert_eq!(*pid, transfer.client.id());
    assert!(connection.bytes_sent > 0 && connection.congestion_window > 0, "{connection:?}");
    assert!(connection.rtt_us.is_some() && connection.dst_changes > 0, "{connection:?}");

    let gateway = Routed::CLIENT_GATEWAYS[1];
    let path =
        format!("eth0 via {}, {} -> {}, mtu 1500", gateway.v4, Routed::CLIENT.mac, gateway.mac);
    let facts = ["rping", "ESTABLISHED", "-> 198.51.100.2:7174", "RTS", "revision 2, crc", &path];
    let text = outcome_in(&net.client, &uwarp(), "status")?.stdout;
    assert_mentions(&text, &facts);
    assert!(text.lines().any(|line| line.contains("ago: ") && line.contains("route")), "{text}");
    Ok(())
}

#[test]
fn a_stopped_process_gets_a_warning_and_hides_no_other() -> Result<()> {
    let host = Host::new("host")?;
    let stopped = uwarp().serve(&host, "rping -s -p 1001")?;
    let _running = uwarp().serve(&host, "rping -s -p 1002")?;
    stopped.signal(Signal::SIGSTOP)?;
    wait_until("it to stop", || Ok(host.reports()?.len() == 1))?;
    let outcome = outcome_in(&host, &uwarp(), "status")?;
    assert_mentions(&outcome.stdout, &["LISTEN 0.0.0.0:1002"]);
    assert_mentions(&outcome.stderr, &[&format!("process {}", stopped.id()), "does not answer"]);
    Ok(())
}

#[test]
fn only_root_and_the_same_user_may_ask_and_only_in_the_same_namespace() -> Result<()> {
    let (_prefix, root) = public_uwarp()?;
    let as_user = |uid: u32| {
        let launcher = AS_NOBODY.replace("65534", &uid.to_string());
        root.clone().through(&format!("{launcher} --inh-caps +net_raw --ambient-caps +net_raw"))
    };
    let host = Host::new("host")?;
    let _server = as_user(4001).serve(&host, "rping -s")?;
    assert_eq!(reports(&host, &root)?.0.len(), 1);
    assert_eq!(reports(&host, &as_user(4001))?.0.len(), 1);
    let (seen, warning) = reports(&host, &as_user(4002))?;
    assert_eq!(seen, []);
    assert_mentions(&warning, &["only its own user and root"]);
    assert_mentions(&output(&root, "status")?, &["No process"]);
    Ok(())
}

#[test]
fn watch_notices_a_new_listener() -> Result<()> {
    let host = Host::new("host")?;
    let watch = host.start(uwarp().command("status --watch --json")?)?;
    watch.wait_for_output("[]\n")?;
    let _server = uwarp().serve(&host, "rping -s -p 1001")?;
    watch.wait_for_output(r#""local":"0.0.0.0:1001""#)
}
