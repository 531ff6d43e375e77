//! The manual's recipe for CI, run as it is printed by a user who has no privilege.

use std::fs;
use std::os::unix::fs::chown;

use anyhow::Context;

use crate::support::*;

#[test]
fn the_recipe_passes_on_kernel_sockets_and_in_a_private_network() -> Result<()> {
    let manual = fs::read_to_string(repository().join("docs/testing.md"))?;
    let script = manual.split("```").find_map(|block| block.strip_prefix("sh\n#!/bin/sh"));
    let ((prefix, _), home, host) = (public_uwarp()?, public_dir()?, Host::new("host")?);
    fs::write(home.path().join("ci"), script.context("the manual has no script")?)?;
    chown(&home, Some(65534), None)?;
    let path = format!("{}/bin:/usr/bin:/usr/sbin", prefix.path().display());
    let private = "unshare -Urn sh -c 'ip link set lo up && sh ci'";
    for (line, transport) in [("sh ci", "on a kernel socket"), (private, "on our own TCP")] {
        let home = home.path();
        host.run(&format!("{AS_NOBODY} env -i -C {home:?} PATH={path} {line}"))?;
        let log = fs::read_to_string(home.join("uwarp.log"))?;
        assert_eq!(log.matches(transport).count(), 4, "{log}");
        assert_mentions(&log, &["delay=2ms"]);
    }
    Ok(())
}
