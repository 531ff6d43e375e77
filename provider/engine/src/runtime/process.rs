//! Living in someone else's process: its forks and its exit.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::panic::catch_unwind;
use std::ptr::null_mut;
use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard, Once};
use std::thread;
use std::time::Duration;

use clock::Instant;
use crossbeam::atomic::AtomicCell;

use super::control::Frozen;
use super::leaks;
use super::linux::{Resources, STARTING};
use super::network::Network;
use super::scheduler::Platform;
use super::slot::Slot;
use super::state::Runtime;

const LONGEST_LINGER: Duration = Duration::from_secs(1);
/// After its linger the exiting thread needs moments, unless its handlers wait for a held thread.
const REST_OF_EXIT: Duration = Duration::from_millis(500);
/// Between two looks at what an exiting thread waits for.
const PAUSE: Duration = Duration::from_micros(200);

/// The runtime of this process's device.
static ADOPTED: AtomicCell<Option<&'static Arc<Slot>>> = AtomicCell::new(None);
// A forked child reads it, and must not meet the locks that `AtomicCell` can fall back on.
const _: () = assert!(AtomicCell::<Option<&Slot>>::is_lock_free());
/// When the threads that an exit holds up go on, should the process still be there.
static HELD_UNTIL: AtomicCell<Option<Instant>> = AtomicCell::new(None);

/// The locks that keep our descriptors as they are across a fork.
type Forking = (MutexGuard<'static, ()>, Option<(Frozen<'static>, &'static Resources)>);

thread_local! {
    static FORKING: Cell<Option<Forking>> = const { Cell::new(None) };
    /// This is the thread that began the exit.
    static EXITING: Cell<bool> = const { Cell::new(false) };
}

/// Has forks and the exit take care of `slot`'s runtime, in place of any earlier one.
pub(crate) fn adopt(slot: &'static Arc<Slot>) {
    static HOOKS: Once = Once::new();
    // SAFETY: the handlers are ours, and the library is never unloaded.
    HOOKS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
    });
    ADOPTED.store(Some(slot));
}

pub(super) fn adopted() -> Option<&'static Arc<Slot>> {
    ADOPTED.load()
}

/// The network, if it has been started and its descriptors are still ours.
fn running(runtime: &Runtime) -> Option<(&Network, &Resources)> {
    Some((runtime.started_network().filter(|_| runtime.is_usable())?, runtime.resources.get()?))
}

extern "C" fn before_fork() {
    let starting = STARTING.lock();
    // SAFETY: a runtime leaves its slot only under `starting`, which is kept for as long.
    let runtime = adopted().and_then(|slot| Some(unsafe { &*Arc::as_ptr(&*slot.borrow()?) }));
    let frozen = runtime.and_then(running);
    let frozen = frozen.map(|(network, resources)| (network.control().freeze(), resources));
    let _ = FORKING.try_with(|forking| forking.set(Some((starting, frozen))));
}

extern "C" fn in_parent() {
    let _ = FORKING.try_with(Cell::take);
}

/// A child that kept our sockets would keep the ports bound and silent after we have gone.
extern "C" fn in_child() {
    adopted().inspect(|slot| slot.disown());
    HELD_UNTIL.store(None);
    clock::skip_any_stop_after(None);
    if let Ok(Some((_starting, Some((frozen, resources))))) = FORKING.try_with(Cell::take) {
        for descriptor in resources.descriptors().chain(frozen.descriptors()) {
            // SAFETY: its owner is leaked with the disowned device, and never used again.
            unsafe { libc::close(descriptor) };
        }
    }
}

/// As the library's destructor it runs after the program's `atexit` handlers and static
/// destructors, which may still use their connections.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = at_exit;

extern "C" fn at_exit() {
    let runtime = adopted().and_then(|slot| slot.borrow());
    if runtime.as_ref().is_some_and(|runtime| runtime.settings.strict) {
        // SAFETY: the handler is ours, and the library is never unloaded. Since it names no
        // library, it runs after the destructors of all of them, which may destroy objects.
        unsafe { __cxa_atexit(report_leaks, null_mut(), null_mut()) };
    }
    if let Some((network, resources)) = runtime.as_ref().and_then(|it| running(it)) {
        // SAFETY: the handler is ours. Whichever exiting thread comes to it first runs it.
        unsafe { libc::atexit(hold_a_second_exit) };
        EXITING.set(true);
        HELD_UNTIL.store(Some(Instant::now() + LONGEST_LINGER + REST_OF_EXIT));
        linger(network, resources);
        HELD_UNTIL.store(Some(Instant::now() + REST_OF_EXIT));
    }
}

unsafe extern "C" {
    fn __cxa_atexit(
        run: extern "C" fn(*mut c_void),
        on: *mut c_void,
        library: *mut c_void,
    ) -> c_int;
}

extern "C" fn report_leaks(_: *mut c_void) {
    let _ = catch_unwind(|| {
        let runtime = adopted().and_then(|slot| slot.borrow()).filter(|it| it.is_usable())?;
        runtime.inventory.kinds(&runtime.regions).map(|alive| leaks::report("exit", alive))
    });
}

/// Waits for the background thread to finish the closes, since our TCP dies with the process. The
/// exiting thread may be in a signal handler, on top of a call that holds one of our locks.
fn linger(network: &Network, resources: &Resources) {
    let deadline = Instant::now() + LONGEST_LINGER;
    resources.exiting.store(true, Ordering::Release);
    network.caller_will_sleep();
    resources.wake();
    while !resources.closed.load(Ordering::Acquire) && Instant::now() < deadline {
        thread::sleep(PAUSE);
    }
}

/// Lingering lets threads run that the exit would have ended. One that is about to learn of our
/// closes waits here for that end.
#[inline]
pub(crate) fn hold_if_exiting() {
    // A signal handler that runs on top of the exit has nobody to wait for.
    while HELD_UNTIL.load().is_some_and(|until| Instant::now() < until) && !EXITING.get() {
        thread::sleep(PAUSE);
    }
}

/// A thread that finds its resources gone and calls `exit` in turn, as rping's event thread does,
/// must not decide the status.
extern "C" fn hold_a_second_exit() {
    hold_if_exiting();
}
