//! The two device files, the provider that serves them, and the descriptors that are open on them.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::waits::Hooks;
use crate::{errno, fail, next, paths};

/// Linux's default ceiling on descriptor numbers (`fs.nr_open`).
const MAX_DESCRIPTORS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Device {
    Verbs = 0,
    Cm = 1,
}

/// A descriptor that is open on a device.
#[derive(Clone, Copy)]
pub(crate) struct Opening {
    device: Device,
    fd: c_int,
    inode: libc::ino_t,
}

/// How the provider serves one device. The first two functions return a negated errno on failure.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Driver {
    /// Returns a new socket that stands for the open device.
    open: extern "C" fn() -> c_int,
    /// Runs a command. `-ERESTART` asks to be called again once the socket is readable.
    write: unsafe extern "C" fn(
        fd: c_int,
        inode: libc::ino_t,
        command: *const c_void,
        len: usize,
    ) -> isize,
    /// Says whether a socket that refuses writes is a duplicate of one that `open` returned.
    claim: Option<extern "C" fn(fd: c_int, inode: libc::ino_t) -> bool>,
    /// Follows the `close` of such a socket.
    closed: Option<extern "C" fn()>,
}

struct Provider {
    drivers: [Driver; 2],
    waits: &'static Hooks,
    keep_privilege: extern "C" fn(),
    /// By descriptor number: zero, or the [`mark`] of the socket that was opened there.
    ///
    /// We do not see `close`, so an entry may be stale. Checking one takes no lock, because the
    /// number may by now belong to a pipe that a signal handler writes to.
    marks: Box<[AtomicU64]>,
}

static PROVIDER: OnceLock<Provider> = OnceLock::new();

/// Called by the provider when libibverbs loads it. Until then no descriptor is ours.
/// Returns the `ppoll` in which the provider may sleep without coming back to our hook.
#[unsafe(no_mangle)]
extern "C" fn uwarp_attach(
    verbs: Driver,
    cm: Driver,
    waits: &'static Hooks,
    keep_privilege: extern "C" fn(),
) -> Option<next::Ppoll> {
    PROVIDER.get_or_init(|| Provider {
        drivers: [verbs, cm],
        waits,
        keep_privilege,
        // SAFETY: zero is a valid `AtomicU64`. Pages that are never written cost no memory.
        marks: unsafe { Box::new_zeroed_slice(MAX_DESCRIPTORS).assume_init() },
    });
    next::PPOLL.get()
}

pub(crate) fn is_attached() -> bool {
    PROVIDER.get().is_some()
}

pub(crate) fn announce_loss_of_privilege() {
    PROVIDER.get().inspect(|provider| (provider.keep_privilege)());
}

#[inline]
pub(crate) fn wait_hooks() -> Option<&'static Hooks> {
    PROVIDER.get().map(|provider| provider.waits)
}

/// Identifies the socket at `fd` as an opening of `device`.
fn mark(fd: c_int, device: Device) -> Option<u64> {
    let fstat = next::FSTAT.get().unwrap_or(next::bare_fstat);
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `status` has room for the answer, and is read only if there is one.
    let status = unsafe { (fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init())? };
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino << 1 | device as u64)
}

fn is_seqpacket(fd: c_int) -> bool {
    let (mut kind, mut size) = (0, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: `kind` has that size.
    unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_TYPE, (&raw mut kind).cast(), &raw mut size)
    };
    kind == libc::SOCK_SEQPACKET
}

impl Device {
    /// # Safety
    /// `path` is null or a C string.
    pub(crate) unsafe fn at(path: *const c_char) -> Option<Self> {
        // SAFETY: by the contract above.
        let name = unsafe { paths::bytes(path) }.strip_prefix(b"/dev/infiniband/")?;
        let verbs = if paths::is_beside() { control::beside::VERBS_NODE } else { "uverbs0" };
        match name {
            b"rdma_cm" => Some(Self::Cm),
            _ if name == verbs.as_bytes() => Some(Self::Verbs),
            _ => None,
        }
    }

    pub(crate) fn open(self) -> c_int {
        // SAFETY: no frame of ours has a destructor.
        unsafe { pthread_testcancel() };
        let Some(provider) = PROVIDER.get() else { return fail(libc::ENODEV) };
        let fd = (provider.drivers[self as usize].open)();
        let Ok(index) = usize::try_from(fd) else { return fail(-fd) };
        let Some((entry, mark)) = provider.marks.get(index).zip(mark(fd, self)) else {
            // SAFETY: the descriptor is new, and nobody else knows of it.
            unsafe { libc::close(fd) };
            return fail(libc::EMFILE);
        };
        entry.store(mark, Ordering::Release);
        fd
    }
}

impl Opening {
    pub(crate) fn at(fd: c_int) -> Option<Self> {
        let entry = PROVIDER.get()?.marks.get(usize::try_from(fd).ok()?)?;
        let recorded = entry.load(Ordering::Acquire);
        if recorded == 0 {
            return None;
        }
        let device = if recorded & 1 == 0 { Device::Verbs } else { Device::Cm };
        if mark(fd, device) == Some(recorded) {
            return Some(Self { device, fd, inode: recorded >> 1 });
        }
        // Another thread may have opened a device at this number meanwhile; its entry must stay.
        let _ = entry.compare_exchange(recorded, 0, Ordering::AcqRel, Ordering::Relaxed);
        None
    }

    /// For a descriptor on which a write has just failed with `EPIPE`. However a channel is
    /// duplicated, its first command comes here.
    #[cold]
    pub(crate) fn duplicate_at(fd: c_int) -> Option<Self> {
        let (provider, device) = (PROVIDER.get()?, Device::Cm);
        let (entry, mark) = (provider.marks.get(usize::try_from(fd).ok()?)?, mark(fd, device)?);
        // The provider takes a lock, which a signal handler's write to a plain socket must not meet.
        let claim = provider.drivers[device as usize].claim.filter(|_| is_seqpacket(fd))?;
        claim(fd, mark >> 1).then(|| entry.store(mark, Ordering::Release))?;
        Some(Self { device, fd, inode: mark >> 1 })
    }

    /// Calls `close`, and then lets the provider end what that has closed.
    pub(crate) fn close(self, close: impl FnOnce() -> c_int) -> c_int {
        let result = close();
        PROVIDER.get().and_then(|it| it.drivers[self.device as usize].closed).inspect(|it| it());
        result
    }

    fn is_closed(self) -> bool {
        Self::at(self.fd).is_none_or(|now| now.inode != self.inode)
    }

    /// Runs a command, and does the waiting for it here, where no lock is held and no frame has
    /// a destructor. Peeking at the socket honours signals and `pthread_cancel` just as the
    /// kernel's device does.
    ///
    /// # Safety
    /// `command` points to `len` bytes, and any pointer in it is valid for that command.
    pub(crate) unsafe fn write(self, command: *const c_void, len: usize) -> isize {
        const WAIT: isize = -(libc::ERESTART as isize);
        let Self { device, fd, inode } = self;
        let Some(provider) = PROVIDER.get() else { return fail(libc::ENODEV) };
        // SAFETY: by the contract above.
        let run = || unsafe { (provider.drivers[device as usize].write)(fd, inode, command, len) };
        // SAFETY: no frame of ours has a destructor.
        unsafe { pthread_testcancel() };
        let mut result = run();
        while result == WAIT {
            result = match self.await_readable() {
                Ok(()) if !self.is_closed() => run(),
                Ok(()) => -(libc::EBADF as isize),
                Err(libc::EINTR) => return fail(libc::EINTR),
                Err(error) => -(error as isize),
            };
            if result < 0 && self.is_closed() {
                // The kernel holds the file for the whole call, so a `close` ends no wait there.
                // SAFETY: it takes no arguments.
                return unsafe { pause() } as isize;
            }
        }
        if result < 0 { fail(-result as c_int) } else { result }
    }

    fn await_readable(self) -> Result<(), c_int> {
        let (recv, mut byte) = (next::RECV.get().ok_or(libc::ENODEV)?, 0u8);
        // SAFETY: `byte` has room for one byte.
        unsafe {
            match recv(self.fd, (&raw mut byte).cast(), 1, libc::MSG_PEEK) {
                ..0 => Err(errno()),
                0 => Err(libc::ENODEV),
                1.. => Ok(()),
            }
        }
    }
}

// `pthread_cancel` unwinds out of them, which the declarations in `libc` do not allow.
unsafe extern "C-unwind" {
    fn pause() -> c_int;
    fn pthread_testcancel();
}
