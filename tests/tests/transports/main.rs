//! Kernel sockets beside our own TCP: the choice between them, and the networks that need one.

mod containers;
mod delivery;
mod guest;
mod ipsec;
mod mixed;
mod nat;
mod tunnels;

/// What every test here uses.
mod prelude {
    pub(crate) use std::net::{IpAddr, SocketAddr};

    pub(crate) use anyhow::{Context, ensure};
    pub(crate) use control::Transport;
    pub(crate) use uwarp_tests::*;

    /// Checks how a process's one connection is carried: on a kernel socket for a reason that has
    /// these words, or else on our own TCP.
    pub(crate) fn is_carried(host: &Host, process: &Process, reason: Option<&str>) -> Result<()> {
        let report = host.reports()?.into_iter().find(|report| report.pid == process.id());
        let connection = report.and_then(|mut it| it.connections.pop()).context("no connection")?;
        let given = connection.transport_reason.as_deref();
        let is_right = match reason {
            Some(words) => {
                connection.transport == Transport::Kernel
                    && given.is_some_and(|it| it.contains(words))
            }
            None => connection.transport == Transport::Own && given.is_none(),
        };
        ensure!(is_right, "expected {reason:?} of {connection:#?}");
        Ok(())
    }

    /// Runs rping from one host to a wildcard listener on another, and checks each end's carrier.
    pub(crate) fn pings(
        [(client, dialler), (server, listener)]: [(&Host, &Uwarp); 2],
        address: IpAddr,
        reasons: [Option<&str>; 2],
    ) -> Result<()> {
        let any = if address.is_ipv4() { "0.0.0.0" } else { "::" };
        let serving = listener.serve(server, &format!("rping -s -V -S 60000 -a {any}"))?;
        let pinging = dialler.spawn(client, &format!("rping -c -V -S 60000 -a {address}"))?;
        progresses(client, &pinging).with_context(|| serving.to_string())?;
        is_carried(client, &pinging, reasons[0]).and(is_carried(server, &serving, reasons[1]))
    }

    /// Waits until a client that checks its pings has had twenty more back.
    pub(crate) fn progresses(host: &Host, client: &Process) -> Result<()> {
        let mut start = None;
        client.wait_for("more pings", || {
            let report = host.reports()?.into_iter().find(|report| report.pid == client.id());
            let received = report.and_then(|it| Some(it.connections.first()?.bytes_received));
            Ok(received.is_some_and(|now| now >= *start.get_or_insert(now) + 20 * 60_000))
        })
    }

    pub(crate) const BY_SETTING: Option<&str> = Some("UWARP_TRANSPORT");
    pub(crate) const BY_PATH: Option<&str> = Some("not plain Ethernet");
}
