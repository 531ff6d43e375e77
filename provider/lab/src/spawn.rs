//! Forking children that live in a host and cannot outlive us.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, LazyLock};
use std::thread;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{getpid, getppid};

type Order = (Command, Sender<io::Result<Child>>);

/// The parent-death signal follows the forking thread, so one that never ends does all forking.
static PARENT: LazyLock<Sender<Order>> = LazyLock::new(|| {
    let (orders, queue) = channel::<Order>();
    thread::spawn(move || queue.iter().try_for_each(|(mut job, reply)| reply.send(job.spawn())));
    orders
});

pub(crate) fn parse(line: &str) -> Result<Command> {
    let words = shlex::split(line).with_context(|| format!("unbalanced quotes in `{line}`"))?;
    let (program, arguments) = words.split_first().context("an empty command line")?;
    let mut command = Command::new(program);
    // A backtrace would push an error's message out of the lines that a failure shows.
    command.args(arguments).env("RUST_LIB_BACKTRACE", "0");
    Ok(command)
}

/// Makes a command run in a network namespace, and see that one's interfaces in `/sys`.
pub(crate) fn inside(command: &mut Command, namespace: Arc<File>) {
    const NONE: Option<&str> = None;
    let enter = move || {
        setns(&*namespace, CloneFlags::CLONE_NEWNET)?;
        unshare(CloneFlags::CLONE_NEWNS)?;
        // A container may forbid these mounts, and few programs miss them.
        let _ = mount(NONE, "/", NONE, MsFlags::MS_SLAVE | MsFlags::MS_REC, NONE)
            .and_then(|()| mount(Some("sysfs"), "/sys", Some("sysfs"), MsFlags::empty(), NONE));
        Ok(())
    };
    // SAFETY: the closure only makes system calls, and nix keeps such short paths on the stack.
    unsafe { command.pre_exec(enter) };
}

/// Starts a command as the leader of a process group. The kernel kills it when we end.
pub(crate) fn tethered(mut command: Command) -> Result<Child> {
    let parent = getpid();
    let tether = move || {
        set_pdeathsig(Signal::SIGKILL)?;
        // A shell has its background jobs ignore SIGINT, and they pass that on.
        // SAFETY: the default action runs no code of ours.
        unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }?;
        if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the closure only makes system calls.
    unsafe { command.process_group(0).pre_exec(tether) };
    let (reply, child) = channel();
    PARENT.send((command, reply))?;
    Ok(child.recv()??)
}
