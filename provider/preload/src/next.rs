//! The definitions that our hooks hide: libc's and libibverbs', or those of the next preloaded
//! library.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A function of type `F` that is looked up by name on first use.
pub(crate) struct Next<F> {
    name: &'static CStr,
    address: AtomicPtr<c_void>,
    signature: PhantomData<F>,
}

impl<F: Copy> Next<F> {
    pub(crate) const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()), signature: PhantomData }
    }

    pub(crate) fn get(&self) -> Option<F> {
        let mut address = self.address.load(Ordering::Relaxed);
        if address.is_null() {
            address = look_up(self.name);
            self.address.store(address, Ordering::Relaxed);
        }
        let found = !address.is_null() && address != ABSENT;
        // SAFETY: the statics below pair each name with the pointer type of its prototype.
        found.then(|| unsafe { std::mem::transmute_copy(&address) })
    }
}

pub(crate) const fn c_name(name: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(name) => name,
        Err(_) => panic!("a name must end with its only zero"),
    }
}

/// Declares a module `hidden` with a [`Next`] for each function, and `look_up_all` for them.
macro_rules! hidden {
    ($(fn $name:ident($($type:ty),*) -> $result:ty;)*) => {
        #[allow(non_upper_case_globals)]
        mod hidden {
            use super::*;
            use $crate::next::{Next, c_name};
            $(pub(super) static $name: Next<unsafe extern "C-unwind" fn($($type),*) -> $result> =
                Next::new(c_name(concat!(stringify!($name), "\0")));)*
        }

        pub(crate) fn look_up_all() {
            $(hidden::$name.get();)*
        }
    };
}
pub(crate) use hidden;

/// Stands for a function that libc lacks, and so will never have.
const ABSENT: *mut c_void = std::ptr::without_provenance_mut(1);

/// Gives null for a function of libibverbs, which may yet be loaded, if it is not there now.
fn look_up(name: &CStr) -> *mut c_void {
    // SAFETY: the name is a C string.
    match unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } {
        address if !address.is_null() => address,
        _ if name.to_bytes().starts_with(b"ibv_") => in_libibverbs(name),
        _ => ABSENT,
    }
}

/// `RTLD_NEXT` misses a libibverbs that came with a plug-in, such as a Python module.
fn in_libibverbs(name: &CStr) -> *mut c_void {
    let library = libibverbs();
    // SAFETY: the name is a C string. The handle stays open, and so the address valid.
    if library.is_null() { library } else { unsafe { libc::dlsym(library, name.as_ptr()) } }
}

/// A handle on the process's libibverbs, or null if it has none.
pub(crate) fn libibverbs() -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
}

// Those that may sleep are cancellation points, so `pthread_cancel` unwinds out of them.
type Write = unsafe extern "C-unwind" fn(c_int, *const c_void, usize) -> isize;
type Recv = unsafe extern "C-unwind" fn(c_int, *mut c_void, usize, c_int) -> isize;
type GetCqEvent = unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, *mut c_void) -> c_int;
pub(crate) type Ppoll = unsafe extern "C-unwind" fn(
    *mut libc::pollfd,
    libc::nfds_t,
    *const libc::timespec,
    *const libc::sigset_t,
) -> c_int;
pub(crate) type Fstat = unsafe extern "C" fn(c_int, *mut libc::stat) -> c_int;
type Socket = unsafe extern "C" fn(c_int, c_int, c_int) -> c_int;

pub(crate) static WRITE: Next<Write> = Next::new(c"write");
pub(crate) static RECV: Next<Recv> = Next::new(c"recv");
pub(crate) static FSTAT: Next<Fstat> = Next::new(c"fstat");
pub(crate) static FSTAT64: Next<Fstat> = Next::new(c"fstat64");
pub(crate) static SOCKET: Next<Socket> = Next::new(c"socket");
pub(crate) static GET_CQ_EVENT: Next<GetCqEvent> = Next::new(c"ibv_get_cq_event");
pub(crate) static PPOLL: Next<Ppoll> = Next::new(c"ppoll");

/// For a glibc before 2.33, which does not export `stat`. The kernel's struct is the same.
pub(crate) unsafe extern "C" fn bare_stat(path: *const c_char, out: *mut libc::stat) -> c_int {
    // SAFETY: the caller keeps the contract of `stat`.
    unsafe { bare_fstatat(libc::AT_FDCWD, path, out, 0) }
}

/// For a glibc before 2.33, which does not export `fstatat`.
pub(crate) unsafe fn bare_fstatat(
    dir: c_int,
    path: *const c_char,
    out: *mut libc::stat,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller keeps the contract of `fstatat`.
    unsafe { libc::syscall(libc::SYS_newfstatat, dir, path, out, flags) as c_int }
}

/// For a glibc before 2.33, which does not export `fstat`.
pub(crate) unsafe extern "C" fn bare_fstat(fd: c_int, out: *mut libc::stat) -> c_int {
    // SAFETY: the caller keeps the contract of `fstat`.
    unsafe { libc::syscall(libc::SYS_fstat, fd, out) as c_int }
}

/// Programs call these from signal handlers, where `dlsym` is not safe, so look them up at load.
extern "C" fn look_up_all() {
    let _ = (WRITE.get(), SOCKET.get(), FSTAT.get(), FSTAT64.get());
    std::sync::LazyLock::force(&crate::paths::SYSFS);
    crate::files::look_up_all();
    crate::privilege::look_up_all();
    crate::waits::look_up_all();
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = look_up_all;

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    #[test]
    fn a_function_that_libc_lacks_is_looked_up_once() {
        let missing = super::Next::<super::Fstat>::new(c"uwarp_has_no_such_function");
        // SAFETY: the call has no preconditions.
        let lookup_failed = || !unsafe { libc::dlerror() }.is_null();
        assert!(missing.get().is_none() && lookup_failed());
        assert!(missing.get().is_none() && !lookup_failed());
    }

    #[test]
    fn the_bare_calls_fill_in_libcs_struct() {
        let file = std::fs::File::open("/dev/null").unwrap();
        let known = file.metadata().unwrap();
        // SAFETY: the struct is plain data, and each call gets room for one.
        let answers = unsafe {
            let [mut by_path, mut by_fd] = std::mem::zeroed::<[libc::stat; 2]>();
            super::bare_stat(c"/dev/null".as_ptr(), &raw mut by_path);
            super::bare_fstat(file.as_raw_fd(), &raw mut by_fd);
            [by_path, by_fd].map(|it| (it.st_mode, it.st_rdev, it.st_mtime))
        };
        assert_eq!(answers, [(known.mode(), known.rdev(), known.mtime()); 2]);
    }
}
