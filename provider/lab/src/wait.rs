//! Waiting for a condition that nothing announces.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// The deadline for whatever has none of its own. Only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Polls until `ready` holds. `what` completes the sentence "gave up waiting for".
pub fn wait_until(what: &str, ready: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_within(PATIENCE, what, ready)
}

pub(crate) fn wait_within(
    limit: Duration,
    what: &str,
    mut ready: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let start = Instant::now();
    let mut pause = FIRST_PAUSE;
    while !ready()? {
        ensure!(start.elapsed() < limit, "gave up waiting for {what} after {limit:?}");
        thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    Ok(())
}
