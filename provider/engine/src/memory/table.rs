//! Keys, and the checks that stand between a key and the memory behind it (RFC 5042 §6).

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::Ordering;

use iwarp::{Fault, Reader, Writer};
use volatile::Volatile;

use super::references::Referrers;
use super::{Access, Binding, Key, PdId, Span, memlock};
use crate::error::{Error, Result};
use crate::ids::{ConnectionId, QpNumber};
use crate::limits;
use crate::random::random;
use crate::sync::{Mutex, Use, Users};

type Checked<T> = std::result::Result<T, Fault>;

/// Who is reaching for memory.
#[derive(Clone, Copy)]
pub(crate) struct Accessor {
    pub(crate) pd: PdId,
    pub(crate) qp: QpNumber,
}

/// Every region and window. Whoever touches memory holds the table's lock for reading.
#[derive(Default)]
pub(crate) struct Regions {
    entries: HashMap<Index, Entry, BuildHasherDefault<Spread>>,
    /// The bytes that a NIC would have pinned, if `RLIMIT_MEMLOCK` is to limit them.
    pinned: Option<u64>,
}

/// A key without its low byte.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Index(u32);

struct Entry {
    pd: PdId,
    object: Object,
    _claim: Use,
}

enum Object {
    Region(Region),
    /// Bound and invalidated by work requests, which hold the table only for reading.
    Window(Mutex<Option<Window>>),
}

struct Region {
    grant: Grant,
    span: Span,
    windows: Users,
    /// `None` once deregistration has begun.
    referrers: Option<Referrers>,
}

struct Window {
    grant: Grant,
    region: Index,
    /// Where the window starts in its region.
    offset: usize,
    qp: QpNumber,
    _claim: Use,
}

/// What a key allows.
#[derive(Clone, Copy)]
pub(super) struct Grant {
    key: Key,
    pub(super) base: u64,
    pub(super) length: u64,
    pub(super) access: Access,
}

impl Index {
    fn of(key: Key) -> Self {
        Self(key.0 >> 8)
    }
}

impl Grant {
    /// Where the access starts, counted from the base.
    pub(super) fn check(
        &self,
        key: Key,
        address: u64,
        length: u64,
        needs: Access,
    ) -> Checked<usize> {
        if key != self.key {
            return Err(Fault::InvalidStag);
        }
        let offset = address.checked_sub(self.base).ok_or(Fault::Bounds)?;
        if offset.checked_add(length).ok_or(Fault::Wrap)? > self.length {
            return Err(Fault::Bounds);
        }
        if self.access.contains(needs) { Ok(offset as usize) } else { Err(Fault::Rights) }
    }
}

impl Regions {
    pub(crate) fn new(obeys_memlock: bool) -> Self {
        Self { pinned: obeys_memlock.then_some(0), ..Self::default() }
    }

    /// Counts `more` bytes as pinned in place of `less`, unless that passes the limit.
    fn pin(&mut self, more: u64, less: u64) -> Result<()> {
        if let Some(pinned) = &mut self.pinned {
            let total = *pinned + more - less;
            if more > less {
                memlock::admit(total)?;
            }
            *pinned = total;
        }
        Ok(())
    }

    pub(crate) fn add_region(
        &mut self,
        pd: PdId,
        claim: Use,
        span: Span,
        base: u64,
        access: Access,
    ) -> Result<Key> {
        let key = self.free_key()?;
        self.pin(span.pinned(), 0)?;
        let grant = Grant { key, base, length: span.len() as u64, access };
        self.put_region(pd, claim, span, grant);
        Ok(key)
    }

    /// Gives a region's key another meaning. With no `base` it keeps its addresses.
    pub(crate) fn replace_region(
        &mut self,
        key: Key,
        (pd, claim): (PdId, Use),
        span: Span,
        base: Option<u64>,
        access: Access,
    ) -> Result<()> {
        let old = self.removable(key)?.ok_or(Error::Invalid("no such region"))?;
        let grant =
            Grant { key, base: base.unwrap_or(old.grant.base), length: span.len() as u64, access };
        let freed = old.span.pinned();
        self.pin(span.pinned(), freed)?;
        self.put_region(pd, claim, span, grant);
        Ok(())
    }

    fn put_region(&mut self, pd: PdId, claim: Use, span: Span, grant: Grant) {
        let key = grant.key;
        let (windows, referrers) = (Users::default(), Some(Referrers::default()));
        let object = Object::Region(Region { grant, span, windows, referrers });
        self.entries.insert(Index::of(key), Entry { pd, object, _claim: claim });
    }

    pub(crate) fn add_window(&mut self, pd: PdId, claim: Use) -> Result<Key> {
        let key = self.free_key()?;
        let object = Object::Window(Mutex::new(None));
        self.entries.insert(Index::of(key), Entry { pd, object, _claim: claim });
        Ok(key)
    }

    /// Random throughout, so that a peer can neither guess a key nor expect an old one back.
    fn free_key(&self) -> Result<Key> {
        if self.entries.len() >= limits::KEYS {
            return Err(Error::Full("the process has as many keys as the device allows"));
        }
        loop {
            let key = Key(u32::from_ne_bytes(random()?));
            if Index::of(key) != Index(0) && !self.entries.contains_key(&Index::of(key)) {
                return Ok(key);
            }
        }
    }

    /// The first step of a region's removal. It returns the connections that must copy their bytes
    /// out of the region, which they do with the table unlocked.
    pub(crate) fn refuse_references(&mut self, key: Key) -> Result<Vec<ConnectionId>> {
        let referrers = self.removable(key)?.and_then(|region| region.referrers.take());
        Ok(referrers.as_ref().map(Referrers::all).unwrap_or_default())
    }

    /// The region, if the key is a region's. It is an error if that may not be removed.
    fn removable(&mut self, key: Key) -> Result<Option<&mut Region>> {
        let Some(Entry { object: Object::Region(region), .. }) =
            self.entries.get_mut(&Index::of(key))
        else {
            return Ok(None);
        };
        region
            .windows
            .require_none("a memory window is bound to the region: invalidate it first")?;
        Ok(Some(region))
    }

    pub(crate) fn remove(&mut self, key: Key) -> Result<()> {
        let freed = self.removable(key)?.map_or(0, |region| region.span.pinned());
        self.pin(0, freed)?;
        self.entries.remove(&Index::of(key)).map(drop).ok_or(Error::Invalid("no such key"))
    }

    /// The domain of each region, with its length, and of each window.
    pub(crate) fn contents(&self) -> impl Iterator<Item = (PdId, Option<u64>)> {
        self.entries.values().map(|entry| match &entry.object {
            Object::Region(region) => (entry.pd, Some(region.grant.length)),
            Object::Window(_) => (entry.pd, None),
        })
    }

    /// The domain of a region or bound window, and what its key allows.
    pub(super) fn grant(&self, key: Key) -> Option<(PdId, Grant)> {
        let entry = self.entries.get(&Index::of(key))?;
        let grant = match &entry.object {
            Object::Region(region) => region.grant,
            Object::Window(window) => window.lock().as_ref()?.grant,
        };
        (grant.key == key).then_some((entry.pd, grant))
    }

    /// Whether the key is valid, and does not have these rights.
    pub(crate) fn lacks(&self, key: Key, rights: Access) -> bool {
        self.grant(key).is_some_and(|(_, grant)| !grant.access.contains(rights))
    }

    fn object(&self, by: Accessor, index: Index) -> Checked<&Object> {
        let entry = self.entries.get(&index).ok_or(Fault::InvalidStag)?;
        if entry.pd == by.pd { Ok(&entry.object) } else { Err(Fault::NotAssociated) }
    }

    fn region(&self, by: Accessor, index: Index) -> Checked<&Region> {
        match self.object(by, index)? {
            Object::Region(region) => Ok(region),
            Object::Window(_) => Err(Fault::InvalidStag),
        }
    }

    fn window(&self, by: Accessor, key: Key) -> Checked<&Mutex<Option<Window>>> {
        match self.object(by, Index::of(key))? {
            Object::Window(window) => Ok(window),
            Object::Region(_) => Err(Fault::Rights),
        }
    }

    #[inline(always)]
    fn locate(
        &self,
        by: Accessor,
        key: Key,
        address: u64,
        length: usize,
        needs: Access,
    ) -> Checked<(&Span, usize)> {
        match self.object(by, Index::of(key))? {
            Object::Region(Region { grant, span, .. }) => {
                Ok((span, grant.check(key, address, length as u64, needs)?))
            }
            Object::Window(window) => {
                std::hint::cold_path();
                let remote = needs.intersects(Access::REMOTE);
                let window = window.lock();
                let window = window.as_ref().filter(|_| remote).ok_or(Fault::InvalidStag)?;
                let offset = window.grant.check(key, address, length as u64, needs)?;
                if window.qp != by.qp {
                    return Err(Fault::NotAssociated);
                }
                Ok((&self.region(by, window.region)?.span, window.offset + offset))
            }
        }
    }

    #[inline(always)]
    pub(crate) fn read(
        &self,
        by: Accessor,
        key: Key,
        address: u64,
        length: usize,
        reader: Reader,
    ) -> Checked<Volatile<'_>> {
        let needs = Access::needed_to_read(reader);
        let (span, offset) = self.locate(by, key, address, length, needs)?;
        span.read(offset, length).ok_or(Fault::Bounds)
    }

    /// Grants a connection a zero-copy reference to a region, if it may have one. A window gives
    /// none, since a work request may end it at any time, and nor does memory that may be unmapped.
    pub(crate) fn reference(&self, by: Accessor, key: Key, connection: ConnectionId) -> bool {
        let region = self.region(by, Index::of(key)).ok().filter(|it| !it.span.is_on_demand());
        region.and_then(|region| region.referrers.as_ref()).map(|all| all.add(connection)).is_some()
    }

    #[inline]
    pub(crate) fn write(
        &self,
        by: Accessor,
        key: Key,
        address: u64,
        bytes: &[u8],
        writer: Writer,
    ) -> Checked<()> {
        let needs = Access::needed_to_write(writer);
        let (span, offset) = self.locate(by, key, address, bytes.len(), needs)?;
        span.write(offset, bytes).ok_or(Fault::Bounds)
    }

    pub(crate) fn atomic(
        &self,
        by: Accessor,
        key: Key,
        address: u64,
        update: impl Fn(u64) -> u64,
    ) -> Checked<u64> {
        let (span, offset) = self.locate(by, key, address, 8, Access::REMOTE_ATOMIC)?;
        let word = span.word(offset).ok_or(Fault::Bounds)?;
        Ok(word.update(Ordering::SeqCst, Ordering::SeqCst, update))
    }

    /// The windows of the region that a binding names, and where in it the new one would start.
    pub(crate) fn locate_binding(
        &self,
        by: Accessor,
        binding: &Binding,
    ) -> Checked<(&Users, usize)> {
        let &Binding { region: key, address, length, .. } = binding;
        let region = self.region(by, Index::of(key))?;
        Ok((&region.windows, region.grant.check(key, address, length, binding.needs())?))
    }

    pub(crate) fn bind(&self, by: Accessor, binding: &Binding) -> Checked<()> {
        let &Binding { window: key, region: under, address, length, access } = binding;
        let (windows, offset) = self.locate_binding(by, binding)?;
        let mut window = self.window(by, key)?.lock();
        if window.is_some() {
            return Err(Fault::InvalidStag);
        }
        let base = if access.contains(Access::ZERO_BASED) { 0 } else { address };
        *window = Some(Window {
            grant: Grant { key, base, length, access },
            region: Index::of(under),
            offset,
            qp: by.qp,
            _claim: windows.claim(),
        });
        Ok(())
    }

    /// Unbinds a window. A peer may do so only through the queue pair that it is bound to.
    pub(crate) fn invalidate(&self, by: Accessor, key: Key, writer: Writer) -> Checked<()> {
        let remote = writer == Writer::Remote;
        let mut window = self.window(by, key)?.lock();
        match &*window {
            Some(bound) if bound.grant.key != key => Err(Fault::InvalidStag),
            Some(bound) if remote && bound.qp != by.qp => Err(Fault::NotAssociated),
            None if remote => Err(Fault::InvalidStag),
            _ => {
                *window = None;
                Ok(())
            }
        }
    }
}

/// Indexes are our own random numbers, so one multiplication is hash enough.
#[derive(Default)]
struct Spread(u64);

impl Hasher for Spread {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u32(byte.into()));
    }

    fn write_u32(&mut self, value: u32) {
        self.0 = (self.0 ^ u64::from(value)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}
