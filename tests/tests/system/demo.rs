//! `uwarp demo`.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use uwarp_tests::*;

use crate::support::*;

/// Runs the demo, which must tell its whole story.
pub(crate) fn passes(uwarp: &Uwarp) -> Result<()> {
    let [old, new] = Routed::CLIENT_GATEWAYS.map(|nic| nic.mac);
    let (old, new) = (format!("old header    to {old}"), format!("new header    to {new}"));
    let story = ["every byte verified", "µs one way", "Gbit/s", &old, &new, "stall", "survived"];
    assert_mentions(&output(uwarp, "demo")?, &story);
    Ok(())
}

#[test]
fn it_needs_no_root() -> Result<()> {
    let (_prefix, uwarp) = public_uwarp()?;
    passes(&uwarp.through(AS_NOBODY))
}

/// The names of the live processes that have `text` in their environment.
fn processes_with(text: &str) -> Result<Vec<String>> {
    let name_if_marked = |entry: fs::DirEntry| {
        let environment = fs::read(entry.path().join("environ")).ok()?;
        let name = fs::read_to_string(entry.path().join("comm")).ok()?;
        String::from_utf8_lossy(&environment).contains(text).then_some(name)
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(name_if_marked).collect())
}

#[test]
fn ctrl_c_leaves_nothing_behind() -> Result<()> {
    let mark = format!("interrupted demo of {}", std::process::id());
    let host = Host::new("host")?;
    let links = host.ip("link show")?;
    let mut demo = host.start(uwarp().with("TEST_MARK", &mark).command("demo")?)?;
    let is_perftest = |name: &String| name.starts_with("ib_");
    demo.wait_for("perftest to run", || Ok(processes_with(&mark)?.iter().any(is_perftest)))?;
    demo.signal(Signal::SIGINT)?;
    assert_eq!(demo.finish()?.status.signal(), Some(libc::SIGINT));
    wait_until("its processes to end", || Ok(processes_with(&mark)?.is_empty()))?;
    assert_eq!(host.ip("link show")?, links);
    Ok(())
}
