//! A program closes every descriptor, as daemons do, and its next files get the same numbers.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};

use uwarp_tests::wait_until;

use crate::prelude::*;

const NOTICE: &str = "uwarp: the program closed uwarp's descriptors";
/// Longer than a port lingers, so that a timer that was left running would have fired.
const TIMERS: Duration = Duration::from_millis(1200);

/// Closes the descriptors from `first` on, and opens files in their place.
pub(crate) fn daemonise(first: u32) -> Result<Vec<File>> {
    check(ffi!(libc::close_range(first, u32::MAX, 0)))?;
    Ok((0..40).map(|_| ffi!(File::from_raw_fd(libc::memfd_create(c"data".as_ptr(), 0)))).collect())
}

pub(crate) fn are_untouched(files: &[File]) -> Result<()> {
    files.iter().try_for_each(|file| {
        let (number, status) = (file.as_raw_fd(), file.metadata()?);
        ensure!(status.is_file() && status.len() == 0, "descriptor {number} was touched");
        Ok(())
    })
}

pub(crate) fn engine_threads() -> Result<usize> {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    Ok(fs::read_dir("/proc/self/task")?
        .flatten()
        .filter_map(name)
        .filter(|it| it == "uwarp\n")
        .count())
}

/// Plays `program`, and counts the notices that it got.
fn notices(program: impl Fn() -> Result<()>) -> Result<usize> {
    let roles = Roles::new(&[("daemon", &program)]);
    let mut daemon = roles.spawn(&uwarp(), &Host::new("host")?, "daemon")?;
    daemon.succeed()?;
    Ok(daemon.stderr().matches(NOTICE).count())
}

#[test]
fn old_objects_fail_and_the_programs_files_are_left_alone() -> Result<()> {
    let said = notices(|| {
        let (a, b) = connected()?;
        a.greet(&b)?;
        assert_eq!(engine_threads()?, 1);
        let files = daemonise(3)?;
        std::thread::sleep(TIMERS);
        are_untouched(&files)?;
        wait_until("the thread to end", || Ok(engine_threads()? == 0))?;
        assert_eq!(errno(a.qp.post(Work::send(&[]))), libc::EBADF);
        assert_eq!(errno(a.qp.destroy()), libc::EBADF);
        are_untouched(&files)
    })?;
    assert_eq!(said, 1);
    Ok(())
}

#[test]
fn a_file_that_takes_the_place_of_standard_error_gets_no_notice() -> Result<()> {
    let said = notices(|| {
        let _ends = connected()?;
        let files = daemonise(2)?;
        wait_until("the thread to end", || Ok(engine_threads()? == 0))?;
        are_untouched(&files)
    })?;
    assert_eq!(said, 0);
    Ok(())
}

/// Makes a new connection at once, and draws an asynchronous event from it.
fn starts_afresh() -> Result<()> {
    // libibverbs itself writes to its device file to make a completion channel, so that one stays.
    let files = daemonise(ffi!((*context()).cmd_fd) as u32 + 1)?;
    let (a, b) = connected()?;
    a.greet(&b)?;
    a.qp.post(Work::send(&[rdma_sys::ibv_sge { lkey: 0, ..a.memory.sge(0..8) }]))?;
    async_event()?;
    are_untouched(&files)
}

#[test]
fn the_program_can_start_afresh_each_time() -> Result<()> {
    let said = notices(|| {
        let _ends = connected()?;
        (0..3).try_for_each(|_| starts_afresh())
    })?;
    assert_eq!(said, 3);
    Ok(())
}

#[test]
fn a_forked_daemon_starts_afresh_and_its_parent_carries_on() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        fork(starts_afresh)();
        a.greet(&b)
    })
}

#[test]
fn every_descriptor_that_the_program_cannot_see_is_set_aside() -> Result<()> {
    alone(|| {
        let is_open = |&number: &i32| ffi!(libc::fcntl(number, libc::F_GETFD)) >= 0;
        let low = || (0..256).filter(is_open).collect::<BTreeSet<_>>();
        let (_device, before) = (context(), low());
        let channel = Channel::new()?;
        channel.listen((Ipv4Addr::LOCALHOST, PORT).into())?;
        // The thread has opened its own by the time that it answers.
        wait_until("a report", || Ok(!Host::here().reports()?.is_empty()))?;
        wait_until("only the channel to have a low number", || {
            Ok(low().difference(&before).eq([&channel.fd()]))
        })
    })
}
