//! Starts the forwarder, with which an idle process spares the frames of a crowded namespace.

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use clock::Instant;
use tcp_offload::port::Forwarder;

use super::backoff::Backoff;
use super::resources::Resources;
use super::spawn::spawn;

const PAUSES: Backoff = Backoff::new(Duration::from_millis(125), Duration::from_secs(16));

/// The background thread's looks at how crowded the namespace is.
pub(super) struct Fanout {
    pauses: Backoff,
    next_look: Instant,
    /// Gives the outcome of a forwarder that has been started.
    forwarder: Option<mpsc::Receiver<io::Result<()>>>,
    is_running: Arc<AtomicBool>,
}

impl Fanout {
    pub(super) fn new(now: Instant) -> Self {
        let mut pauses = PAUSES;
        Self { next_look: pauses.next(now), pauses, forwarder: None, is_running: Arc::default() }
    }

    /// Whether the forwarder's thread is sure to exist. It sets and clears this itself.
    pub(super) fn is_running(&self) -> bool {
        self.is_running.load(Ordering::SeqCst)
    }

    /// Starts a forwarder if that is due, and says when to look again.
    pub(super) fn look(&mut self, resources: &Resources, now: Instant) -> Option<Instant> {
        let (port, census) = resources.port.as_ref().zip(resources.census.as_ref())?;
        if now < self.next_look {
            return Some(self.next_look);
        }
        let outcome = match self.forwarder.as_ref().map(mpsc::Receiver::try_recv) {
            Some(Err(mpsc::TryRecvError::Empty)) => Ok(()),
            Some(ended) => {
                self.forwarder = None;
                ended.unwrap_or(Ok(()))
            }
            None if Forwarder::is_of_use(&port.sender, census) => {
                let (wake, end) = (resources.wake.as_fd(), resources.tripwire.as_fd());
                Forwarder::new((&port.sender, &port.ring), census, wake, end)
                    .and_then(|forwarder| self.start(forwarder))
            }
            None => Ok(()),
        };
        if let Err(error) = outcome {
            log::debug!("cannot share a fanout group: {error}");
        }
        self.next_look = self.pauses.next(now);
        Some(self.next_look)
    }

    fn start(&mut self, forwarder: Forwarder) -> io::Result<()> {
        let (report, outcome) = mpsc::channel();
        let _ = spawn(run)?.send((forwarder, Arc::clone(&self.is_running), report));
        self.forwarder = Some(outcome);
        Ok(())
    }
}

type Job = (Forwarder, Arc<AtomicBool>, mpsc::Sender<io::Result<()>>);

fn run((forwarder, is_running, report): Job) {
    is_running.store(true, Ordering::SeqCst);
    // SAFETY: this thread owns no descriptor, and ends without using one.
    let run = std::panic::AssertUnwindSafe(|| unsafe { forwarder.run() });
    let outcome = std::panic::catch_unwind(run);
    is_running.store(false, Ordering::SeqCst);
    let _ = report.send(outcome.unwrap_or_else(|_| Err(io::Error::other("its thread panicked"))));
}
