//! Loading: finds the process's libibverbs, and registers the device and its operations.
//!
//! Linking to libibverbs' private symbols would tie us to one release, so they are looked up.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};

use engine::Device;
use rustix::process::getpid;

use crate::abi::device::ibv_context;
use crate::abi::version::{self, LAYOUTS, VERBS_DEVICE_ROOM, verbs_device_ops, verbs_sysfs_dev};
use crate::boundary::{Errno, Result, guard};
use crate::call::{call, returns};
use crate::context::Context;
use crate::{ah, async_event, cm, cq, kernel_drivers, memory, qp, query, srq, uverbs, waits};

/// Our operation for a slot. For the rest libibverbs has stubs that answer `EOPNOTSUPP`.
fn operation(slot: &str) -> *const () {
    macro_rules! by_name {
        ($($module:ident: $($name:ident)*;)*) => {
            match slot {
                $($(stringify!($name) => $module::$name as *const (),)*)*
                "free_context" => free_context as *const (),
                _ => std::ptr::null(),
            }
        };
    }
    by_name! {
        async_event: async_event;
        ah: create_ah destroy_ah;
        query: query_device_ex query_port;
        memory: alloc_pd dealloc_pd reg_mr reg_mr_ex rereg_mr dereg_mr alloc_mw dealloc_mw;
        cq: create_cq create_cq_ex destroy_cq poll_cq req_notify_cq cq_event resize_cq;
        srq: create_srq destroy_srq modify_srq query_srq post_srq_recv;
        qp: create_qp create_qp_ex destroy_qp modify_qp query_qp post_send post_recv;
    }
}

/// The process's libibverbs.
struct Library {
    slots: Vec<&'static str>,
    context_offset: usize,
    register: unsafe extern "C" fn(*const verbs_device_ops),
    new_context: unsafe extern "C" fn(*mut c_void, c_int, usize, usize, u32) -> *mut c_void,
    set_ops: unsafe extern "C" fn(*mut c_void, *const *const ()),
    uninit_context: unsafe extern "C" fn(*mut c_void),
}

static LIBRARY: OnceLock<Library> = OnceLock::new();

/// Room to spare, so that a release with more fields or slots is refused before harm is done.
const SPARE: usize = 1024;

/// # Safety
/// `F` is the pointer type of the function of that name.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: by the contract above.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

impl Library {
    fn find() -> Option<Self> {
        // SAFETY: the prototypes are those of driver.h. The handle is never closed, which keeps
        // libibverbs, and so our registration, in place if the program closes its own.
        unsafe {
            let library =
                libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
            if library.is_null() {
                return None;
            }
            LAYOUTS.iter().enumerate().rev().find_map(|(index, layout)| {
                if let Some(marker) = layout.marker {
                    function::<*const ()>(library, marker)?;
                }
                let register =
                    CString::new(format!("verbs_register_driver_{}", layout.number)).ok()?;
                Some(Self {
                    register: function(library, &register)?,
                    new_context: function(library, c"_verbs_init_and_alloc_context")?,
                    set_ops: function(library, c"verbs_set_ops")?,
                    uninit_context: function(library, c"verbs_uninit_context")?,
                    slots: version::slots(&LAYOUTS[..=index]),
                    context_offset: layout.context_offset,
                })
            })
        }
    }

    /// Installs our operations, and tells whether they landed where we meant them to.
    ///
    /// # Safety
    /// `block` came from `new_context`.
    unsafe fn install_operations(&self, block: *mut c_void) -> bool {
        let mut table: Vec<_> = self.slots.iter().map(|slot| operation(slot)).collect();
        table.resize(table.len() + SPARE, std::ptr::null());
        // SAFETY: both the table and the block are larger than any release needs.
        let context = unsafe {
            (self.set_ops)(block, table.as_ptr());
            &*block.byte_add(self.context_offset).cast::<ibv_context>()
        };
        let ops = &context.ops;
        [
            ("poll_cq", ops.poll_cq),
            ("post_send", ops.post_send),
            ("req_notify_cq", ops.req_notify_cq),
        ]
        .iter()
        .all(|&(slot, installed)| operation(slot).addr() == installed)
    }
}

/// The program is about to find no device, and only we know why.
fn refuse_release() -> Errno {
    Device::start_diagnostics();
    Device::say(control::UNKNOWN_RDMA_CORE.trim_start_matches("uwarp: "));
    Errno(libc::EPROTONOSUPPORT)
}

/// How we serve one device file, as the preload library declares it.
#[repr(C)]
struct Driver {
    open: extern "C" fn() -> c_int,
    write: unsafe extern "C" fn(c_int, libc::ino_t, *const u8, usize) -> isize,
    claim: Option<extern "C" fn(c_int, libc::ino_t) -> bool>,
    closed: Option<extern "C" fn()>,
}

type Attach =
    extern "C" fn(Driver, Driver, &'static waits::Hooks, extern "C" fn()) -> Option<waits::Ppoll>;

/// The process that last opened the device.
static OPENER: AtomicI32 = AtomicI32::new(0);

/// The program is about to change its user or its capabilities. A child that does so on its way to
/// `exec` must be left alone.
extern "C" fn keep_privilege() {
    if OPENER.load(Ordering::Relaxed) == getpid().as_raw_pid() {
        let _ = guard(|| Ok(Device::start_while_privileged().is_ok()));
    }
}

/// The program's first calls are logged too, and the file is opened while it has its privilege.
fn start_diagnostics() {
    let _ = guard(|| {
        Device::start_diagnostics();
        Ok(())
    });
}

/// Opens an event channel of the connection manager's, and tells the wait hooks of it.
extern "C" fn open_cm() -> c_int {
    start_diagnostics();
    let fd = cm::open();
    let _ = guard(|| Ok((fd >= 0).then(|| waits::table().opened(fd))));
    fd
}

/// Says whether `fd` is an event channel, and if so tells the wait hooks of it.
extern "C" fn claim_cm(fd: c_int, inode: libc::ino_t) -> bool {
    guard(|| Ok(cm::is_channel(inode).then(|| waits::table().opened(fd)))) == Ok(Some(()))
}

extern "C" fn register() {
    let _ = guard(|| {
        // SAFETY: that is its prototype. Without the preload library there is no device to serve.
        let attach: Attach =
            unsafe { function(libc::RTLD_DEFAULT, c"uwarp_attach") }.ok_or(Errno(libc::ENODEV))?;
        // Its first call takes a lock, which a fork by another thread must not catch held.
        crate::process::id();
        let found = Library::find().ok_or_else(refuse_release)?;
        let verbs = Driver { open: uverbs::open, write: uverbs::write, claim: None, closed: None };
        let cm = Driver {
            open: open_cm,
            write: cm::write,
            claim: Some(claim_cm),
            closed: Some(cm::closed),
        };
        let ppoll = attach(verbs, cm, &waits::HOOKS, keep_privilege);
        ppoll.inspect(|&ppoll| waits::sleep_with(ppoll));
        // SAFETY: libibverbs keeps the pointer, which is to a static.
        unsafe { (LIBRARY.get_or_init(|| found).register)(&raw const DEVICE_OPS) };
        Ok(())
    });
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = register;

static DEVICE_OPS: verbs_device_ops = verbs_device_ops {
    name: c"uwarp".as_ptr(),
    match_min_abi_version: 0,
    match_max_abi_version: u32::MAX,
    match_table: std::ptr::null(),
    static_providers: std::ptr::null(),
    match_device,
    alloc_context,
    import_context: std::ptr::null(),
    alloc_device,
    uninit_device: libc::free,
};

/// libibverbs asks us before the installed providers, which lets us complete a real device for them.
unsafe extern "C" fn match_device(device: *mut verbs_sysfs_dev) -> bool {
    // SAFETY: libibverbs passes a device that it has filled in, under its lock.
    let verbs_sysfs_dev { ibdev_name, driver_id, .. } = unsafe { &mut *device };
    let Ok(name) = CStr::from_bytes_until_nul(ibdev_name) else { return false };
    let is_ours = name.to_bytes() == control::DEVICE_NAME.as_bytes();
    if !is_ours
        && let Ok(Some(id)) = guard(|| Ok(kernel_drivers::driver_id(name.to_bytes_with_nul())))
    {
        *driver_id = id;
    }
    is_ours
}

extern "C" fn alloc_device(_: *const verbs_sysfs_dev) -> *mut c_void {
    // SAFETY: `calloc` has no preconditions.
    unsafe { libc::calloc(1, VERBS_DEVICE_ROOM) }
}

fn library() -> Result<&'static Library> {
    LIBRARY.get().ok_or(Errno(libc::ENODEV))
}

unsafe extern "C" fn alloc_context(
    device: *mut c_void,
    cmd_fd: c_int,
    _: *mut c_void,
) -> *mut c_void {
    start_diagnostics();
    // SAFETY: the block is zeroed, and has room for a `Context` at the offset.
    call!(OpenDevice).pointer(|| unsafe {
        let library = library()?;
        returns(control::DEVICE_NAME);
        OPENER.store(getpid().as_raw_pid(), Ordering::Relaxed);
        let size = library.context_offset + size_of::<Context>() + SPARE;
        let block = (library.new_context)(device, cmd_fd, size, 0, 0);
        if block.is_null() {
            return Err(Errno(libc::ENOMEM));
        }
        let opened = if library.install_operations(block) {
            Context::open(block.byte_add(library.context_offset).cast())
        } else {
            Err(refuse_release())
        };
        opened.map(|()| block).inspect_err(|_| release(library, block))
    })
}

unsafe extern "C" fn free_context(context: *mut Context) {
    // SAFETY: `alloc_context` placed the context, and the program is done with it.
    let _ = call!(CloseDevice).run(|| unsafe {
        let library = library()?;
        (*context).close();
        context.drop_in_place();
        release(library, context.byte_sub(library.context_offset).cast());
        Ok(())
    });
}

/// Closes the context's two descriptors, and frees it.
unsafe fn release(library: &Library, block: *mut c_void) {
    // SAFETY: the block came from `new_context`, which uses `calloc`.
    unsafe {
        (library.uninit_context)(block);
        libc::free(block);
    }
}
