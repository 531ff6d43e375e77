//! Where the slots of a receive ring lie.
//!
//! The kernel fills a slot on the core that takes the packet in, which on a veth pair is the
//! sender's. A frame that overflows its slot is also queued on the socket, and the reader's core
//! copies it from there. Small slots thus leave the bulk of the copying to the reader.

use std::io;

/// Slots do not straddle blocks, and a block is whole pages on every architecture.
const BLOCK: usize = 64 << 10;
/// So many slots in a block still hold a jumbo frame each, or a message of 8 KiB.
const SMALL_SLOTS_IN_BLOCK: usize = 7;
/// The blocks of a ring of small slots, and of one of large slots.
const SMALL_BLOCKS: usize = 64;
const LARGE_BLOCKS: usize = 256;
const CACHE_LINE: usize = 64;
/// Small slots need a queue that holds the large frames of one full window.
const LEAST_QUEUE: usize = 8 << 20;

/// The distance of a slot from the start of its ring.
pub(super) type SlotOffset = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Layout {
    blocks: usize,
    pub(super) slot_size: usize,
}

impl Layout {
    /// A ring of so many slots of 64 KiB.
    pub(super) fn large(slots: usize) -> io::Result<Self> {
        if !(1..1 << 16).contains(&slots) {
            let reason = format!("a ring has 1 to 65535 slots, not {slots}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        Ok(Self { blocks: slots, slot_size: BLOCK })
    }

    /// The best ring for a socket that may queue so many bytes. Without `CAP_NET_ADMIN`,
    /// `net.core.rmem_max` may leave room for only a few large frames.
    pub(super) fn beside_queue(bytes: usize) -> Self {
        if bytes < LEAST_QUEUE {
            return Self { blocks: LARGE_BLOCKS, slot_size: BLOCK };
        }
        Self {
            blocks: SMALL_BLOCKS,
            slot_size: BLOCK / SMALL_SLOTS_IN_BLOCK / CACHE_LINE * CACHE_LINE,
        }
    }

    pub(super) fn bytes(self) -> usize {
        self.blocks * BLOCK
    }

    #[inline]
    pub(super) fn after(self, slot: SlotOffset) -> SlotOffset {
        let next = slot + self.slot_size;
        if slot % BLOCK + 2 * self.slot_size <= BLOCK {
            return next;
        }
        let block = next.next_multiple_of(BLOCK);
        if block == self.bytes() { 0 } else { block }
    }

    pub(super) fn request(self) -> libc::tpacket_req {
        libc::tpacket_req {
            tp_block_size: BLOCK as u32,
            tp_block_nr: self.blocks as u32,
            tp_frame_size: self.slot_size as u32,
            tp_frame_nr: (self.blocks * (BLOCK / self.slot_size)) as u32,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lap_visits_each_slot_where_the_kernel_puts_it() {
        for layout in [Layout::large(3).unwrap(), Layout::beside_queue(LEAST_QUEUE)] {
            let (slots, in_block) =
                (layout.request().tp_frame_nr as usize, BLOCK / layout.slot_size);
            let kernels =
                (0..slots).map(|n| n / in_block * BLOCK + n % in_block * layout.slot_size);
            let ours = std::iter::successors(Some(0), |&slot| Some(layout.after(slot)));
            assert!(ours.take(slots + 1).eq(kernels.chain([0])));
        }
    }

    #[test]
    fn large_frames_stay_in_the_ring_where_the_socket_can_queue_few() {
        const OLD_DEFAULT: usize = 2 * 212_992;
        assert_eq!(Layout::beside_queue(OLD_DEFAULT).slot_size, 64 << 10);
        assert!((9200..10_000).contains(&Layout::beside_queue(LEAST_QUEUE).slot_size));
    }
}
