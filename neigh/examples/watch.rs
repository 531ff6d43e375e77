//! Prints the path to a peer, and then each change to it.
//!
//! ```text
//! cargo run -p uwarp-neigh --example watch -- 192.0.2.1:7471
//! ```

use std::error::Error;

use clock::Instant;
use rustix::event::{PollFd, PollFlags, poll};
use uwarp_neigh::{Event, Flow, Tracker};

fn main() -> Result<(), Box<dyn Error>> {
    let peer = std::env::args().nth(1).ok_or("usage: watch ADDRESS:PORT")?.parse()?;
    let mut tracker = Tracker::new()?;
    match tracker.serves(peer) {
        Ok(interface) => println!("{peer} is our own, on {}", interface.name),
        Err(_) => println!("{peer} is not on an interface of ours"),
    }
    let flow = tracker.track(Flow::to(peer), Instant::now());
    println!("{}", tracker.path(flow));
    loop {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&tracker, PollFlags::IN)], None))?;
        tracker.process(Instant::now());
        while let Some(event) = tracker.poll_event() {
            match event {
                Event::Changed { path, cause, .. } => println!("{cause}: {path}"),
                Event::SourceGone(_) => return Err("our address has left the host".into()),
                Event::Interfaces => {}
            }
        }
    }
}
