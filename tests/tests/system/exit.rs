//! The wait at exit for connections to close must not change how a program ends.

use std::process::Command;
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use rdma_sys::rdma_cm_event_type::RDMA_CM_EVENT_DISCONNECTED;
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

#[test]
fn an_exit_handler_from_before_the_first_verb_can_use_its_connection() -> Result<()> {
    static ENDS: OnceLock<(client::End, client::End)> = OnceLock::new();
    extern "C" fn say_goodbye() {
        let (a, b) = ENDS.get().expect("the ends are connected");
        a.greet(b).expect("a last message arrives");
        a.id().disconnect().expect("the id disconnects");
        a.events.expect(RDMA_CM_EVENT_DISCONNECTED).expect("the event comes");
    }
    client::alone(|| {
        ffi!(libc::atexit(say_goodbye));
        ENDS.set(client::connected()?).map_err(|_| anyhow::anyhow!("connected twice"))
    })
}
