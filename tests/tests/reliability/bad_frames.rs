//! Frames that are damaged, meant for others, or from peers that are not allowed change nothing.

use uwarp_tests::Uwarp;

use crate::forger::{Forger, HALF_A_REQUEST, IP, Segment, TCP};
use crate::prelude::*;

const STATION: u8 = 100;

/// Sends `frames` and then a good SYN, which alone must open a connection.
fn only_a_good_syn_counts(uwarp: &Uwarp, frames: &[Vec<u8>]) -> Result<()> {
    let roles = Roles::new(&[("server", &serve_all)]);
    let net = Pair::new()?;
    let _server = roles.serve(uwarp, &net.server, "server")?;
    let (mut forger, good) = (Forger::new(&net)?, Segment::syn(STATION, 1));
    frames.iter().chain([&good.frame()]).try_for_each(|frame| forger.send(frame))?;
    assert_eq!(eventually("a SYN-ACK", || forger.next_answer())?.from, good.from);
    let peers: Vec<_> = connections(&net.server)?.iter().map(|known| known.remote).collect();
    assert_eq!(peers, [good.from.into()]);
    Ok(())
}

fn edited(segment: Segment, edit: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let mut frame = segment.frame();
    edit(&mut frame);
    frame
}

#[test]
fn frames_for_other_macs_or_addresses_are_ignored() -> Result<()> {
    let to_mac =
        |port, mac: [u8; 6]| edited(Segment::syn(STATION, port), |f| f[..6].copy_from_slice(&mac));
    let to_address = |port, address: [u8; 4]| {
        let mut syn = Segment::syn(STATION, port);
        syn.to = address.into();
        syn.frame()
    };
    let frames = [
        to_mac(2, [2, 0, 0, 0, 0, 99]),
        to_mac(3, [0xff; 6]),
        to_mac(4, [1, 0, 0x5e, 0, 0, 1]),
        to_address(5, [192, 0, 2, 99]),
        to_address(6, [192, 0, 2, 255]),
        to_address(7, [198, 51, 100, 2]),
        to_address(8, [127, 0, 0, 1]),
    ];
    only_a_good_syn_counts(&own_tcp(), &frames)
}

#[test]
fn a_syn_with_a_wrong_checksum_is_dropped() -> Result<()> {
    let (ip_checksum, tcp_checksum, window) = (IP + 10, TCP + 16, TCP + 14);
    let flip = |at: usize| edited(Segment::syn(STATION, at as u16), |frame| frame[at] ^= 1);
    only_a_good_syn_counts(&own_tcp(), &[ip_checksum, tcp_checksum, window].map(flip))
}

#[test]
fn data_with_a_wrong_checksum_is_dropped_and_its_good_copy_is_taken() -> Result<()> {
    let roles = Roles::new(&[("server", &serve_all)]);
    let net = Pair::new()?;
    let _server = roles.serve(&own_tcp(), &net.server, "server")?;
    let mut forger = Forger::new(&net)?;
    forger.send(&Segment::syn(STATION, 1).frame())?;
    let data = eventually("a SYN-ACK", || forger.next_answer())?;
    // Frames are read in order, so the answer to a later SYN shows that this one has been.
    let mut received_after = |frame: &[u8], later_port| -> Result<u64> {
        let later = Segment::syn(STATION, later_port);
        forger.send(frame).and(forger.send(&later.frame()))?;
        eventually("a SYN-ACK", || Ok(forger.next_answer()?.filter(|s| s.from == later.from)))?;
        Ok(connections(&net.server)?.iter().map(|known| known.bytes_received).sum())
    };
    assert_eq!(received_after(&edited(data, |frame| frame[TCP + 20] ^= 1), 2)?, 0);
    assert_eq!(received_after(&data.frame(), 3)?, HALF_A_REQUEST.len() as u64);
    Ok(())
}

#[test]
fn a_listener_ignores_peers_outside_the_allowed_networks() -> Result<()> {
    let restricted = own_tcp().with("UWARP_ALLOW", "2001:db8::/32, 192.0.2.96/28");
    only_a_good_syn_counts(&restricted, &[95, 112].map(|station| Segment::syn(station, 2).frame()))
}

#[test]
fn a_client_connects_only_to_the_allowed_networks() -> Result<()> {
    let client = || {
        let id = Channel::new()?.id()?;
        assert_eq!(errno(id.resolve_address(None, (Pair::SERVER.v6, PORT).into())), libc::EACCES);
        visit(1)
    };
    let roles = Roles::new(&[("server", &serve_all), ("client", &client)]);
    let (net, restricted) = (Pair::new()?, own_tcp().with("UWARP_ALLOW", "192.0.2.0/24"));
    let _server = roles.serve(&restricted, &net.server, "server")?;
    roles.spawn(&restricted, &net.client, "client")?.succeed().map(drop)
}

#[test]
fn a_listener_ignores_its_own_host_if_that_is_not_allowed() -> Result<()> {
    let roles = Roles::new(&[("server", &serve_all)]);
    Placement::each(&Placement::ONE_HOST, |net| {
        let restricted =
            net.uwarp().with("UWARP_ALLOW", "198.51.100.0/24").with("UWARP_LOG", "warn");
        let server = roles.serve(&restricted, net.server(), "server")?;
        let address = (net.address, PORT).into();
        let attempt = || Ok(std::net::TcpStream::connect_timeout(&address, A_WHILE));
        assert_eq!(net.client().enter(attempt)?.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
        server.wait_for_output("which UWARP_ALLOW leaves out")?;
        ensure!(connections(net.server())?.is_empty(), "it has a connection");
        Ok(())
    })
}
