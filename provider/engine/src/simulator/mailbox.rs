//! Where the engine leaves its events for a simulated program.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::sync::Mutex;
use crate::{CmEvent, CmId, CmObserver, Event, Observer, Parameters};

pub(super) enum Letter {
    Event(CmEvent),
    Request(Id, Parameters),
}

pub(super) struct Mailbox<T> {
    letters: Mutex<VecDeque<T>>,
    /// Its object has been destroyed.
    closed: AtomicBool,
}

impl<T> Mailbox<T> {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { letters: Mutex::default(), closed: AtomicBool::new(false) })
    }

    fn put(&self, letter: T) {
        assert!(!self.closed.load(Ordering::Relaxed), "an event came after its object's destroy");
        self.letters.lock().push_back(letter);
    }

    pub(super) fn take(&self) -> Option<T> {
        self.letters.lock().pop_front()
    }

    pub(super) fn has_mail(&self) -> bool {
        !self.letters.lock().is_empty()
    }

    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }
}

impl Observer for Mailbox<Event> {
    fn notify(&self, event: Event) {
        self.put(event);
    }
}

impl CmObserver for Mailbox<Letter> {
    fn notify(&self, event: CmEvent) {
        self.put(Letter::Event(event));
    }

    fn request(&self, id: CmId, parameters: Parameters) -> Option<Arc<dyn CmObserver>> {
        let mailbox = Self::new();
        self.put(Letter::Request(Id { id, mailbox: Arc::clone(&mailbox) }, parameters));
        Some(mailbox)
    }
}

/// A CM id and its events.
pub(super) struct Id {
    pub(super) id: CmId,
    pub(super) mailbox: Arc<Mailbox<Letter>>,
}

impl Id {
    pub(super) fn new(device: &crate::Device) -> Self {
        let mailbox = Mailbox::new();
        Self { id: CmId::new(device, mailbox.clone()), mailbox }
    }

    /// Destroys the id, and those of the requests that it has not read.
    pub(super) fn destroy(self) {
        self.id.destroy();
        self.mailbox.close();
        while let Some(letter) = self.mailbox.take() {
            if let Letter::Request(unread, _) = letter {
                unread.destroy();
            }
        }
    }
}
