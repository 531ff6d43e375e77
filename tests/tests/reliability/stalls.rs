//! Connections that get no receives cannot take the memory that the others need.

use uwarp_tests::{Switch, wait_until};

use crate::prelude::*;

/// Their windows of 8 MiB add up to more than the process's budget.
const STALLED: usize = 36;
const MESSAGE: usize = 1 << 20;
const MESSAGES: usize = 16;

fn server() -> Result<()> {
    let listening = Channel::new()?;
    listening.listen(SERVER)?;
    loop {
        let mut end = End::new(Setup::default())?;
        end.answer(&listening, &end.memory.remote(0).to_bytes())?;
    }
}

fn client() -> Result<()> {
    let (end, remote) = transfer::connect(SERVER)?;
    for _ in 0..STALLED {
        let (stalled, _) = transfer::connect(SERVER)?;
        stalled.qp.post(Work::send(&[stalled.memory.sge(0..MESSAGE); 16]))?;
    }
    wait_until("the windows to shut", || {
        let shut = connections(&Host::here())?.iter().filter(|it| it.send_window == 0).count();
        Ok(shut == STALLED)
    })?;
    ffi!(libc::raise(libc::SIGSTOP));

    let bytes_sent = || Host::here().traffic(Pair::CLIENT.name).map(|it| it.sent as usize);
    let before = bytes_sent()?;
    for _ in 0..MESSAGES {
        end.perform(Work::write(&[end.memory.sge(0..MESSAGE)], remote))?;
    }
    // With no memory for what follows a gap, each loss has the whole window sent again.
    let resent = bytes_sent()? - before - MESSAGES * MESSAGE;
    println!("{resent} bytes were headers or were sent again");
    ensure!(resent < MESSAGES * MESSAGE / 8, "{resent} bytes were sent again");
    // It finds no receive, and so completes only if the server keeps it.
    end.perform(Work::send(&[end.memory.sge(0..64 << 10)])).map(drop)
}

#[test]
fn stalled_connections_leave_another_the_memory_to_recover_from_loss_and_to_stall() -> Result<()> {
    let roles = Roles::new(&[("server", &server), ("client", &client)]);
    let (mut lan, near, far) = (Switch::new()?, Host::new("client")?, Host::new("server")?);
    lan.plug(&near, &Pair::CLIENT)?;
    lan.plug(&far, &Pair::SERVER)?;
    let _server = roles.serve(&own_tcp(), &far, "server")?;
    let mut client = roles.spawn(&own_tcp(), &near, "client")?;
    client.wait_until_stopped()?;
    near.ip("link set eth0 gso_max_size 8000")?;
    lan.lose(2)?;
    client.signal(Signal::SIGCONT)?;
    println!("{}", client.succeed()?);
    ensure!(lan.lost()? > 0, "nothing was lost");
    Ok(())
}
