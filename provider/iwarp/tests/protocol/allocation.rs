//! What a stream asks of the allocator, when busy and when idle.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use uwarp_iwarp::*;

use crate::rig::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static HELD: Cell<isize> = const { Cell::new(0) };
}

/// Sixteen buffers of 65 KiB, and the list of them.
const FULL_POOL: isize = 16 * (65 << 10) + 1024;

struct Counting;

// SAFETY: the system allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        HELD.set(HELD.get() + layout.size().cast_signed());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size().cast_signed());
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Moves one frame, in pieces that cut its FPDUs.
fn carry(from: &mut End, to: &mut End) {
    let start = from.outbox.end();
    let limits = Limits { up_to: start + 65_160, segment: 1448, max_frame: 65_160 };
    from.stream.frame(&mut from.outbox, &mut from.host, limits);
    let end = from.outbox.end();
    let held = from.outbox.slices(start..end, &from.host);
    held.flat_map(|bytes| bytes.chunks(9000)).for_each(|b| to.input(b));
    from.stream.acknowledged(end, &mut from.host);
    from.outbox.release(end);
}

#[test]
fn a_handshake_holds_little_more_than_its_bytes() {
    let (held, mut outbox) = (HELD.get(), Outbox::new());
    outbox.push(&[0; 24]);
    assert!(HELD.get() - held <= 256, "{} bytes are held", HELD.get() - held);
}

#[test]
fn streams_that_take_turns_share_the_buffer_for_a_cut_fpdu() {
    let mut pairs = [(); 9].map(|()| End::pair(Agreement { large_fpdus: true, ..TERMS }));
    let mut held = 0;
    for (turn, (a, b)) in pairs.iter_mut().enumerate() {
        a.post(Operation::Write(at(OPEN, 0)), &[sge(PRIVATE, 0, 60_000)]);
        carry(a, b);
        a.outbox.rest();
        assert_eq!(a.stream.outstanding(), 0);
        if turn == 0 {
            held = HELD.get();
        }
    }
    assert!(HELD.get() - held < 60_000, "{} bytes are held", HELD.get() - held);
}

#[test]
fn a_warm_stream_allocates_nothing_and_a_trimmed_one_holds_nothing() {
    // The first pair fills the pool that the thread keeps.
    for (large_fpdus, is_first) in [(false, true), (false, false), (true, false)] {
        let (mut a, mut b) = End::pair(Agreement { large_fpdus, ..TERMS });
        a.host.sent.reserve(100);
        b.host.received.reserve(100);
        b.host.receives.reserve(1);
        let (held, mut allocations) = (HELD.get(), 0);
        for _ in 0..5 {
            allocations = ALLOCATIONS.get();
            b.post_receive(&[sge(OPEN, 0, 64)]);
            a.post_with(PLAIN_SEND, Payload::inline(&[1; 64]), false);
            a.post(Operation::Write(at(OPEN, 0)), &[sge(PRIVATE, 0, 150_000)]);
            a.post(Operation::Read(at(OPEN, 0)), &[sge(OPEN, 0, 150_000)]);
            while a.stream.outstanding() > 0 {
                carry(&mut a, &mut b);
                carry(&mut b, &mut a);
            }
        }
        assert_eq!(ALLOCATIONS.get(), allocations);
        for end in [&mut a, &mut b] {
            end.stream.trim();
            end.outbox.trim();
        }
        let allowed = if is_first { 0..=FULL_POOL } else { 0..=0 };
        assert!(allowed.contains(&(HELD.get() - held)), "{} bytes are held", HELD.get() - held);
    }
}
