//! Hands a program the SIGPIPE action that we were given. systemd has its services ignore it.
//!
//! Rust ignores the signal before `main`, and restores the default action before `exec`.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static INHERITED: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = remember;

extern "C" fn remember() {
    // SAFETY: ignoring a signal runs no code.
    INHERITED.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
}

pub(crate) fn pass_on(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, with an action that the signal has had.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGPIPE, INHERITED.load(Relaxed));
            Ok(())
        })
    }
}
