//! Completion queues, completion channels and asynchronous events.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::prelude::*;

/// Gives the end's receive queue one flushed completion. Its queue pair must be in error.
fn flush_one(end: &End, id: u64) -> Result<()> {
    Ok(end.qp.receive(id, &[])?)
}

fn failed_end(cq_depth: i32) -> Result<End> {
    let end = End::new(Setup { cq_depth, ..Setup::default() })?;
    end.qp.move_to(IBV_QPS_ERR)?;
    Ok(end)
}

fn take_event(end: &End) -> Result<()> {
    assert_eq!(end.completions.event()?, end.received.0.raw());
    ffi!(ibv_ack_cq_events(end.received.0.raw(), 1));
    Ok(())
}

#[test]
fn arming_gives_one_event_for_the_next_completion() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        a.greet(&b)?;
        assert!(!is_readable(b.completions.fd(), A_WHILE));
        b.received.arm(false)?;
        for id in 0..2 {
            b.qp.receive(id, &[])?;
            a.perform(Work::send(&[]))?;
        }
        take_event(&b)?;
        assert!(!is_readable(b.completions.fd(), A_WHILE));
        b.destroy()
    })
}

#[test]
fn a_queue_armed_for_solicited_events_wakes_only_for_those_and_failures() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        b.received.arm(true)?;
        a.greet(&b)?;
        assert!(!is_readable(b.completions.fd(), A_WHILE));
        (0..2).try_for_each(|id| b.qp.receive(id, &[]))?;
        a.qp.post(Work::send(&[]).flags(ibv_send_flags::IBV_SEND_SOLICITED))?;
        take_event(&b)?;
        b.received.arm(true)?;
        a.id().disconnect()?;
        take_event(&b)
    })
}

#[test]
fn a_channel_keeps_more_events_than_its_descriptor_holds() -> Result<()> {
    alone(|| {
        let end = failed_end(20_000)?;
        for id in 0..20_000 {
            end.received.arm(false)?;
            flush_one(&end, id)?;
        }
        (0..20_000).try_for_each(|_| take_event(&end))?;
        assert!(!is_readable(end.completions.fd(), A_WHILE));
        Ok(())
    })
}

#[test]
fn destroying_a_queue_withdraws_its_unread_events_and_no_others() -> Result<()> {
    alone(|| {
        let end = failed_end(8)?;
        end.sent.arm(false)?;
        end.qp.post(Work::send(&[]))?;
        end.received.arm(false)?;
        flush_one(&end, 0)?;
        end.qp.destroy()?;
        end.sent.destroy()?;
        take_event(&end)?;
        assert!(!is_readable(end.completions.fd(), A_WHILE));
        Ok(())
    })
}

#[test]
fn destroying_a_queue_waits_until_its_events_are_acknowledged() -> Result<()> {
    alone(|| {
        let end = failed_end(8)?;
        end.received.arm(false)?;
        flush_one(&end, 0)?;
        let cq = end.completions.event()?;
        end.qp.destroy()?;
        let acknowledged = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                end.received.destroy().unwrap();
                assert!(acknowledged.load(Ordering::SeqCst));
            });
            thread::sleep(A_WHILE);
            acknowledged.store(true, Ordering::SeqCst);
            ffi!(ibv_ack_cq_events(cq, 1));
        });
        Ok(())
    })
}

#[test]
fn resizing_keeps_the_entries_and_refuses_to_lose_any() -> Result<()> {
    alone(|| {
        let end = failed_end(4)?;
        let cq = end.received.0.raw();
        (0..4).try_for_each(|id| flush_one(&end, id))?;
        assert_eq!(ffi!(ibv_resize_cq(cq, 3)), EINVAL);
        assert_eq!(ffi!(ibv_resize_cq(cq, 10)), 0);
        assert!(ffi!((*cq).cqe) >= 10);
        (4..10).try_for_each(|id| flush_one(&end, id))?;
        (0..10).try_for_each(|id| end.received.any().map(|entry| assert_eq!(entry.wr_id, id)))
    })
}

#[test]
fn an_overrun_is_reported_and_fails_the_queue_pair() -> Result<()> {
    alone(|| {
        let (a, b) = connected_with(Setup::default(), Setup { cq_depth: 2, ..Setup::default() })?;
        (0..3).try_for_each(|id| b.qp.receive(id, &[]))?;
        (0..3).try_for_each(|_| a.qp.post(Work::send(&[])))?;
        let (kind, object) = async_event()?;
        assert!(kind == IBV_EVENT_CQ_ERR && object == b.received.0.raw().addr());
        b.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
        assert_eq!(b.qp.state()?, IBV_QPS_ERR);
        assert_eq!([b.received.success()?.wr_id, b.received.success()?.wr_id], [0, 1]);
        assert!(b.received.poll().is_err());
        b.destroy()
    })
}

#[test]
fn a_protection_error_is_an_asynchronous_event_at_both_ends() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        a.qp.post(Work::read(&[a.memory.sge(0..8)], b.memory.remote(1 << 20)))?;
        let mut unheard = vec![a.qp.0.raw().addr(), b.qp.0.raw().addr()];
        while !unheard.is_empty() {
            let (kind, object) = async_event()?;
            assert!(kind == IBV_EVENT_QP_ACCESS_ERR && unheard.contains(&object));
            unheard.retain(|qp| *qp != object);
        }
        a.destroy().and(b.destroy())
    })
}

#[test]
fn unread_asynchronous_events_go_with_their_object() -> Result<()> {
    alone(|| {
        let ends = (0..40).map(|_| failed_end(1)).collect::<Result<Vec<_>>>()?;
        ends.iter().try_for_each(|end| flush_one(end, 0).and(flush_one(end, 1)))?;
        let (kept, gone): (Vec<_>, Vec<_>) =
            ends.into_iter().enumerate().partition(|(i, _)| i % 2 == 1);
        gone.into_iter().try_for_each(|(_, end)| end.destroy())?;
        for (_, end) in kept {
            assert_eq!(async_event()?.1, end.received.0.raw().addr());
        }
        assert!(!is_readable(ffi!((*context()).async_fd), A_WHILE));
        Ok(())
    })
}

/// Reads an event straight away, as a program does that sleeps in the verb and not in `poll`.
fn get_event(end: &End) -> std::io::Result<()> {
    let mut cq = null_mut();
    check(ffi!(ibv_get_cq_event(end.completions.0.raw(), &raw mut cq, &mut null_mut())))?;
    assert_eq!(cq, end.received.0.raw());
    ffi!(ibv_ack_cq_events(cq, 1));
    Ok(())
}

#[test]
fn a_thread_that_waits_in_the_verb_gets_events_that_are_quick_and_those_that_are_late() -> Result<()>
{
    const ROUNDS: u64 = 3000;
    fn converse(end: &End, begins: bool) -> Result<()> {
        for round in 0..ROUNDS {
            if round % 500 == 499 {
                thread::sleep(A_WHILE / 10);
            }
            if round > 0 || !begins {
                get_event(end)?;
                end.received.arm(false)?;
                end.received.success()?;
                end.qp.receive(round, &[])?;
            }
            end.perform(Work::send(&[]))?;
        }
        Ok(())
    }
    alone(|| {
        let (a, b) = connected()?;
        for end in [&a, &b] {
            end.qp.receive(0, &[])?;
            end.received.arm(false)?;
        }
        thread::scope(|scope| {
            let answering = scope.spawn(|| converse(&b, false));
            converse(&a, true).and(answering.join().expect("no thread panics"))
        })?;
        get_event(&a)?;
        ffi!(libc::fcntl(a.completions.fd(), libc::F_SETFL, libc::O_NONBLOCK));
        assert_eq!(errno(get_event(&a)), libc::EAGAIN);
        Ok(())
    })
}
