//! The least that can carry a frame: a packet socket with a receive ring, apart from uwarp's own.

use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use lab::Pair;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use socket2::{Domain, Socket, Type};
use uwarp_tests::client::{check, zeroed};
use uwarp_tests::ffi;

use super::echo::{Endpoint, Message};

const SLOT: usize = 2048;
const SLOTS: usize = 32;
/// Broadcast, with the EtherType that IEEE 802 leaves to local experiments.
const HEADER: [u8; 14] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 2, 0, 0, 0, 0, 0, 0x88, 0xb5];

pub(super) struct Ring {
    socket: Socket,
    slots: *mut u8,
    next: usize,
}

// SAFETY: the mapping belongs to this value alone.
unsafe impl Send for Ring {}

impl Ring {
    /// Opens it on the interface of a host of a [`Pair`].
    pub(super) fn open() -> Result<Self> {
        let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
        let shape = libc::tpacket_req {
            tp_block_size: (SLOT * SLOTS) as u32,
            tp_block_nr: 1,
            tp_frame_size: SLOT as u32,
            tp_frame_nr: SLOTS as u32,
        };
        set(&socket, libc::PACKET_VERSION, libc::tpacket_versions::TPACKET_V2 as i32)?;
        set(&socket, libc::PACKET_IGNORE_OUTGOING, 1)?;
        set(&socket, libc::PACKET_RX_RING, shape)?;
        let link = libc::sockaddr_ll {
            sll_family: libc::AF_PACKET as u16,
            sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
            sll_ifindex: rustix::net::netdevice::name_to_index(&socket, Pair::CLIENT.name)? as i32,
            ..zeroed()
        };
        let size = size_of_val(&link) as u32;
        check(ffi!(libc::bind(socket.as_raw_fd(), (&raw const link).cast(), size)))?;
        let rights = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, at an address of the kernel's choice.
        let slots =
            unsafe { mmap(null_mut(), SLOT * SLOTS, rights, MapFlags::SHARED, &socket, 0) }?;
        Ok(Self { socket, slots: slots.cast(), next: 0 })
    }
}

fn set<T>(socket: &Socket, option: i32, value: T) -> Result<()> {
    let (fd, value, size) = (socket.as_raw_fd(), (&raw const value).cast(), size_of::<T>() as u32);
    Ok(check(ffi!(libc::setsockopt(fd, libc::SOL_PACKET, option, value, size)))?)
}

impl Endpoint for Ring {
    fn send(&mut self, message: &Message) -> Result<()> {
        let mut frame = [0; HEADER.len() + size_of::<Message>()];
        frame[..HEADER.len()].copy_from_slice(&HEADER);
        frame[HEADER.len()..].copy_from_slice(message);
        Ok(self.socket.send(&frame).map(drop)?)
    }

    fn try_receive(&mut self, message: &mut Message) -> Result<bool> {
        let slot = self.slots.wrapping_add(self.next * SLOT);
        // SAFETY: each slot starts with its status word, which the kernel also sets atomically.
        let status = unsafe { AtomicU32::from_ptr(slot.cast()) };
        if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
            return Ok(false);
        }
        // SAFETY: the slot is ours until its status is reset, and the frame starts near its front.
        let is_ours = unsafe {
            let frame = slot.add((*slot.cast::<libc::tpacket2_hdr>()).tp_mac.into());
            *message = *frame.add(HEADER.len()).cast();
            *frame.cast::<[u8; HEADER.len()]>() == HEADER
        };
        status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next = (self.next + 1) % SLOTS;
        Ok(is_ours)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: nothing points into the mapping any more.
        let _ = unsafe { munmap(self.slots.cast(), SLOT * SLOTS) };
    }
}
