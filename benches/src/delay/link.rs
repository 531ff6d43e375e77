//! A link that delays frames, for kernels that have no netem.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lab::{Host, Nic, Pair};
use rustix::event::{PollFd, PollFlags, poll};
use uwarp_tests::client::{check, zeroed};
use uwarp_tests::ffi;

/// Room for a frame that is yet to be segmented, and its virtio header.
const LARGEST_FRAME: usize = 128 << 10;

/// Joins two hosts that have no interfaces yet, for as long as `work` takes.
pub(super) fn with_delay<T>(net: &Pair, one_way: Duration, work: impl FnOnce() -> T) -> Result<T> {
    let (client, server) = (tap(&net.client, &Pair::CLIENT)?, tap(&net.server, &Pair::SERVER)?);
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let directions = [(&client, &server), (&server, &client)].map(|(from, to)| {
            let is_done = &is_done;
            scope.spawn(move || forward(from, to, one_way, is_done))
        });
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        for direction in directions {
            direction.join().ok().context("the link panicked")??;
        }
        Ok(outcome)
    })
}

/// Like a veth, it passes large frames whole, which keeps the link's own work small.
fn tap(host: &Host, nic: &Nic) -> Result<File> {
    let device = host.enter(|| {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
        let device = options.open("/dev/net/tun").context("cannot open /dev/net/tun")?;
        let mut request: libc::ifreq = zeroed();
        request.ifr_name.iter_mut().zip(nic.name.bytes()).for_each(|(to, from)| *to = from as _);
        request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
        check(ffi!(libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &raw mut request)))?;
        let offloads = libc::c_ulong::from(libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6);
        check(ffi!(libc::ioctl(device.as_raw_fd(), libc::TUNSETOFFLOAD, offloads)))?;
        Ok(device)
    })?;
    host.ip(&format!("link set {} txqueuelen 10000\n{}", nic.name, nic.configuration()))?;
    Ok(device)
}

fn forward(mut from: &File, mut to: &File, delay: Duration, is_done: &AtomicBool) -> Result<()> {
    let mut held = VecDeque::<(Instant, Vec<u8>)>::new();
    let mut frame = vec![0; LARGEST_FRAME];
    while !is_done.load(Ordering::Relaxed) {
        while let Some((_, due)) = held.pop_front_if(|(due, _)| *due <= Instant::now()) {
            to.write_all(&due)?;
        }
        match from.read(&mut frame) {
            Ok(len) => held.push_back((Instant::now() + delay, frame[..len].to_vec())),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let pause = held.front().map_or(delay, |(due, _)| *due - Instant::now());
                poll(&mut [PollFd::new(from, PollFlags::IN)], Some(&pause.try_into()?))
                    .map_err(io::Error::from)?;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
