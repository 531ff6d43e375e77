//! Small Writes from several threads that share nothing but the device.

use std::ptr::null_mut;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rdma_sys::{ibv_poll_cq, ibv_post_send, ibv_wc};
use uwarp_tests::client::{End, Setup, Work, check, connected, zeroed};
use uwarp_tests::ffi;

const DURATION: Duration = Duration::from_millis(500);

/// The sum over `count` threads, each with a connection of its own.
pub(super) fn writes_a_second(count: usize) -> Result<f64> {
    let connections = (0..count).map(|_| connected()).collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        let writers: Vec<_> =
            connections.iter().map(|(from, to)| scope.spawn(|| write(from, to))).collect();
        writers.into_iter().map(|w| w.join().map_err(|_| anyhow!("a writer panicked"))?).sum()
    })
}

/// Keeps the send queue full. It calls the verbs directly, since the test client allocates.
fn write(from: &End, to: &End) -> Result<f64> {
    let (qp, cq) = (from.qp.0.raw(), from.sent.0.raw());
    let mut source = from.memory.sge(0..64);
    let mut request = Work::write(&[], to.memory.remote(0)).wr;
    (request.sg_list, request.num_sge) = (&raw mut source, 1);
    let mut entries: [ibv_wc; 64] = zeroed();
    let (mut room, mut completed) = (Setup::default().depth as usize, 0);
    let start = Instant::now();
    while start.elapsed() < DURATION {
        for _ in 0..room {
            check(ffi!(ibv_post_send(qp, &raw mut request, &mut null_mut())))?;
        }
        room = ffi!(ibv_poll_cq(cq, entries.len() as i32, entries.as_mut_ptr())).try_into()?;
        ensure!(entries[..room].iter().all(|entry| entry.status == 0), "a Write failed");
        completed += room;
    }
    Ok(completed as f64 / start.elapsed().as_secs_f64())
}
