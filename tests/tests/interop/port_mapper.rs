//! rdma-core's own port mapper, with a siw that lets it move listeners as a NIC's driver does.

use anyhow::ensure;
use uwarp_tests::*;

use crate::meeting::{Meeting, Stack};

/// The guest with that siw and `iwpmd`, until dropped.
struct Mapped<'a> {
    guest: &'a Guest,
    iwpmd: Option<Process>,
}

fn swap_siw(guest: &Guest, load: &str) -> Result<String> {
    guest.run(&format!(
        "rdma link del siw0; rmmod siw; {load} && rdma link add siw0 type siw netdev eth0"
    ))
}

impl<'a> Mapped<'a> {
    fn start(guest: &'a Guest) -> Result<Self> {
        let mut mapped = Self { guest, iwpmd: None };
        swap_siw(guest, "insmod /usr/lib/modules/siw-mapped.ko")?;
        let iwpmd = mapped.iwpmd.insert(guest.spawn("exec /run/guest/iwpmd --systemd")?);
        // Its threads start once it has all its sockets.
        let ready = "(($(ls /proc/$(busybox pidof iwpmd)/task | wc -l) == 3))";
        iwpmd.wait_for("its threads", || Ok(guest.run(ready).is_ok()))?;
        Ok(mapped)
    }
}

impl Drop for Mapped<'_> {
    fn drop(&mut self) {
        self.iwpmd = None;
        _ = swap_siw(self.guest, "modprobe siw");
    }
}

#[test]
fn rping_finds_its_server_through_iwpmd_in_both_directions() -> Result<()> {
    let guest = Guest::take()?;
    let _mapped = Mapped::start(&guest)?;
    for meeting in Meeting::all().filter(|it| it.crc) {
        let pings = Pings { count: 10, ..Pings::to(meeting.address()) };
        let tap = Tap::start(&guest.host, "eth0", Tap::HEADERS)?;
        let server = meeting.serve(&guest, &pings.server())?;
        pings.check(&meeting.join(&guest, server, &pings.client())?)?;
        let capture = Capture::finish(tap)?;

        let mut segments = capture.segments().into_iter();
        let request = segments.rfind(|it| it.payload.starts_with(b"MPA ID Req"));
        let moved = request.is_some_and(|it| it.to.port() != pings.port);
        ensure!(moved == (meeting.server == Stack::Siw), "{meeting:?}: moved is {moved}");
        // The first digit is the kind: a request, an accept and its acknowledgement.
        let payloads = capture.field("udp.port == 3935 && !icmp && !icmpv6", "udp.payload")?;
        let kinds: String = payloads.iter().map(|it| &it[..1]).collect();
        ensure!(kinds.starts_with('0') && kinds.contains('1'), "{meeting:?}: {kinds}");
        ensure!(kinds.contains('2'), "{meeting:?}: no acknowledgement in {kinds}");
    }
    Ok(())
}
