//! A view of bytes that may change while they are read.
//!
//! A program may write to registered memory while a peer reads it. A `&[u8]` promises the compiler
//! that nobody does, so such memory is only ever copied, or handed to the kernel, by its address.

use std::ffi::c_void;
use std::io::IoSlice;
use std::marker::PhantomData;
use std::ops::Range;
use std::{ptr, slice};

/// Asks the processor to bring an address into its cache. Any address will do.
#[inline]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch accesses nothing, and every x86-64 has the instruction.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Borrowed bytes that another thread or process may write to. It has the layout of an `iovec`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Volatile<'a> {
    start: *const u8,
    length: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> From<&'a [u8]> for Volatile<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), length: bytes.len(), borrow: PhantomData }
    }
}

impl Default for Volatile<'_> {
    #[inline]
    fn default() -> Self {
        Self::from(&[][..])
    }
}

impl Volatile<'_> {
    /// Views `length` bytes at `start`.
    ///
    /// # Safety
    ///
    /// They must stay mapped and readable for the view's lifetime.
    #[inline]
    pub unsafe fn new(start: *const u8, length: usize) -> Self {
        Self { start, length, borrow: PhantomData }
    }

    /// The address of the first byte.
    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.length
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.length == 0
    }

    /// A part of the view, if it has that range.
    #[inline]
    pub fn get(self, range: Range<usize>) -> Option<Self> {
        let length = range.end.checked_sub(range.start).filter(|_| range.end <= self.length)?;
        Some(Self { start: self.start.wrapping_add(range.start), length, ..self })
    }

    /// The present value of the first byte.
    #[inline]
    pub fn first(self) -> Option<u8> {
        // SAFETY: the view has that byte.
        (!self.is_empty()).then(|| unsafe { self.start.read_volatile() })
    }

    /// Appends the bytes' present values to `sink`.
    #[inline]
    pub fn append_to(self, sink: &mut Vec<u8>) {
        sink.reserve(self.length);
        // SAFETY: there is spare room for the bytes, and the copy initialises it.
        unsafe {
            copy(self.start, sink.as_mut_ptr().add(sink.len()), self.length);
            sink.set_len(sink.len() + self.length);
        }
    }

    /// Copies the bytes' present values to the start of `sink`, unless that is too short.
    #[inline]
    pub fn copy_to(self, sink: &mut [u8]) -> Option<()> {
        let sink = sink.get_mut(..self.length)?;
        // SAFETY: both have that length, and `sink` is borrowed exclusively.
        unsafe { copy(self.start, sink.as_mut_ptr(), self.length) };
        Some(())
    }

    /// The views as the vector of a gathering system call.
    ///
    /// # Safety
    ///
    /// Only the kernel may read the slices: dereferencing one makes a `&[u8]`.
    #[inline]
    pub unsafe fn as_io_slices(views: &[Self]) -> &[IoSlice<'_>] {
        // SAFETY: on Unix an `IoSlice` has the layout of an `iovec`, as a view has.
        unsafe { slice::from_raw_parts(views.as_ptr().cast(), views.len()) }
    }
}

/// Copies bytes that others may be reading or writing. Each byte gets a value that it had at some
/// time during the call.
///
/// # Safety
///
/// The ranges must be mapped, `to` writable, and they must not overlap.
#[inline]
pub unsafe fn copy(from: *const u8, to: *mut u8, length: usize) {
    type Memcpy = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;
    static MEMCPY: Memcpy = libc::memcpy;
    // SAFETY: by the contract above. The volatile load hides which function this is, so that the
    // compiler cannot assume that the copy still equals its source, and read that in its place.
    unsafe { ptr::read_volatile(&raw const MEMCPY)(to.cast(), from.cast(), length) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_view_sees_changes_and_keeps_to_its_bounds() {
        let mut bytes = *b"abcd";
        let start = bytes.as_mut_ptr();
        // SAFETY: `bytes` outlives the view, and is reached only through `start`.
        let view = unsafe { Volatile::new(start, 4) };
        let mut seen = Vec::new();
        view.append_to(&mut seen);
        // SAFETY: as above.
        unsafe { start.add(1).write(b'B') };
        view.get(1..3).unwrap().append_to(&mut seen);
        assert_eq!(seen, b"abcdBc");
        assert!(view.get(2..5).is_none() && view.copy_to(&mut [0; 3]).is_none());
        assert_eq!([3, 4].map(|from| view.get(from..4).unwrap().first()), [Some(b'd'), None]);
    }

    #[test]
    fn the_kernel_gathers_from_views() {
        use std::io::{Read, Write};
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        let views = [&b"ab"[..], b"", b"cde"].map(Volatile::from);
        // SAFETY: a pipe passes the slices straight to `writev`.
        assert_eq!(writer.write_vectored(unsafe { Volatile::as_io_slices(&views) }).unwrap(), 5);
        let mut bytes = [0; 5];
        reader.read_exact(&mut bytes).unwrap();
        assert_eq!(&bytes, b"abcde");
    }
}
