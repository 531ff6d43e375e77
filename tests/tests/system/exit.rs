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

/// Makes the coming exit linger, and has another thread call `interfere` meanwhile.
fn during_the_linger(interfere: impl FnOnce() + Send + 'static) -> Result<()> {
    let _ends = client::connected()?;
    // With no path the close cannot finish, so the wait lasts its full second.
    assert!(Command::new("ip").args(["link", "set", "lo", "down"]).status()?.success());
    thread::spawn(|| {
        EXITING.wait();
        thread::sleep(Duration::from_millis(300));
        interfere();
    });
    ffi!(libc::atexit(announce_exit));
    Ok(())
}

#[test]
fn a_thread_that_exits_while_uwarp_lingers_does_not_decide_the_status() -> Result<()> {
    // SAFETY: two exits at once are what C programs do, and what is under test.
    client::alone(|| during_the_linger(|| unsafe { libc::exit(255) }))
}

#[test]
fn a_signal_handler_that_exits_while_uwarp_lingers_is_not_held() -> Result<()> {
    extern "C" fn exit_again(_: i32) {
        // The alarm kills a process that waits for its own first exit to finish.
        ffi!(libc::alarm(2));
        // SAFETY: this is what C programs do on Ctrl-C, and what is under test.
        unsafe { libc::exit(0) }
    }
    client::alone(|| {
        ffi!(libc::signal(libc::SIGINT, exit_again as extern "C" fn(i32) as usize));
        let exiting = ffi!(libc::pthread_self());
        during_the_linger(move || _ = ffi!(libc::pthread_kill(exiting, libc::SIGINT)))?;
        anyhow::bail!("only the handler exits with success")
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
