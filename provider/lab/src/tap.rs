//! Recording the frames that cross an interface.

use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use nix::errno::Errno;
use nix::ifaddrs::getifaddrs;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, MsgFlags, SockFlag, SockProtocol, SockType, bind, recvmsg,
    setsockopt, socket, sockopt,
};
use nix::sys::time::TimeSpec;

use crate::{Host, Nic};

/// Holds a burst while the programs under watch have every core.
const BUFFER: usize = 256 << 20;

/// How soon the recording thread notices that it should stop.
const POLL_MS: u8 = 10;

/// One frame, in either direction. Segmentation offload makes some far longer than the MTU.
#[derive(Debug)]
pub struct Frame {
    /// When the kernel saw it.
    pub time: SystemTime,
    /// Its start, from the Ethernet header on.
    pub bytes: Vec<u8>,
    /// Its whole length.
    pub length: usize,
    /// How many frames the tap had missed by then, for lack of buffer.
    pub missed: u32,
}

impl Frame {
    /// Whether its source is that interface's MAC.
    pub fn is_from(&self, nic: &Nic) -> bool {
        self.bytes[6..12] == nic.mac.0
    }
}

/// A recording in progress.
#[derive(Debug)]
pub struct Tap {
    stop: Arc<AtomicBool>,
    recorder: Option<JoinHandle<Result<Vec<Frame>>>>,
}

impl Tap {
    /// Enough for an Ethernet, an IP and a TCP header.
    pub const HEADERS: usize = 128;
    /// Enough for any frame.
    pub const WHOLE: usize = 1 << 17;

    /// Records the first `keep` bytes of each frame from now on.
    pub fn start(host: &Host, interface: &str, keep: usize) -> Result<Self> {
        let socket = host.enter(|| open(interface))?;
        let stop = Arc::new(AtomicBool::new(false));
        let stopping = Arc::clone(&stop);
        let recorder = Some(thread::spawn(move || record(&socket, keep, &stopping)));
        Ok(Self { stop, recorder })
    }

    /// Ends the recording, and returns every frame up to now.
    pub fn stop(mut self) -> Result<Vec<Frame>> {
        let recorder = self.recorder.take().context("the tap has stopped")?;
        drop(self);
        recorder.join().map_err(|_| anyhow!("the tap's thread panicked"))?
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

fn open(interface: &str) -> Result<OwnedFd> {
    let link = getifaddrs()?
        .filter(|entry| entry.interface_name == interface)
        .find_map(|entry| entry.address?.as_link_addr().copied())
        .with_context(|| format!("no interface {interface} to tap"))?;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = socket(AddressFamily::Packet, SockType::Raw, flags, SockProtocol::EthAll)?;
    bind(socket.as_raw_fd(), &link)?;
    setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
    setsockopt(&socket, sockopt::RxqOvfl, &1)?;
    // Only the real root may exceed the system's limit.
    setsockopt(&socket, sockopt::RcvBufForce, &BUFFER)
        .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &BUFFER))?;
    Ok(socket)
}

fn record(socket: &OwnedFd, keep: usize, stop: &AtomicBool) -> Result<Vec<Frame>> {
    let mut frames = Vec::new();
    let mut buffer = vec![0; keep];
    let mut end = None;
    loop {
        if end.is_none() && stop.load(Ordering::Relaxed) {
            end = Some(SystemTime::now());
        }
        match receive(socket, &mut buffer) {
            Ok(frame) if end.is_some_and(|end| frame.time > end) => return Ok(frames),
            Ok(frame) => frames.push(frame),
            Err(Errno::EAGAIN) if end.is_some() => return Ok(frames),
            Err(Errno::EAGAIN | Errno::ENETDOWN) => {
                let _ = poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], POLL_MS);
            }
            Err(errno) => return Err(errno.into()),
        }
    }
}

fn receive(socket: &OwnedFd, buffer: &mut [u8]) -> nix::Result<Frame> {
    let mut space = nix::cmsg_space!(TimeSpec, u32);
    let mut parts = [IoSliceMut::new(buffer)];
    let message =
        recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut space), MsgFlags::MSG_TRUNC)?;
    let (length, mut time, mut missed) = (message.bytes, SystemTime::UNIX_EPOCH, 0);
    for control in message.cmsgs()? {
        match control {
            ControlMessageOwned::ScmTimestampns(stamp) => time += Duration::from(stamp),
            ControlMessageOwned::RxqOvfl(count) => missed = count,
            _ => {}
        }
    }
    Ok(Frame { time, bytes: buffer[..length.min(buffer.len())].to_vec(), length, missed })
}
