//! Who may speak first: the RTR, the responder's grace, and the nudges for siw.

use std::time::Duration;

use uwarp_iwarp::*;

use crate::rig::*;
use crate::wire::{self, READ, SEND, WRITE};

fn responder(rtr: Option<Rtr>) -> End {
    let mut end = End::new(Agreement { role: Role::Responder, rtr, ..TERMS });
    end.post(PLAIN_SEND, &[]);
    assert!(!end.stream.is_ready() && !end.stream.has_work() && end.output().is_empty());
    end
}

#[test]
fn each_rtr_releases_the_responder_and_completes_nothing() {
    for (rtr, opcode) in [(Rtr::Send, SEND), (Rtr::Write, WRITE), (Rtr::Read, READ)] {
        let mut a = End::new(Agreement { rtr: Some(rtr), ird: 0, ord: 0, ..TERMS });
        let mut b = responder(Some(rtr));
        a.post_receive(&[]);
        b.post_receive(&[sge(OPEN, 0, 5)]);
        let first = a.output();
        assert_eq!(wire::opcodes(&first), [opcode]);
        b.input(&first);
        assert!(b.stream.is_ready() && b.host.received.is_empty());

        a.post(PLAIN_SEND, &[sge(PRIVATE, 0, 5)]);
        a.post(Operation::Read(at(OPEN, 0)), &[sge(OPEN, 0, 5)]);
        settle(&mut a, &mut b);
        assert_eq!((a.statuses(), b.statuses()), (vec![Status::Success; 2], vec![Status::Success]));
        assert_eq!(a.host.bytes(OPEN)[..5], PATTERN[..5]);
        assert_eq!((a.stream.poll_timeout(), b.stream.poll_timeout()), (None, None));
    }
}

#[test]
fn an_rtr_is_sent_with_a_nonzero_stag_and_accepted_with_zero() {
    let first = End::new(Agreement { rtr: Some(Rtr::Write), ..TERMS }).output();
    assert_eq!(wire::segments(&first), [wire::tagged(WRITE, 1, 0, &[])]);
    let mut end = responder(Some(Rtr::Read));
    end.input_segment(&wire::read(1, 0, 0, 0));
    assert_eq!(wire::opcodes(&end.output()), [wire::READ_RESPONSE, SEND]);
}

#[test]
fn without_peer_to_peer_mode_the_first_fpdu_releases_the_responder() {
    let mut end = responder(None);
    end.post_receive(&[]);
    end.input_segment(&wire::untagged(SEND, 0, 1, &[]));
    assert_eq!((end.host.received.len(), wire::opcodes(&end.output())), (1, vec![SEND]));
}

#[test]
fn without_peer_to_peer_mode_the_responder_speaks_after_its_grace() {
    let mut end = responder(None);
    end.stream.handle_timeout(end.born + Duration::from_millis(199));
    assert!(!end.stream.has_work());
    end.stream.handle_timeout(end.born + Duration::from_millis(200));
    assert_eq!(wire::opcodes(&end.output()), [SEND]);
}

#[test]
fn an_rtr_that_never_comes_fails_the_stream() {
    let mut end = responder(Some(Rtr::Write));
    assert_eq!(end.stream.poll_timeout(), Some(end.born + Duration::from_secs(10)));
    end.stream.handle_timeout(end.born + Duration::from_secs(10));
    assert_eq!((end.cause(), end.flush()), (Some((2, 0, 5)), vec![Status::Flushed]));
}

#[test]
fn a_silent_responder_is_nudged_a_few_times_unless_it_is_a_uwarp() {
    for (large_fpdus, writes) in [(false, 6), (true, 1)] {
        let mut end = End::new(Agreement { rtr: Some(Rtr::Write), large_fpdus, ..TERMS });
        let mut stream = end.output();
        while let Some(deadline) = end.stream.poll_timeout() {
            end.stream.handle_timeout(deadline);
            stream.extend(end.output());
        }
        assert_eq!(wire::segments(&stream), vec![wire::tagged(WRITE, 1, 0, &[]); writes]);
    }
}

#[test]
fn a_nudge_waits_for_the_end_of_a_message() {
    let mut end = End::new(TERMS);
    end.post(PLAIN_SEND, &[sge(PRIVATE, 0, 3000)]);
    end.take(1);
    end.stream.handle_timeout(end.stream.poll_timeout().unwrap());
    assert_eq!(wire::opcodes(&end.output()), [SEND, SEND, WRITE]);
}
