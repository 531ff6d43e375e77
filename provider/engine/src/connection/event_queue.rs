//! A queue for events that come a few times in a connection's life.

use std::collections::VecDeque;

/// It holds no memory while it is empty.
#[expect(clippy::box_collection, reason = "the empty queue is then a single word")]
pub(super) struct EventQueue<T>(Option<Box<VecDeque<T>>>);

impl<T> Default for EventQueue<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> EventQueue<T> {
    pub(super) fn push(&mut self, event: T) {
        self.0.get_or_insert_default().push_back(event);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        if self.0.is_some() { self.pop_queued() } else { None }
    }

    #[cold]
    fn pop_queued(&mut self) -> Option<T> {
        let event = self.0.as_mut()?.pop_front();
        self.0.take_if(|events| events.is_empty());
        event
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_events_in_order_and_frees_its_memory_with_the_last() {
        let mut queue = EventQueue::default();
        queue.push(1);
        queue.push(2);
        assert_eq!([queue.pop(), queue.pop()], [Some(1), Some(2)]);
        assert!(queue.0.is_none());
        assert_eq!(queue.pop(), None);
    }
}
