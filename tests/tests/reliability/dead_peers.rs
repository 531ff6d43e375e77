//! When a peer ends or falls silent for good, the survivor hears of it and gets its requests back.

use rdma_sys::ibv_event_type::IBV_EVENT_QP_FATAL;
use rdma_sys::ibv_wc_status::IBV_WC_WR_FLUSH_ERR;

use crate::prelude::*;

const READY: &str = "The requests are posted.";

/// What the survivor is doing. Its peer posts no receives, so a Send stalls all that follows it.
#[derive(Clone, Copy)]
enum Waiting {
    /// Only for a message.
    Idly,
    /// For a Read whose request TCP has acknowledged, so that nothing is resent.
    ForARead,
    /// For the peer's window to open.
    ToSend,
}

/// Holds one connection, until `SIGUSR1` has it exit without a word to the library.
fn peer() -> Result<()> {
    extern "C" fn leave(_: i32) {
        std::process::exit(0)
    }
    ffi!(libc::signal(libc::SIGUSR1, leave as extern "C" fn(i32) as usize));
    let _end = transfer::accept(server_address())?;
    loop {
        std::thread::park();
    }
}

fn survivor(waiting: Waiting) -> Result<()> {
    let (end, remote) = transfer::connect(server_address())?;
    end.qp.receive(1, &[])?;
    let flood = [end.memory.sge(0..1 << 20); 16];
    let requests = match waiting {
        Waiting::Idly => vec![],
        Waiting::ForARead => vec![Work::read(&[end.memory.sge(0..8)], remote)],
        Waiting::ToSend => vec![Work::send(&flood), Work::send(&flood).unsignalled()],
    };
    let count = requests.len();
    if count > 0 {
        end.perform(Work::send(&[]))?;
    }
    requests.into_iter().try_for_each(|request| end.qp.post(request))?;
    ensure!(end.sent.stays_empty()? && end.received.poll()?.is_none(), "something completed early");
    println!("{READY}");

    end.events.expect(RDMA_CM_EVENT_DISCONNECTED)?;
    assert_eq!(end.received.any()?.status, IBV_WC_WR_FLUSH_ERR);
    for _ in 0..count {
        assert_eq!(end.sent.any()?.status, IBV_WC_WR_FLUSH_ERR);
    }
    ensure!(end.sent.poll()?.is_none(), "a request completed twice");
    end.destroy()
}

fn outlives(waiting: Waiting) -> Result<()> {
    let roles = Roles::new(&[("peer", &peer), ("survivor", &|| survivor(waiting))]);
    let outlive = |net: &Placement, ending: Signal| {
        let peer = roles.serve(&net.uwarp(), net.server(), "peer")?;
        let mut survivor = roles.spawn(&net.uwarp(), net.client(), "survivor")?;
        survivor.wait_for_output(READY)?;
        peer.signal(ending)?;
        let start = Instant::now();
        survivor.succeed().with_context(|| format!("after {ending}"))?;
        println!("{ending} at {}: the survivor took {:?}", net.address, start.elapsed());
        Ok(())
    };
    Placement::each(&Placement::ALL, |net| outlive(net, Signal::SIGKILL))?;
    Placement::each(&Placement::ALL, |net| outlive(net, Signal::SIGUSR1))
}

#[test]
fn an_idle_end_is_disconnected_when_its_peer_is_killed_or_exits() -> Result<()> {
    outlives(Waiting::Idly)
}

#[test]
fn an_unanswered_read_is_flushed_when_the_peer_is_killed_or_exits() -> Result<()> {
    outlives(Waiting::ForARead)
}

#[test]
fn sends_behind_a_shut_window_are_flushed_when_the_peer_is_killed_or_exits() -> Result<()> {
    outlives(Waiting::ToSend)
}

/// The default is longer than a role waits, so only the setting can pass this.
#[test]
fn a_silent_peer_is_given_up_after_the_configured_timeout() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let writer = || {
        let (end, remote) = transfer::connect(server_address())?;
        let write = || Work::write(&[end.memory.sge(0..8)], remote);
        end.perform(write())?;
        println!("{READY}");
        loop {
            let start = Instant::now();
            end.qp.post(write())?;
            if end.sent.any()?.status != 0 {
                ensure!(start.elapsed() >= TIMEOUT, "it gave up after {:?}", start.elapsed());
                assert_eq!(async_event()?.0, IBV_EVENT_QP_FATAL);
                return end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop);
            }
        }
    };
    let roles = Roles::new(&[("peer", &peer), ("writer", &writer)]);
    Placement::each(&Placement::ALL, |net| {
        // On a kernel socket, a stopped peer's host goes on answering for it.
        let own = net.uwarp().with("UWARP_TRANSPORT", "own");
        let peer = roles.serve(&own, net.server(), "peer")?;
        let impatient = own.with("UWARP_TIMEOUT", TIMEOUT.as_secs().to_string());
        let mut writer = roles.spawn(&impatient, net.client(), "writer")?;
        writer.wait_for_output(READY)?;
        peer.signal(Signal::SIGSTOP)?;
        writer.succeed().map(drop)
    })
}
