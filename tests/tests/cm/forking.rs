//! Programs that fork, or run other programs.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::prelude::*;

#[test]
fn connections_outlive_fork_and_system() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        assert_eq!(ffi!(libc::system(c"true".as_ptr())), 0);
        a.greet(&b)?;
        fork(|| {
            assert_eq!(errno(a.qp.post(Work::send(&[]))), libc::EBADF);
            assert_eq!(errno(a.id().disconnect()), libc::EACCES);
            Ok(())
        })();
        a.greet(&b).and(b.greet(&a))
    })
}

#[test]
fn a_child_holds_none_of_its_parents_ports() -> Result<()> {
    alone(|| {
        let listener = Channel::new()?.listen(LOOPBACK)?;
        let (mut near, mut far) = UnixStream::pair()?;
        let join = fork(move || Ok(far.read_exact(&mut [0])?));
        let mut program =
            std::process::Command::new("cat").stdin(std::process::Stdio::piped()).spawn()?;
        listener.destroy()?;
        eventually("the port to be free", || Ok(TcpListener::bind(LOOPBACK).ok()))?;
        near.write_all(&[0])?;
        join();
        assert!(program.wait()?.success());
        Ok(())
    })
}

#[test]
fn a_child_makes_connections_and_gets_events_of_its_own() -> Result<()> {
    alone(|| {
        let listening = Channel::new()?;
        let (a, b) = connected()?;
        listening.listen((Ipv4Addr::UNSPECIFIED, PORT).into())?;
        let join = fork(|| {
            let mut child = end()?;
            child.dial(LOOPBACK, &[])?;
            child.events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
            child.qp.post(Work::send(&[ibv_sge { lkey: 0, ..child.memory.sge(0..8) }]))?;
            assert_eq!(async_event()?.1, child.qp.0.raw().addr());
            Ok(())
        });
        end()?.answer(&listening, &[])?;
        join();
        a.greet(&b)
    })
}

#[test]
fn a_childs_queries_do_not_wait_for_a_thread_that_it_lacks() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let write = || Work::write(&[a.memory.sge(0..64 << 10)], b.memory.remote(0));
        let done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            // It holds the connection's locks for most of its time.
            let writer = scope.spawn(|| -> Result<()> {
                while !done.load(Ordering::Relaxed) {
                    a.perform(write())?;
                }
                Ok(())
            });
            let queries = || {
                ffi!(libc::alarm(PATIENCE.as_secs() as u32));
                assert_eq!([a.qp.state()?, b.qp.state()?], [ibv_qp_state::IBV_QPS_RTS; 2]);
                Ok(())
            };
            let forks = scope.spawn(move || (0..50).for_each(|_| fork(queries)())).join();
            done.store(true, Ordering::Relaxed);
            anyhow::ensure!(forks.is_ok(), "a child failed");
            writer.join().expect("it does not panic")
        })
    })
}
