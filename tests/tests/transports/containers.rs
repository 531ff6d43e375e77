//! Two containers under Debian's Podman in the guest, by the recipe of `docs/applications.md`.

use std::process::Command;
use std::time::Duration;

use crate::prelude::*;

/// Podman copies the whole image for each container here, on an emulated processor.
const LIMIT: Duration = Duration::from_mins(20);

#[test]
#[ignore = "it downloads Podman and a Debian, and is slow under emulation"]
fn soak_containers_meet_with_podmans_default_capabilities_and_with_net_raw() -> Result<()> {
    let (dir, scripts) = (public_dir()?, repository().join("tests/containers"));
    let mut prepare = Command::new(scripts.join("prepare"));
    prepare.arg(uwarp().path()).arg(dir.path());
    Host::here().start(prepare)?.within(LIMIT).succeed()?;

    let run = format!("'{}' '{}'", scripts.join("run").display(), dir.path().display());
    let output = Guest::take()?.spawn(&run)?.within(LIMIT).succeed()?;
    let (plain, privileged) = output.split_once("With NET_RAW").context(output.clone())?;
    for (log, carrier) in [(plain, "on a kernel socket"), (privileged, "on our own TCP")] {
        Pings { count: 3, ..Pings::to(Pair::SERVER.v4) }.check(log).context(output.clone())?;
        ensure!(log.matches(carrier).count() == 2, "not both ends were {carrier}:\n{output}");
    }
    Ok(())
}
