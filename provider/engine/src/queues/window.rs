//! Keeps a queue pair's datagrams from outrunning the process that reads them.
//!
//! Programs count on a NIC that takes in datagrams as fast as they come, while a receiver here has
//! a ring that only a thread empties.

use crate::wire::Mark;

/// Datagrams that may be unread. Those of a few senders fit the smallest ring.
const WINDOW: u32 = 64;
/// One datagram in so many asks for a receipt, so that a few receipts may be lost.
const MARK_EVERY: u32 = 16;

/// What one queue pair has sent to one slot.
#[derive(Default)]
pub(crate) struct Window {
    sent: u32,
    unread: u32,
    /// Receipts have stopped, so nothing waits for them until another comes.
    is_silent: bool,
}

impl Window {
    pub(crate) fn is_open(&self) -> bool {
        self.unread < WINDOW
    }

    /// Counts a datagram, and gives the mark that it must carry.
    pub(crate) fn send(&mut self) -> Option<Mark> {
        self.sent = self.sent.wrapping_add(1);
        self.unread += u32::from(!self.is_silent);
        self.sent.is_multiple_of(MARK_EVERY).then_some(Mark(self.sent))
    }

    pub(crate) fn handle_receipt(&mut self, mark: Mark) {
        self.unread = self.unread.min(self.sent.wrapping_sub(mark.0));
        self.is_silent = false;
    }

    pub(crate) fn give_up(&mut self) {
        (self.unread, self.is_silent) = (0, true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends until the window closes or 1,000 have gone, and returns the marks.
    fn fill(window: &mut Window) -> Vec<Option<Mark>> {
        std::iter::from_fn(|| window.is_open().then(|| window.send())).take(1000).collect()
    }

    #[test]
    fn only_a_new_receipt_makes_room_even_where_the_count_goes_round() {
        let mut window = Window { sent: u32::MAX - 31, ..Window::default() };
        let marks: Vec<_> = fill(&mut window).into_iter().flatten().collect();
        for (mark, room) in [(marks[2], 48), (marks[2], 0), (marks[0], 0), (Mark(5000), 0)] {
            window.handle_receipt(mark);
            assert_eq!(fill(&mut window).len(), room);
        }
    }

    #[test]
    fn a_silent_reader_is_waited_for_again_once_it_answers() {
        let mut window = Window::default();
        fill(&mut window);
        window.give_up();
        assert_eq!(fill(&mut window).len(), 1000);
        window.handle_receipt(Mark(16));
        assert_eq!(fill(&mut window).len(), 64);
    }
}
