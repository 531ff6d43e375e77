//! The receive ring (TPACKET_V2), which the kernel fills and we read without a system call.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use libc::{sockaddr_ll, tpacket2_hdr};
use neigh::IfIndex;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use socket2::Socket;

use super::hook::Hook;
use super::inbox::{Forwarded, Inbox};
use super::layout::{Layout, SlotOffset};
use super::overflow::{Buffer, Overflow};
use super::socket::set_option;
use crate::Checksum;

const ADDRESS_OFFSET: usize = size_of::<tpacket2_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT);

/// The status of a slot whose frame is kept. The kernel may not fill it, and it is not news.
const KEPT: u32 = 1 << 28;

/// The receiving end of the port. A forked child must neither use nor drop it.
#[derive(Debug)]
pub struct Receiver {
    socket: Arc<Socket>,
    ring: Arc<Ring>,
    overflow: Overflow,
    /// The latest frame from the inbox.
    forwarded: Option<Forwarded>,
    hook: Arc<Hook>,
}

/// Lets any thread see whether the [`Receiver`] has a frame.
#[derive(Clone, Debug)]
pub struct Lookout(Arc<Ring>);

#[derive(Debug)]
struct Ring {
    start: NonNull<u8>,
    layout: Layout,
    /// The offset of the slot to read next. Only the receiver moves it.
    next: AtomicUsize,
    inbox: Inbox,
}

// SAFETY: status words are accessed atomically, and the rest of a slot only by its one holder.
unsafe impl Send for Ring {}
// SAFETY: as above.
unsafe impl Sync for Ring {}

/// A received frame. Dropping it gives its slot back to the kernel.
#[derive(Debug)]
pub struct Frame<'a> {
    bytes: &'a [u8],
    checksum: Checksum,
    interface: IfIndex,
    slot: Slot<'a>,
    /// The ring, until the frame is kept.
    ring: Option<&'a Arc<Ring>>,
    /// Where the bytes are, if they were too many for the slot.
    buffer: Option<&'a Buffer>,
}

/// A frame that stays in its slot while later ones are read. Drop it soon: the kernel drops
/// frames when it comes round to a slot that is not free.
#[derive(Debug)]
pub struct KeptFrame {
    frame: Frame<'static>,
    /// These outlive `frame`, which borrows from them.
    _ring: Option<Arc<Ring>>,
    _buffer: Option<Buffer>,
}

/// The status word of a slot that is ours.
#[derive(Debug)]
struct Slot<'a>(&'a AtomicU32);

impl Drop for Slot<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(libc::TP_STATUS_KERNEL, Ordering::Release);
    }
}

impl KeptFrame {
    /// The frame.
    pub fn get(&self) -> &Frame<'_> {
        &self.frame
    }
}

impl<'a> Frame<'a> {
    fn forwarded(frame: &'a Forwarded) -> Self {
        static NO_SLOT: AtomicU32 = AtomicU32::new(0);
        let Forwarded { ref bytes, checksum, interface } = *frame;
        Self { bytes, checksum, interface, slot: Slot(&NO_SLOT), ring: None, buffer: Some(bytes) }
    }

    /// The frame, from its Ethernet header on.
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    /// Whether the kernel vouches for its checksum.
    pub fn checksum(&self) -> Checksum {
        self.checksum
    }

    /// Where it arrived.
    pub fn interface(&self) -> IfIndex {
        self.interface
    }

    /// Parts the frame from the receiver.
    pub fn hold(self) -> KeptFrame {
        self.slot.0.store(KEPT, Ordering::Relaxed);
        let (_ring, _buffer) = (self.ring.cloned(), self.buffer.cloned());
        let frame = Self { ring: None, buffer: None, ..self };
        // SAFETY: it now borrows only from the mapping and the buffer, which the clones keep in
        // place. A buffer is not written while it is shared.
        let frame = unsafe { std::mem::transmute::<Self, Frame<'static>>(frame) };
        KeptFrame { frame, _ring, _buffer }
    }

    /// The same as [`hold`](Self::hold).
    #[deprecated = "use `hold`, since this cannot fail"]
    pub fn keep(self) -> Result<KeptFrame, Self> {
        Ok(self.hold())
    }
}

impl Ring {
    /// Where a slot starts, if it has a frame.
    #[inline]
    fn full_slot(&self, offset: SlotOffset) -> Option<NonNull<u8>> {
        // SAFETY: the layout gives only slots that lie in the mapping. Each starts with its aligned
        // status word, which both sides access atomically.
        let (slot, status) = unsafe {
            let slot = self.start.add(offset);
            (slot, AtomicU32::from_ptr(slot.as_ptr().cast()))
        };
        (status.load(Ordering::Acquire) & libc::TP_STATUS_USER != 0).then_some(slot)
    }

    /// Moves past the next slot, if it has a frame.
    #[inline]
    fn take_slot(&self) -> Option<NonNull<u8>> {
        let offset = self.next.load(Ordering::Relaxed);
        let slot = self.full_slot(offset)?;
        self.next.store(self.layout.after(offset), Ordering::Relaxed);
        Some(slot)
    }
}

impl Lookout {
    /// Whether a frame is waiting. It is only a hint while another thread reads.
    #[inline]
    pub fn sees_frame(&self) -> bool {
        // Another core writes the frame before its status, so a poller can have it on its way by
        // then. The following slot's status is read straight afterwards, from a page of its own.
        let Ring { start, layout, next, inbox } = &*self.0;
        let slot = next.load(Ordering::Relaxed);
        for offset in [slot + 64, slot + 128, slot + 192, slot + 256, layout.after(slot)] {
            volatile::prefetch(start.as_ptr().wrapping_add(offset));
        }
        self.0.full_slot(slot).is_some() || inbox.has_frame()
    }

    pub(super) fn inbox(&self) -> &Inbox {
        &self.0.inbox
    }
}

impl Receiver {
    pub(super) fn new(socket: Arc<Socket>, layout: Layout, hook: Arc<Hook>) -> io::Result<Self> {
        let version = libc::tpacket_versions::TPACKET_V2 as libc::c_int;
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_VERSION, &version)?;
        // A frame that overflows its slot is also queued whole on the socket.
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_COPY_THRESH, &1)?;
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &layout.request())?;
        let (len, access) = (layout.bytes(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let ring =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &*socket, 0)? };
        let start = NonNull::new(ring.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping =
            Arc::new(Ring { start, layout, next: AtomicUsize::new(0), inbox: Inbox::default() });
        // SAFETY: the range is the mapping just made, and the advice changes none of its bytes.
        unsafe { mm::madvise(ring, len, Advice::LinuxDontFork)? };
        Ok(Self { socket, ring: mapping, overflow: Overflow::default(), forwarded: None, hook })
    }

    /// For threads that would have to lock the receiver to ask it.
    pub fn lookout(&self) -> Lookout {
        Lookout(Arc::clone(&self.ring))
    }

    /// The next frame, if there is one. Only a frame too large for a slot costs a system call.
    #[inline(always)]
    pub fn next_frame(&mut self) -> Option<Frame<'_>> {
        let Self { socket, ring, overflow, forwarded, hook } = self;
        if ring.inbox.has_frame() {
            *forwarded = ring.inbox.pop();
            return forwarded.as_ref().map(Frame::forwarded);
        }
        loop {
            let start = ring.take_slot()?;
            // SAFETY: the slot is ours until its status is reset, and the kernel has written both
            // structures at these aligned places.
            let (slot, header, address) = unsafe {
                (
                    Slot(AtomicU32::from_ptr(start.as_ptr().cast())),
                    start.cast::<tpacket2_hdr>().read(),
                    start.add(ADDRESS_OFFSET).cast::<sockaddr_ll>().read(),
                )
            };
            let (offset, len) = (usize::from(header.tp_mac), header.tp_len as usize);
            let is_whole =
                header.tp_snaplen == header.tp_len && offset + len <= ring.layout.slot_size;
            let (bytes, buffer) = if is_whole {
                // SAFETY: the bytes lie in the slot, which the frame keeps ours while they are lent.
                (unsafe { std::slice::from_raw_parts(start.add(offset).as_ptr(), len) }, None)
            } else if header.tp_status & libc::TP_STATUS_COPY != 0 && overflow.read(socket, len) {
                let (bytes, buffer) = overflow.latest();
                (bytes, Some(buffer))
            } else {
                // The socket's queue was full too. That passes, so a resent copy gets through.
                hook.count_drop();
                continue;
            };
            let vouched = libc::TP_STATUS_CSUMNOTREADY | libc::TP_STATUS_CSUM_VALID;
            let checksum =
                if header.tp_status & vouched != 0 { Checksum::Trusted } else { Checksum::Verify };
            let interface = IfIndex(address.sll_ifindex as u32);
            return Some(Frame { bytes, checksum, interface, slot, ring: Some(ring), buffer });
        }
    }
}

/// The descriptor is readable while a frame is waiting.
impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no frame outlives it.
        if let Err(error) = unsafe { mm::munmap(self.start.as_ptr().cast(), self.layout.bytes()) } {
            log::warn!("cannot unmap the receive ring: {error}");
        }
    }
}
