//! One test, since it depends on which numbers the whole process has in use.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_getfd};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use uwarp_descriptors::{Tripwire, set_aside};

fn file() -> File {
    File::open("/dev/null").unwrap()
}

fn is_open(number: i32) -> bool {
    Path::new(&format!("/proc/self/fd/{number}")).exists()
}

fn is_ready(wire: &Tripwire, tv_sec: i64) -> bool {
    let mut watched = [PollFd::from_borrowed_fd(wire.as_fd(), PollFlags::IN)];
    poll(&mut watched, Some(&Timespec { tv_sec, tv_nsec: 0 })) == Ok(1)
}

#[test]
fn descriptors_move_up_and_their_closing_is_noticed() {
    let limit = Rlimit { current: Some(64), ..getrlimit(Resource::Nofile) };
    setrlimit(Resource::Nofile, limit).unwrap();
    let upper_half: Vec<_> = (32..64).map(|_| set_aside(file())).collect();
    assert!(upper_half.iter().map(File::as_raw_fd).eq(32..64));
    assert_eq!(fcntl_getfd(&upper_half[0]), Ok(FdFlags::CLOEXEC));
    assert!(set_aside(file()).as_raw_fd() < 32);
    drop(upper_half);

    let untouched = Tripwire::new().unwrap();
    assert!(untouched.is_intact() && !is_ready(&untouched, 0));
    let numbers = untouched.descriptors();
    drop(untouched);
    assert_eq!(numbers.map(is_open), [false; 2]);

    let wire = Tripwire::new().unwrap();
    let numbers = wire.descriptors();
    thread::scope(|scope| {
        let sleeper = scope.spawn(|| is_ready(&wire, 30));
        // SAFETY: this is the misuse that a tripwire is made for.
        drop(numbers.map(|number| unsafe { OwnedFd::from_raw_fd(number) }));
        assert!(sleeper.join().unwrap());
    });
    let files = numbers.map(|number| fcntl_dupfd_cloexec(file(), number).unwrap());
    assert_eq!(files.each_ref().map(AsRawFd::as_raw_fd), numbers);
    assert!(!wire.is_intact());
    drop(wire);
    assert_eq!(numbers.map(is_open), [true; 2]);
    // Only when the fresh numbers have run out, as here, does an old one come back.
    drop(files);
    assert_eq!(set_aside(file()).as_raw_fd(), 32);
    setrlimit(Resource::Nofile, Rlimit { current: Some(66), ..limit }).unwrap();
    assert_eq!(set_aside(file()).as_raw_fd(), 64);
}
