//! A range of the program's memory, and the only code that touches it.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::{fs, io, ptr};

use volatile::Volatile;

use super::Access;
use crate::error::{Error, Result};

/// A region up to this size is faulted in as it is registered, which keeps the faults off the data
/// path. A larger one may be sparse, and larger than the machine's memory.
const LONGEST_POPULATED: usize = 256 << 20;

pub(crate) struct Span {
    start: *mut u8,
    length: usize,
    on_demand: bool,
}

// SAFETY: whoever made the span allowed access from any thread.
unsafe impl Send for Span {}
// SAFETY: as above. Like a NIC's, our accesses are ordered by the program's own protocol.
unsafe impl Sync for Span {}

impl Span {
    /// Checks that the range is mapped, unless `access` is on demand.
    ///
    /// # Safety
    ///
    /// The range must be open to any thread while the span lives, and stay mapped unless it is on
    /// demand. It may be written only if `access` has local write.
    pub(crate) unsafe fn new(start: *mut u8, length: usize, access: Access) -> Result<Self> {
        let end = start.addr().checked_add(length).ok_or(Error::Unmapped)?;
        let writable = access.contains(Access::LOCAL_WRITE);
        let on_demand = access.contains(Access::ON_DEMAND);
        let is_usable = match length {
            0 => return Ok(Self { start: ptr::dangling_mut(), length, on_demand: false }),
            _ if on_demand => true,
            1..=LONGEST_POPULATED => populate(start, length, writable)?,
            _ => is_mapped(&maps()?, start.addr()..end, writable),
        };
        is_usable.then_some(Self { start, length, on_demand }).ok_or(Error::Unmapped)
    }

    pub(super) fn is_on_demand(&self) -> bool {
        self.on_demand
    }

    /// The bytes of the whole pages that a NIC would pin for it.
    pub(super) fn pinned(&self) -> u64 {
        let (page, start) = (page_size(), self.start.addr());
        match self.length {
            length @ 1.. if !self.on_demand => {
                (start % page + length).next_multiple_of(page) as u64
            }
            _ => 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }

    #[inline]
    fn at(&self, offset: usize, length: usize, writing: bool) -> Option<*mut u8> {
        let start = (offset.checked_add(length)? <= self.length)
            .then(|| self.start.wrapping_add(offset))?;
        (!self.on_demand || populate(start, length, writing).unwrap_or(false)).then_some(start)
    }

    pub(super) fn read(&self, offset: usize, length: usize) -> Option<Volatile<'_>> {
        // SAFETY: `at` keeps it inside the mapped range.
        self.at(offset, length, false).map(|start| unsafe { Volatile::new(start, length) })
    }

    /// Programs spin on a message's last byte, so that one lands last.
    pub(super) fn write(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        let target = self.at(offset, bytes.len(), true)?;
        if let Some((&last, rest)) = bytes.split_last() {
            // SAFETY: `at` keeps it inside the mapped range, the table has checked that the range
            // is writable, and `bytes` is our own memory.
            unsafe {
                volatile::copy(rest.as_ptr(), target, rest.len());
                AtomicU8::from_ptr(target.add(rest.len())).store(last, Ordering::Release);
            }
        }
        Some(())
    }

    /// The word at `offset`, if it is aligned.
    pub(super) fn word(&self, offset: usize) -> Option<&AtomicU64> {
        let word = self.at(offset, size_of::<u64>(), true)?.cast::<AtomicU64>();
        // SAFETY: it is aligned and inside the mapped range.
        word.is_aligned().then(|| unsafe { &*word })
    }
}

/// It asks libc, because rustix follows addresses from the kernel that are invalid under valgrind.
fn page_size() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Faults a range in, and says whether it is mapped with the rights.
#[cold]
fn populate(start: *mut u8, length: usize, writable: bool) -> io::Result<bool> {
    let (page, end) =
        (start.map_addr(|address| address & !(page_size() - 1)), start.addr() + length);
    let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
    // SAFETY: populating changes no byte, and the kernel checks the range.
    if unsafe { libc::madvise(page.cast(), end - page.addr(), advice) } == 0 {
        return Ok(true);
    }
    // Before Linux 5.14 the advice itself is invalid, which looks like a missing right.
    let unsure = io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL);
    Ok(unsure && is_mapped(&maps()?, start.addr()..end, writable))
}

fn maps() -> io::Result<String> {
    // The name of a mapped file may be any bytes.
    fs::read("/proc/self/maps").map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Whether the lines of `/proc/self/maps` cover `range` with the rights.
fn is_mapped(maps: &str, mut range: Range<usize>, writable: bool) -> bool {
    let rights = if writable { "rw" } else { "r" };
    let mappings = maps.lines().filter_map(|line| {
        let (addresses, rest) = line.split_once(' ')?;
        let (start, end) = addresses.split_once('-')?;
        let hex = |digits| usize::from_str_radix(digits, 16).ok();
        rest.starts_with(rights).then_some(hex(start)?..hex(end)?)
    });
    for mapping in mappings {
        if mapping.contains(&range.start) {
            range.start = mapping.end;
        }
    }
    range.is_empty()
}

#[cfg(test)]
mod tests {
    use super::is_mapped;

    const MAPS: &str = "1000-2000 rw-p 0\n2000-3000 r--p 0\n4000-5000 rw-p 0\n5000-6000 ---p 0\n";

    #[test]
    fn a_range_may_cross_mappings_that_all_have_the_right() {
        assert!(is_mapped(MAPS, 0x1800..0x3000, false));
        assert!(!is_mapped(MAPS, 0x1800..0x2001, true));
    }

    #[test]
    fn a_hole_or_a_guard_page_is_not_mapped() {
        assert!(!is_mapped(MAPS, 0x2800..0x4800, false));
        assert!(!is_mapped(MAPS, 0x4800..0x5001, false));
    }
}
