//! Ids that end while the peer, or another thread, is acting too.

use std::io::Read;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{process, thread};

use socket2::SockRef;
use uwarp_tests::Usage;

use crate::prelude::*;

/// Resets each request of MPA revision 2, and counts those. Any other waits until its client closes.
fn reset_revision_2(listener: &TcpListener, resets: &AtomicU32) -> Result<()> {
    const REVISION: usize = 17;
    for stream in listener.incoming() {
        let (mut stream, mut request) = (stream?, [0; 20]);
        if stream.read_exact(&mut request).is_ok() && request[REVISION] == 2 {
            SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
            resets.fetch_add(1, Relaxed);
        } else {
            thread::spawn(move || stream.read_to_end(&mut Vec::new()));
        }
    }
    Ok(())
}

/// A second attempt for a destroyed id would hold on to the queue pair, which a disconnect flushes.
#[test]
fn an_id_that_is_destroyed_as_its_peer_resets_does_not_dial_again() -> Result<()> {
    static RESETS: AtomicU32 = AtomicU32::new(0);
    alone(|| {
        let listener = TcpListener::bind(LOOPBACK)?;
        thread::spawn(move || reset_revision_2(&listener, &RESETS));
        let mut end = end()?;
        for attempt in 0..5000 {
            let before = RESETS.load(Relaxed);
            end.dial(LOOPBACK, &[])?;
            // Linux refuses a SYN that meets an unfinished handshake from the same port.
            let is_refused = || is_readable(end.events.fd(), Duration::ZERO);
            eventually("a RST", || {
                Ok((RESETS.load(Relaxed) > before || is_refused()).then_some(()))
            })?;
            // Each attempt meets the RST at another point of its way.
            let destroy_at = Instant::now() + Duration::from_nanos(attempt % 200 * 100);
            while Instant::now() < destroy_at {}
            end.id().destroy()?;
            assert_eq!(end.qp.state()?, ibv_qp_state::IBV_QPS_ERR, "in attempt {attempt}");
            end.qp.move_to(ibv_qp_state::IBV_QPS_RESET)?;
            end.qp.move_to(ibv_qp_state::IBV_QPS_INIT)?;
        }
        Ok(())
    })
}

#[test]
fn threads_whose_connections_end_as_others_begin_leave_no_port_behind() -> Result<()> {
    alone(|| {
        let churn = || -> Result<()> {
            let mut end = end()?;
            for _ in 0..500 {
                end.dial(LOOPBACK, &[])?;
                end.events.expect(RDMA_CM_EVENT_REJECTED)?;
                end.id().destroy()?;
                end.qp.move_to(ibv_qp_state::IBV_QPS_RESET)?;
                end.qp.move_to(ibv_qp_state::IBV_QPS_INIT)?;
            }
            // Its number holds a port too.
            Ok(end.qp.destroy()?)
        };
        thread::scope(|scope| {
            let threads = [(); 4].map(|()| scope.spawn(churn));
            threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
        })?;
        eventually("the ports to be freed", || {
            Ok((Usage::of(process::id())?.ports == 0).then_some(()))
        })
    })
}
