//! The log file, which outlasts the program's forks and its closing of descriptors.
//!
//! It has no lock, since a forked child must be able to log whatever other threads were doing.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};
use std::time::SystemTime;

use crossbeam::atomic::AtomicCell;
use descriptors::{Inode, set_aside};

/// Each is leaked, since its descriptor is replaced only when the number is no longer ours.
static CURRENT: AtomicCell<Option<&'static LogFile>> = AtomicCell::new(None);
const _: () = assert!(AtomicCell::<Option<&LogFile>>::is_lock_free());

struct LogFile {
    /// It is absolute, because a daemon changes its directory.
    path: PathBuf,
    file: File,
    inode: Inode,
}

fn open(path: &Path) -> io::Result<&'static LogFile> {
    let mut options = OpenOptions::new();
    // A daemon's umask is often zero.
    options.append(true).create(true).mode(0o644).custom_flags(libc::O_NOCTTY);
    let file = set_aside(options.open(path)?);
    let log = LogFile { path: path::absolute(path)?, inode: Inode::of(&file)?, file };
    let log = &*Box::leak(Box::new(log));
    CURRENT.store(Some(log));
    Ok(log)
}

/// Opens the file, unless this process or the one that forked it has done so.
pub(super) fn choose(path: &Path) -> io::Result<()> {
    if is_chosen() { Ok(()) } else { open(path).map(drop) }
}

pub(super) fn is_chosen() -> bool {
    CURRENT.load().is_some()
}

/// Adds the time and the line in one write, so that processes can share the file.
pub(super) fn append(line: &str) {
    let Some(known) = CURRENT.load() else { return };
    let log = if known.inode.is_at(&known.file) { Ok(known) } else { open(&known.path) };
    let line = format!("{} {line}\n", humantime::format_rfc3339_micros(SystemTime::now()));
    let _ = log.and_then(|log| (&log.file).write_all(line.as_bytes()));
}
