//! Living in someone else's process: its forks, its exit, its signals and its scheduler.

use std::cell::Cell;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{MutexGuard, Once, mpsc};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Resource, getrlimit};

use crate::Device;
use crate::net::{Frozen, Network};
use crate::sync::Mutex;

/// This process's device. It is leaked, and a forked child starts again from null.
static DEVICE: AtomicPtr<Device> = AtomicPtr::new(ptr::null_mut());
/// Held while the device or its network is being made, and across a fork.
pub(crate) static STARTING: Mutex<()> = Mutex::new(());
/// An exiting thread is waiting for connections to close.
static LINGERING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static OURS: Cell<bool> = const { Cell::new(false) };
    static FORKING: Cell<Option<(MutexGuard<'static, ()>, Option<Frozen>)>> = const { Cell::new(None) };
}

/// The process's device, unless the program has closed its descriptors.
pub(crate) fn device() -> Option<&'static Device> {
    // SAFETY: it is null or a leaked box.
    let device = unsafe { DEVICE.load(Ordering::Acquire).as_ref() }?;
    device.require_own().ok()?;
    device.started_network().is_none_or(Network::check_descriptors).then_some(device)
}

pub(crate) fn install(device: Device) -> &'static Device {
    static HOOKS: Once = Once::new();
    // SAFETY: the handlers are ours, and the library is never unloaded.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    let device: &'static Device = Box::leak(Box::new(device));
    DEVICE.store(ptr::from_ref(device).cast_mut(), Ordering::Release);
    device
}

extern "C" fn before_fork() {
    let starting = STARTING.lock();
    let frozen = device().and_then(Device::started_network).map(|network| network.freeze());
    let _ = FORKING.try_with(|forking| forking.set(Some((starting, frozen))));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(Cell::take);
}

/// A child that kept our sockets would keep the ports bound and silent after we have gone.
extern "C" fn in_child() {
    if let Some(device) = device() {
        device.disown();
    }
    DEVICE.store(ptr::null_mut(), Ordering::Release);
    if let Ok(Some((_starting, Some(frozen)))) = FORKING.try_with(Cell::take) {
        frozen.descriptors().for_each(|descriptor: RawFd| {
            // SAFETY: its owner is leaked with the disowned device, and never used again.
            unsafe { libc::close(descriptor) };
        });
    }
}

/// As the library's destructor it runs after the program's `atexit` handlers and static
/// destructors, which may still use their connections.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = at_exit;

extern "C" fn at_exit() {
    if let Some(network) = device().and_then(Device::started_network) {
        // SAFETY: the handler is ours. Whichever exiting thread comes to it first runs it.
        unsafe { libc::atexit(hold_a_second_exit) };
        LINGERING.store(true, Ordering::Release);
        network.linger();
        LINGERING.store(false, Ordering::Release);
    }
}

/// Lingering lets threads run that the exit would have ended. One that finds its resources gone
/// and calls `exit` in turn, as rping's event thread does, must not decide the status.
extern "C" fn hold_a_second_exit() {
    // Bounded, in case the first thread's remaining handlers wait for this one.
    const HOLD: Duration = Duration::from_secs(5);
    if LINGERING.load(Ordering::Acquire) {
        thread::sleep(HOLD);
    }
}

/// Starts a thread that takes none of the program's signals, and runs soon after it wakes.
/// It runs `body` on what is sent to it, and ends if nothing is.
pub(crate) fn spawn<T: Send + 'static>(body: fn(T)) -> io::Result<mpsc::Sender<T>> {
    let builder = thread::Builder::new().name("uwarp".into());
    let (sender, argument) = mpsc::channel();
    let start = move || {
        OURS.set(true);
        ask_for_prompt_wakeups();
        argument.recv().map(body)
    };
    // SAFETY: the sets are plain data, and the mask is restored once the thread has inherited it.
    let spawned = unsafe {
        let (mut all, mut old) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let spawned = builder.spawn(start);
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, ptr::null_mut());
        spawned
    };
    spawned.map(|_| sender)
}

/// Whether [`spawn`] started this thread.
pub(crate) fn is_our_thread() -> bool {
    OURS.get()
}

/// Makes the table of descriptors large enough for thousands of guards. Once a process has a
/// second thread, each doubling of it waits some 15 ms for an RCU grace period.
pub(crate) fn make_room_for_descriptors() {
    const ROOM: u64 = 16384;
    let room = getrlimit(Resource::Nofile).current.map_or(ROOM, |limit| limit.min(ROOM));
    let _ = eventfd(0, EventfdFlags::CLOEXEC)
        .and_then(|any| rustix::io::fcntl_dupfd_cloexec(any, room as RawFd - 1));
}

/// A short slice lets the thread preempt a program that spins on its core. Kernels before 6.12
/// ignore the request.
fn ask_for_prompt_wakeups() {
    const SLICE: Duration = Duration::from_micros(100);
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(1));
    let size = size_of::<libc::sched_attr>();
    // SAFETY: `attributes` is plain data of the size given.
    unsafe {
        let mut attributes: libc::sched_attr = mem::zeroed();
        let known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
