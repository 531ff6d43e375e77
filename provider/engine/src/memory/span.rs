//! A range of the program's memory, and the only code that touches it.

use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};
use std::{fs, ptr};

use volatile::Volatile;

use crate::error::{Error, Result};

pub(crate) struct Span {
    start: *mut u8,
    length: usize,
}

// SAFETY: whoever made the span allowed access from any thread.
unsafe impl Send for Span {}
// SAFETY: as above. Like a NIC's, our accesses are ordered by the program's own protocol.
unsafe impl Sync for Span {}

impl Span {
    /// Checks that the range is mapped, and faults it in, as pinning would.
    ///
    /// # Safety
    ///
    /// The range must stay mapped, and open to any thread, while the span lives. Only a
    /// `writable` span may be written.
    pub(crate) unsafe fn new(start: *mut u8, length: usize, writable: bool) -> Result<Self> {
        let end = start.addr().checked_add(length).ok_or(Error::Unmapped)?;
        if length == 0 {
            return Ok(Self { start: ptr::dangling_mut(), length });
        }
        // rustix's `page_size` follows addresses from the kernel that are void under valgrind.
        // SAFETY: the call has no preconditions.
        let page_size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let page = start.map_addr(|address| address & !(page_size - 1));
        let advice = if writable { libc::MADV_POPULATE_WRITE } else { libc::MADV_POPULATE_READ };
        // SAFETY: populating changes no byte, and the kernel checks the range.
        if unsafe { libc::madvise(page.cast(), end - page.addr(), advice) } != 0 {
            // Before Linux 5.14 the advice itself is invalid, which looks like a missing right.
            let unsure = std::io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL);
            let maps = || fs::read_to_string("/proc/self/maps");
            if !unsure || !is_mapped(&maps()?, start.addr()..end, writable) {
                return Err(Error::Unmapped);
            }
        }
        Ok(Self { start, length })
    }

    pub(super) fn len(&self) -> usize {
        self.length
    }

    fn at(&self, offset: usize, length: usize) -> Option<*mut u8> {
        (offset.checked_add(length)? <= self.length).then(|| self.start.wrapping_add(offset))
    }

    pub(super) fn read(&self, offset: usize, length: usize) -> Option<Volatile<'_>> {
        // SAFETY: `at` keeps it inside the mapped range.
        self.at(offset, length).map(|start| unsafe { Volatile::new(start, length) })
    }

    /// Programs spin on a message's last byte, so that one lands last.
    pub(super) fn write(&self, offset: usize, bytes: &[u8]) -> Option<()> {
        let target = self.at(offset, bytes.len())?;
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
        let word = self.at(offset, size_of::<u64>())?.cast::<AtomicU64>();
        // SAFETY: it is aligned and inside the mapped range.
        word.is_aligned().then(|| unsafe { &*word })
    }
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
