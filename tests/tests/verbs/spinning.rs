//! A program that polls for a time, and then waits for its memory to change.

use std::time::{Duration, Instant};

use crate::prelude::*;

/// Long enough for the background thread to stay away for its longest.
const POLLING: Duration = Duration::from_millis(70);
const ROUNDS: u8 = 40;
/// The thread's longest absence is about 40 naps. A busy machine delays the naps as it does the
/// thread, so their number says little about speed and much about who was awake.
const NAP: Duration = Duration::from_micros(50);
const MOST_NAPS: usize = 8;

/// Polls for a time, and then counts the naps until each Write has landed.
fn naps_after_polling(a: &End, b: &End, before_post: fn(&End) -> Result<()>) -> Result<Vec<usize>> {
    let start = Instant::now();
    while start.elapsed() < POLLING {
        a.sent.poll()?;
    }
    let write = |round: u8| {
        let (from, to) = if round.is_multiple_of(2) { (a, b) } else { (b, a) };
        from.memory.write(0, &[round]);
        before_post(from)?;
        from.qp.post(Work::write(&[from.memory.sge(0..1)], to.memory.remote(64)).unsignalled())?;
        let waiting = (0..100_000).take_while(|_| to.memory.read(64..65) != [round]);
        Ok(waiting.inspect(|_| std::thread::sleep(NAP)).count())
    };
    (1..=ROUNDS).map(write).collect()
}

/// Some Writes wait for the thread to learn that the polling has stopped, but most must not.
fn most_writes_land_promptly(before_post: fn(&End) -> Result<()>) -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let mut naps = Vec::new();
        for _ in 0..10 {
            naps.extend(naps_after_polling(&a, &b, before_post)?);
        }
        let late = naps.iter().filter(|&&naps| naps > MOST_NAPS).count();
        println!("{late} of {} Writes were late", naps.len());
        anyhow::ensure!(late < naps.len() / 4, "the Writes took {naps:?} naps");
        Ok(())
    })
}

#[test]
fn writes_land_promptly_once_the_polling_stops() -> Result<()> {
    most_writes_land_promptly(|_| Ok(()))
}

#[test]
fn writes_land_promptly_if_the_program_polls_once_for_each() -> Result<()> {
    most_writes_land_promptly(|end| end.sent.poll().map(drop))
}
