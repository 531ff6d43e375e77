//! Finds a directory that no other user can write, since programs load code from it.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use rustix::fs::Mode;
use rustix::process::geteuid;

use super::is_nameable;

/// Calls `fill` on a directory called `name` in each safe place, until it succeeds.
pub(super) fn choose(name: &str, fill: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut refusals = Vec::new();
    for (base, below) in places() {
        let attempt = descend(&base, &below.join(name)).and_then(|dir| fill(&dir).map(|()| dir));
        match attempt {
            Ok(dir) => return Ok(dir),
            Err(error) => refusals.push(format!("{}: {error:#}", base.join(below).display())),
        }
    }
    bail!(refusals.join("; "))
}

/// Directories that must exist, each with the path that we may make in it. Lasting ones lead.
fn places() -> impl Iterator<Item = (PathBuf, PathBuf)> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let shared = format!("uwarp-{}", outer_uid());
    [
        (variable("XDG_CACHE_HOME"), "uwarp"),
        (variable("HOME"), ".cache/uwarp"),
        (variable("XDG_RUNTIME_DIR"), "uwarp"),
        (variable("TMPDIR"), &shared),
        (Some("/tmp".into()), &shared),
        (Some("/var/tmp".into()), &shared),
        (Some("/dev/shm".into()), &shared),
    ]
    .map(|(base, below)| Some((base?, PathBuf::from(below))))
    .into_iter()
    .flatten()
}

/// Our uid outside the user namespace, in which everyone calls themselves root.
fn outer_uid() -> u64 {
    let uid = u64::from(geteuid().as_raw());
    let translate = |line: &str| {
        let mut numbers = line.split_whitespace().map_while(|word| word.parse::<u64>().ok());
        let (inner, outer, count) = (numbers.next()?, numbers.next()?, numbers.next()?);
        (inner..inner + count).contains(&uid).then(|| outer + uid - inner)
    };
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    map.lines().find_map(translate).unwrap_or(uid)
}

/// Makes `below` in `base` a step at a time, trusting each step before it takes the next.
fn descend(base: &Path, below: &Path) -> Result<PathBuf> {
    let mut dir = base.canonicalize()?;
    ensure!(is_nameable(&dir.join(below)), "its path is too long or has a space or one of :;$");
    let us = geteuid().as_raw();
    // In a user namespace root's files have another owner: whoever owns / is as good as root.
    let trusted = [0, us, fs::metadata("/")?.uid()];
    for ancestor in dir.ancestors() {
        let metadata = fs::metadata(ancestor)?;
        let sticky = Mode::from_raw_mode(metadata.mode()).contains(Mode::SVTX);
        let safe = trusted.contains(&metadata.uid()) && (sticky || !others_may_write(&metadata));
        ensure!(safe, "another user can write {}", ancestor.display());
    }
    for step in below {
        dir.push(step);
        match DirBuilder::new().mode(0o755).create(&dir) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => bail!(error),
            _ => {}
        }
        let metadata = fs::symlink_metadata(&dir)?;
        let ours = metadata.is_dir() && metadata.uid() == us && !others_may_write(&metadata);
        ensure!(ours, "{} is not a directory that only we can write", dir.display());
    }
    Ok(dir)
}

fn others_may_write(metadata: &fs::Metadata) -> bool {
    Mode::from_raw_mode(metadata.mode()).intersects(Mode::WGRP | Mode::WOTH)
}
