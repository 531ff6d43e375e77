//! Counts the packet sockets that every frame of the network namespace visits.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

/// Fewer cost a frame under a microsecond.
const CROWD: usize = 8;

/// The kernel's list of packet sockets. It stays open, since opening it again would take a number
/// that the program may be counting on.
#[derive(Debug)]
pub struct Census(File);

impl Census {
    /// Opens that of the calling thread's network namespace.
    pub fn open() -> io::Result<Self> {
        File::open("/proc/thread-self/net/packet").map(descriptors::set_aside).map(Self)
    }
}

impl AsFd for Census {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether there are so many sockets that sharing a hook is worth its while.
pub(super) fn is_crowded(census: BorrowedFd) -> bool {
    const PROTOCOL_COLUMN: usize = 3;
    let takes_all = |row: &&str| row.split_whitespace().nth(PROTOCOL_COLUMN) == Some("0003");
    read_table(census).is_ok_and(|table| table.lines().filter(takes_all).count() >= CROWD)
}

/// Reads a file of `/proc` from its start.
fn read_table(file: BorrowedFd) -> io::Result<String> {
    let (mut table, mut page) = (Vec::new(), [0; 4096]);
    loop {
        match rustix::io::pread(file, &mut page, table.len() as u64)? {
            0 => return Ok(String::from_utf8_lossy(&table).into_owned()),
            read => table.extend(&page[..read]),
        }
    }
}
