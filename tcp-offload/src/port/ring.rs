//! The receive ring (TPACKET_V2), which the kernel fills and we read without a system call.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use libc::{sockaddr_ll, tpacket2_hdr};
use neigh::IfIndex;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use socket2::Socket;

use super::{VNET_HEADER_LEN, set_option};
use crate::Checksum;

const SLOT: usize = 64 << 10;
/// The largest frame that Linux's offloads make, with room for its headers.
const LARGEST_FRAME: usize = 513 << 10;
const ADDRESS_OFFSET: usize = size_of::<tpacket2_hdr>().next_multiple_of(libc::TPACKET_ALIGNMENT);

/// The status of a slot whose frame is kept. The kernel may not fill it, and it is not news.
const KEPT: u32 = 1 << 28;

/// The receiving end of the port. A forked child must neither use nor drop it.
#[derive(Debug)]
pub struct Receiver {
    socket: Arc<Socket>,
    ring: Arc<Ring>,
    /// Takes a frame that is too large for a slot. Empty until there is one.
    spare: Vec<u8>,
}

/// Lets any thread see whether the [`Receiver`] has a frame.
#[derive(Debug)]
pub struct Lookout(Arc<Ring>);

#[derive(Debug)]
struct Ring {
    start: NonNull<u8>,
    slots: usize,
    /// The slot to read next. Only the receiver moves it.
    next: AtomicUsize,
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
    /// The ring, if that is where the bytes are.
    ring: Option<&'a Arc<Ring>>,
}

/// A frame that stays in its slot while later ones are read. Drop it soon: the kernel drops
/// frames when it comes round to a slot that is not free.
#[derive(Debug)]
pub struct KeptFrame {
    frame: Frame<'static>,
    /// Outlives `frame`, which borrows from it.
    _ring: Arc<Ring>,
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

impl Frame<'_> {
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

    /// Parts the frame from the receiver, or gives it back if it was too large for a slot.
    pub fn keep(self) -> Result<KeptFrame, Self> {
        let Some(ring) = self.ring else { return Err(self) };
        self.slot.0.store(KEPT, Ordering::Relaxed);
        let frame = Self { ring: None, ..self };
        // SAFETY: it now borrows only from the mapping, which the clone keeps in place.
        let frame = unsafe { std::mem::transmute::<Self, Frame<'static>>(frame) };
        Ok(KeptFrame { frame, _ring: Arc::clone(ring) })
    }
}

impl Ring {
    #[inline]
    fn next_slot(&self) -> NonNull<u8> {
        // SAFETY: `next` is below `slots`, so the slot lies in the mapping.
        unsafe { self.start.add(self.next.load(Ordering::Relaxed) * SLOT) }
    }

    #[inline]
    fn has_frame(&self) -> bool {
        // SAFETY: a slot starts with its aligned status word, which both sides access atomically.
        let status = unsafe { AtomicU32::from_ptr(self.next_slot().as_ptr().cast()) };
        status.load(Ordering::Acquire) & libc::TP_STATUS_USER != 0
    }
}

impl Lookout {
    /// Whether a frame is waiting. It is only a hint while another thread reads.
    #[inline]
    pub fn sees_frame(&self) -> bool {
        // Another core writes the frame before its status, so a poller can have it on its way by
        // then. The following slot's status is read straight afterwards, from a page of its own.
        for offset in [64, 128, 192, 256, SLOT] {
            volatile::prefetch(self.0.next_slot().as_ptr().wrapping_add(offset));
        }
        self.0.has_frame()
    }
}

impl Receiver {
    pub(super) fn new(socket: Arc<Socket>, slots: usize) -> io::Result<Self> {
        if !(1..1 << 16).contains(&slots) {
            let reason = format!("a ring has 1 to 65535 slots, not {slots}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        let version = libc::tpacket_versions::TPACKET_V2 as libc::c_int;
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_VERSION, &version)?;
        // A frame that overflows its slot is also queued whole on the socket.
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_COPY_THRESH, &1)?;
        let request = libc::tpacket_req {
            tp_block_size: SLOT as u32,
            tp_block_nr: slots as u32,
            tp_frame_size: SLOT as u32,
            tp_frame_nr: slots as u32,
        };
        set_option(&socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &request)?;
        let (len, access) = (slots * SLOT, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let ring =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &*socket, 0)? };
        let start = NonNull::new(ring.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping = Arc::new(Ring { start, slots, next: AtomicUsize::new(0) });
        // SAFETY: the range is the mapping just made, and the advice changes none of its bytes.
        unsafe { mm::madvise(ring, len, Advice::LinuxDontFork)? };
        Ok(Self { socket, ring: mapping, spare: Vec::new() })
    }

    /// For threads that would have to lock the receiver to ask it.
    pub fn lookout(&self) -> Lookout {
        Lookout(Arc::clone(&self.ring))
    }

    /// The next frame, if there is one. Only a frame too large for a slot costs a system call.
    #[inline]
    pub fn next_frame(&mut self) -> Option<Frame<'_>> {
        while self.ring.has_frame() {
            let (start, next) = (self.ring.next_slot(), self.ring.next.load(Ordering::Relaxed) + 1);
            self.ring.next.store(if next == self.ring.slots { 0 } else { next }, Ordering::Relaxed);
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
            let oversized = header.tp_status & libc::TP_STATUS_COPY != 0;
            let bytes = if oversized {
                if !self.read_oversized(len) {
                    continue;
                }
                &self.spare[VNET_HEADER_LEN..VNET_HEADER_LEN + len]
            } else if header.tp_snaplen == header.tp_len && offset + len <= SLOT {
                // SAFETY: the bytes lie in the slot, which the frame keeps ours while they are lent.
                unsafe { std::slice::from_raw_parts(start.add(offset).as_ptr(), len) }
            } else {
                // The socket's queue was full too. That passes, so a resent copy gets through.
                continue;
            };
            let vouched = libc::TP_STATUS_CSUMNOTREADY | libc::TP_STATUS_CSUM_VALID;
            let checksum =
                if header.tp_status & vouched != 0 { Checksum::Trusted } else { Checksum::Verify };
            let interface = IfIndex(address.sll_ifindex as u32);
            let ring = (!oversized).then_some(&self.ring);
            return Some(Frame { bytes, checksum, interface, slot, ring });
        }
        None
    }

    #[cold]
    fn read_oversized(&mut self, len: usize) -> bool {
        if self.spare.is_empty() && self.spare.try_reserve_exact(LARGEST_FRAME).is_ok() {
            self.spare.resize(LARGEST_FRAME, 0);
        }
        // Even a read into nothing takes the frame off the queue, which keeps it in step with the ring.
        (&*self.socket).read(&mut self.spare).is_ok_and(|read| read == VNET_HEADER_LEN + len)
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
        if let Err(error) = unsafe { mm::munmap(self.start.as_ptr().cast(), self.slots * SLOT) } {
            log::warn!("cannot unmap the receive ring: {error}");
        }
    }
}
