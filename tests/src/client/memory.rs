//! Protection domains and registered memory.

use std::io;
use std::ops::{Deref, Range};

use rdma_sys::*;

use super::{Handle, context};
use crate::ffi;

/// Local and remote writes, remote reads, atomics and window binds.
pub const ALL_ACCESS: ibv_access_flags = ibv_access_flags(0x1f);

/// Bytes that depend on `seed` and do not repeat at any power of two.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let byte =
        |index: u64| (seed << 32 | index).wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes()[0];
    (1..=len as u64).map(byte).collect()
}

#[derive(Debug)]
pub struct Pd(pub Handle<ibv_pd>);

impl Pd {
    pub fn new() -> io::Result<Self> {
        Handle::new(ffi!(ibv_alloc_pd(context()))).map(Self)
    }

    /// Maps and registers `len` zero bytes.
    pub fn register(&self, len: usize, access: ibv_access_flags) -> io::Result<Region> {
        let start = Region::map(len);
        self.register_at(start, len, start as u64, access)
    }

    /// Registers memory from [`Region::map`], to be addressed from `iova` on.
    pub fn register_at(
        &self,
        start: *mut u8,
        len: usize,
        iova: u64,
        access: ibv_access_flags,
    ) -> io::Result<Region> {
        let start = start.expose_provenance();
        let mr =
            Handle::new(ffi!(ibv_reg_mr_iova2(self.0.raw(), start as _, len, iova, access.0)))?;
        Ok(Region { key: ffi!((*mr.raw()).rkey), mr, start, len, iova })
    }

    pub fn destroy(&self) -> io::Result<()> {
        self.0.end(ibv_dealloc_pd)
    }
}

/// A place in a peer's memory.
#[derive(Clone, Copy, Debug)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

impl Remote {
    /// The form in which it travels as private data.
    pub fn to_bytes(self) -> Vec<u8> {
        [&self.address.to_be_bytes()[..], &self.key.to_be_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> anyhow::Result<Self> {
        let (address, key) = bytes.split_at(8);
        let address = u64::from_be_bytes(address.try_into()?);
        Ok(Self { address, key: u32::from_be_bytes(key.try_into()?) })
    }
}

/// Registered memory. Its bytes stay readable after it is deregistered.
#[derive(Debug)]
pub struct Region {
    mr: Handle<ibv_mr>,
    start: usize,
    len: usize,
    iova: u64,
    key: u32,
}

impl Deref for Region {
    type Target = Handle<ibv_mr>;

    fn deref(&self) -> &Self::Target {
        &self.mr
    }
}

impl Region {
    /// Maps zeroed memory.
    pub fn map(len: usize) -> *mut u8 {
        let (rights, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let start = ffi!(libc::mmap(std::ptr::null_mut(), len, rights, kind, -1, 0));
        assert_ne!(start, libc::MAP_FAILED);
        start.cast()
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.len);
        ffi!(((self.start + offset) as *mut u8).copy_from(bytes.as_ptr(), bytes.len()));
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        assert!(range.end <= self.len);
        ffi!(std::slice::from_raw_parts((self.start + range.start) as *const u8, range.len()))
            .to_vec()
    }

    pub fn sge(&self, range: Range<usize>) -> ibv_sge {
        ibv_sge { addr: self.iova + range.start as u64, length: range.len() as u32, lkey: self.key }
    }

    pub fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.iova + offset as u64, key: self.key }
    }

    pub fn deregister(&self) -> io::Result<()> {
        self.mr.end(ibv_dereg_mr)
    }

    /// Makes any later touch of the memory a crash, and keeps its addresses from being reused.
    pub fn poison(self) {
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        assert_ne!(
            ffi!(libc::mmap(self.start as _, self.len, libc::PROT_NONE, kind, -1, 0)),
            libc::MAP_FAILED
        );
    }
}
