//! Connections with siw that end badly: a rejection, a bad key and a killed peer.
//!
//! Each test is one program that plays both ends, in both roles.

use std::thread;

use rdma_sys::ibv_event_type::IBV_EVENT_QP_ACCESS_ERR;
use rdma_sys::ibv_wc_status::*;
use rdma_sys::rdma_cm_event_type::*;
use uwarp_tests::client::*;
use uwarp_tests::{Guest, Result, Roles, Signal};

use crate::meeting::{Meeting, Stack, roles, server_address};

/// Makes a test in both roles, and a soak test of every meeting.
macro_rules! endings {
    ($($name:ident, $soak:ident: $turn:literal, $part:expr, $run:expr;)+) => {$(
        #[test]
        fn $name() -> Result<()> {
            meet(&roles($part), $run, Meeting::both_ways($turn))
        }

        #[test]
        #[ignore = "slow under emulation"]
        fn $soak() -> Result<()> {
            meet(&roles($part), $run, Meeting::all())
        }
    )+};
}

endings! {
    a_rejection_keeps_its_private_data, soak_rejections: 0, reject, to_the_end;
    a_bad_key_fails_the_read_at_both_ends, soak_bad_keys: 1, read_with_a_bad_key, with_a_terminate;
    the_survivor_of_a_killed_server_is_flushed, soak_killed_peers: 2, survive, killing_the_server;
}

type Run = fn(&Guest, &Roles, Meeting) -> Result<()>;

fn meet(roles: &Roles, run: Run, meetings: impl IntoIterator<Item = Meeting>) -> Result<()> {
    let guest = Guest::take()?;
    meetings.into_iter().try_for_each(|meeting| run(&guest, roles, meeting))
}

fn to_the_end(guest: &Guest, roles: &Roles, meeting: Meeting) -> Result<()> {
    meeting.play(guest, roles).map(drop)
}

/// siw drops the data of a rejection that shares its segment with a FIN, or lacks an IRD and ORD.
fn reject(stack: Stack) -> Result<()> {
    let reasons = [1, 4, 40, 251].map(|length| pattern(1, length));
    if stack.serves()? {
        let listening = Channel::new()?;
        listening.listen(server_address()?)?;
        for reason in reasons {
            let request = listening.expect(RDMA_CM_EVENT_CONNECT_REQUEST)?;
            request.id.reject(&reason)?;
            request.id.destroy()?;
        }
        return Ok(());
    }
    for reason in reasons {
        let mut end = End::new(Setup::default())?;
        end.dial(server_address()?, b"may I?")?;
        assert_eq!(end.events.expect(RDMA_CM_EVENT_REJECTED)?.private_data, reason);
    }
    Ok(())
}

fn read_with_a_bad_key(stack: Stack) -> Result<()> {
    let end = if stack.serves()? {
        transfer::accept(server_address()?)?
    } else {
        let (end, remote) = transfer::connect(server_address()?)?;
        let sink = [end.memory.sge(0..100)];
        end.perform(Work::read(&sink, remote))?;
        end.qp.post(Work::read(&sink, Remote { key: remote.key ^ 0x100, ..remote }))?;
        let status = if stack == Stack::Siw { IBV_WC_WR_FLUSH_ERR } else { IBV_WC_REM_ACCESS_ERR };
        assert_eq!(end.sent.any()?.status, status);
        end
    };
    if stack == Stack::Uwarp {
        assert_eq!(async_event()?.0, IBV_EVENT_QP_ACCESS_ERR);
    }
    end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
}

/// siw lays out a Terminate's bit fields backwards, and its cause must still be understood.
fn with_a_terminate(guest: &Guest, roles: &Roles, meeting: Meeting) -> Result<()> {
    let verb = if meeting.server == Stack::Siw { "received" } else { "sent" };
    let log = meeting.play(guest, roles)?;
    let line = format!("{verb} a Terminate: the key of a Read or atomic is not valid");
    assert!(log.contains(&line), "{log}");
    Ok(())
}

const CONNECTED: &str = "The connection works.";

fn survive(stack: Stack) -> Result<()> {
    if stack.serves()? {
        let _end = transfer::accept(server_address()?)?;
        loop {
            thread::park();
        }
    }
    let (end, remote) = transfer::connect(server_address()?)?;
    end.qp.receive(0, &[end.memory.sge(100..101)])?;
    end.perform(Work::read(&[end.memory.sge(0..100)], remote))?;
    println!("{CONNECTED}");
    // A killed uwarp says nothing, and siw sends no keepalives: it learns when it next sends.
    while !is_readable(end.events.fd(), A_WHILE) {
        if stack == Stack::Siw {
            let _ = end.qp.post(Work::write(&[end.memory.sge(0..1)], remote).unsignalled());
        }
    }
    end.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
    assert_eq!(end.received.any()?.status, IBV_WC_WR_FLUSH_ERR);
    Ok(())
}

fn killing_the_server(guest: &Guest, roles: &Roles, meeting: Meeting) -> Result<()> {
    let [uwarp, siw] = meeting.start(guest, roles)?;
    let (victim, mut survivor) =
        if meeting.server == Stack::Siw { (siw, uwarp) } else { (uwarp, siw) };
    survivor.wait_for_output(CONNECTED)?;
    victim.signal(Signal::SIGKILL)?;
    survivor.succeed().map(drop)
}
