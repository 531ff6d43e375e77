//! Many threads at once.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use crate::prelude::*;

/// Runs `work` on `count` threads, and gives each its index.
fn on_threads(count: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })
}

/// Repeats a post until the queue has room for it.
fn when_there_is_room(mut post: impl FnMut() -> std::io::Result<()>) -> Result<()> {
    eventually("room", || match post() {
        Err(error) if error.raw_os_error() == Some(ENOMEM) => Ok(None),
        posted => Ok(Some(posted?)),
    })
}

/// Posters and pollers share both queue pairs and their queues. Each request completes once.
fn share_one_connection() -> Result<()> {
    const EACH: usize = 2000;
    const TOTAL: usize = 3 * EACH;
    let setup = Setup { cq_depth: TOTAL as i32, ..Setup::default() };
    let (a, b) = connected_with(setup, setup)?;
    let seen: [Vec<AtomicU8>; 2] = [(); 2].map(|()| (0..TOTAL).map(|_| AtomicU8::new(0)).collect());
    let polled = [AtomicUsize::new(0), AtomicUsize::new(0)];
    on_threads(12, |index| {
        let mut ids = (index % 3 * EACH..).take(EACH);
        let slot = |id: usize| id * 8..id * 8 + 8;
        match index / 3 {
            0 => ids.try_for_each(|id| {
                a.memory.write(id * 8, &id.to_ne_bytes());
                when_there_is_room(|| {
                    a.qp.post(Work::send(&[a.memory.sge(slot(id))]).id(id as u64))
                })
            }),
            1 => ids.try_for_each(|id| {
                when_there_is_room(|| b.qp.receive(id as u64, &[b.memory.sge(slot(id))]))
            }),
            side => eventually("every completion", || {
                let side = side - 2;
                while let Some(entry) = [&a.sent, &b.received][side].poll()? {
                    assert_eq!(
                        (entry.status, seen[side][entry.wr_id as usize].fetch_add(1, Relaxed)),
                        (0, 0)
                    );
                    polled[side].fetch_add(1, Relaxed);
                }
                Ok((polled[side].load(Relaxed) == TOTAL).then_some(()))
            }),
        }
    })?;
    let bytes = b.memory.read(0..TOTAL * 8);
    let mut arrived: Vec<_> =
        bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word)).collect();
    arrived.sort_unstable();
    assert!(arrived.into_iter().eq(0..TOTAL));
    a.destroy().and(b.destroy())
}

/// Pulls a region or a whole end from under traffic, with events armed and unread.
fn tear_down_under_load(round: usize) -> Result<()> {
    let (a, b) = connected()?;
    let target = b.pd.register(1 << 18, ALL_ACCESS)?;
    a.sent.arm(false)?;
    let remote = target.remote(0);
    thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            for id in 0..32 {
                let request = if (id + round).is_multiple_of(3) { Work::read } else { Work::write };
                a.qp.post(request(&[a.memory.sge(0..1 << 18)], remote).id(id as u64))?;
            }
            (0..32).try_for_each(|id| a.sent.any().map(|entry| assert_eq!(entry.wr_id, id)))
        });
        thread::sleep(std::time::Duration::from_micros(round as u64 % 8 * 200));
        match round % 3 {
            0 => b.id().disconnect()?,
            1 => b.qp.move_to(IBV_QPS_RESET)?,
            _ => {}
        }
        target.deregister()?;
        target.poison();
        b.destroy()?;
        traffic.join().expect("no thread panics")
    })?;
    a.destroy()
}

#[test]
fn threads_post_poll_deregister_and_destroy_at_once() -> Result<()> {
    alone(|| {
        let finished = AtomicBool::new(false);
        on_threads(8, |index| match index {
            0 => {
                let shared = share_one_connection();
                finished.store(true, Relaxed);
                shared
            }
            1 => {
                let pd = Pd::new()?;
                let start = Region::map(4096);
                while !finished.load(Relaxed) {
                    pd.register_at(start, 4096, 0, ALL_ACCESS)?.deregister()?;
                    Cq::new(8, None)?.destroy()?;
                    Srq::new(&pd, 8)?.destroy()?;
                }
                Ok(pd.destroy()?)
            }
            _ => (0..30).try_for_each(|round| tear_down_under_load(round + index)),
        })
    })
}

#[test]
fn a_post_that_races_the_peers_disconnect_is_flushed_and_not_refused() -> Result<()> {
    alone(|| {
        for _ in 0..200 {
            let (a, b) = connected()?;
            let write = || Work::write(&[a.memory.sge(0..8)], b.memory.remote(0));
            let started = AtomicBool::new(false);
            on_threads(2, |index| {
                if index == 0 {
                    eventually("a Write", || Ok(started.load(Relaxed).then_some(())))?;
                    return Ok(b.id().disconnect()?);
                }
                while a.qp.state()? != IBV_QPS_ERR {
                    a.qp.post(write())?;
                    a.sent.any()?;
                    started.store(true, Relaxed);
                }
                Ok(())
            })?;
            a.destroy().and(b.destroy())?;
        }
        Ok(())
    })
}

/// Polls without a pause, as only a thread that does so is left frames.
fn spin(cq: &Cq) -> Result<ibv_wc> {
    let start = Instant::now();
    loop {
        if let Some(entry) = cq.poll()? {
            assert_eq!(entry.status, IBV_WC_SUCCESS);
            return Ok(entry);
        }
        assert!(start.elapsed() < PATIENCE, "no completion");
    }
}

/// Sends windows of messages from one end to the other, and checks each.
fn stream(from: &End, to: &End, rounds: u64) -> Result<()> {
    const WINDOW: u64 = 8;
    for round in 0..rounds {
        let ids = round * WINDOW..(round + 1) * WINDOW;
        let place = |id: u64| {
            let start = (id % WINDOW) as usize * 80_000;
            start..start + [8, 700, 70_000][id as usize % 3]
        };
        for id in ids.clone() {
            from.memory.write(place(id).start, &pattern(id, 8));
            to.qp.receive(id, &[to.memory.sge(place(id))])?;
            from.qp.post(Work::send(&[from.memory.sge(place(id))]).id(id))?;
        }
        for id in ids {
            assert_eq!((spin(&to.received)?.wr_id, spin(&from.sent)?.wr_id), (id, id));
            assert!(to.memory.read(place(id)) == from.memory.read(place(id)));
        }
    }
    Ok(())
}

#[test]
fn threads_that_poll_their_own_queues_get_every_message_in_order() -> Result<()> {
    alone(|| {
        on_threads(3, |index| {
            let (a, b) = connected()?;
            a.greet(&b)?;
            stream(&a, &b, 300 * (index as u64 + 1))?;
            a.destroy().and(b.destroy())
        })
    })
}

#[test]
fn a_connection_moves_on_when_its_thread_stops_polling_and_another_does_not() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let (other, finished) = (Cq::new(1, None)?, AtomicBool::new(false));
        on_threads(2, |index| {
            if index == 0 {
                while !finished.load(Relaxed) {
                    other.poll()?;
                }
                return Ok(());
            }
            let outcome = (1..=200).try_for_each(|round| {
                for _ in 0..500 {
                    assert!(b.received.poll()?.is_none());
                }
                a.memory.write(0, &[round]);
                a.qp.post(Work::write(&[a.memory.sge(0..1)], b.memory.remote(0)))?;
                eventually("the Write", || Ok((b.memory.read(0..1) == [round]).then_some(())))?;
                a.sent.success().map(drop)
            });
            finished.store(true, Relaxed);
            outcome
        })
    })
}
