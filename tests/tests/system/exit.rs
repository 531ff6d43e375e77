//! The wait at exit for connections to close must not change how a program ends.

use std::process::Command;
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use uwarp_tests::*;

static EXITING: Barrier = Barrier::new(2);

extern "C" fn announce_exit() {
    EXITING.wait();
}

#[test]
fn a_thread_that_exits_while_uwarp_lingers_does_not_decide_the_status() -> Result<()> {
    client::alone(|| {
        let _ends = client::connected()?;
        // With no path the close cannot finish, so the wait lasts its full second.
        assert!(Command::new("ip").args(["link", "set", "lo", "down"]).status()?.success());
        thread::spawn(|| {
            EXITING.wait();
            thread::sleep(Duration::from_millis(300));
            // SAFETY: two exits at once are what C programs do, and what is under test.
            unsafe { libc::exit(255) }
        });
        ffi!(libc::atexit(announce_exit));
        Ok(())
    })
}
