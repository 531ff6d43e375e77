//! What only the guest's kernel has: WireGuard, ipvlan, VRFs, ESP and siw.

use crate::prelude::*;
use crate::{ipsec, tunnels};

/// Runs a whole test on the guest's kernel.
fn in_guest(modules: &str, test: impl Fn() -> Result<()>) -> Result<()> {
    let roles = Roles::new(&[("test", &test)]);
    Guest::take()?
        .run(&format!("modprobe --all veth {modules} && {}", roles.line("test")?))
        .map(drop)
}

fn between(client: &Host, server: &Host, address: IpAddr, reason: Option<&str>) -> Result<()> {
    pings([(client, &uwarp()), (server, &uwarp())], address, [reason; 2])
}

#[test]
fn wireguard_carries_connections() -> Result<()> {
    in_guest("wireguard", || {
        let (net, dir) = (Pair::new()?, public_dir()?);
        let key = |side| dir.path().join(format!("key{side}")).display().to_string();
        let make = |side| format!("sh -ec 'wg genkey | tee {} | wg pubkey'", key(side));
        let public = [net.client.run(&make(0))?, net.client.run(&make(1))?];
        for (side, (host, peer)) in
            [(&net.client, Pair::SERVER), (&net.server, Pair::CLIENT)].into_iter().enumerate()
        {
            host.ip("link add tunnel type wireguard")?;
            host.run(&format!(
                "wg set tunnel listen-port 51820 private-key {} peer {} endpoint {}:51820 \
                 allowed-ips 0.0.0.0/0,::/0",
                key(side),
                public[1 - side].trim(),
                peer.v4
            ))?;
            tunnels::configure(host, &tunnels::ENDS[side])?;
        }
        let far = tunnels::ENDS[1];
        between(&net.client, &net.server, far.v4.into(), BY_PATH)?;
        between(&net.client, &net.server, far.v6.into(), BY_PATH)
    })
}

#[test]
fn ipvlan_carries_connections_in_each_mode() -> Result<()> {
    in_guest("ipvlan", || {
        for (mode, reason) in [("l2", None), ("l3", None), ("l3s", BY_PATH)] {
            let (net, pod, nic) = (Pair::new()?, Host::new("pod")?, Nic::new("pod0", 1, 2));
            let resident = pod.spawn("sleep 1h")?;
            net.server.ip(&format!(
                "link add pod0 link eth0 netns {} type ipvlan mode {mode}",
                resident.id()
            ))?;
            tunnels::configure(&pod, &nic)?;
            pod.ip("route add default dev pod0")?;
            let via = if mode == "l2" {
                "dev eth0".to_owned()
            } else {
                format!("via {}", Pair::SERVER.v4)
            };
            net.client.ip(&format!("route add {} {via}", nic.v4))?;
            let (outside, inside) = ((&net.client, &uwarp()), (&pod, &uwarp()));
            pings([outside, inside], nic.v4.into(), [None, reason])
                .and_then(|()| pings([inside, outside], Pair::CLIENT.v4.into(), [reason, None]))
                .context(mode)?;
        }
        Ok(())
    })
}

#[test]
fn a_vrf_is_entered_by_its_address_or_by_the_process() -> Result<()> {
    in_guest("vrf", || {
        let net = Pair::new()?;
        for host in [&net.client, &net.server] {
            host.ip("link add red up type vrf table 10\nlink set eth0 master red")?;
        }
        let by_address = Pings { count: 20, ..Pings::to(Pair::SERVER.v4) };
        let mut server = uwarp().serve(&net.server, &by_address.server())?;
        let client = format!("{} -I {}", by_address.client(), Pair::CLIENT.v4);
        by_address.check(&uwarp().spawn(&net.client, &client)?.succeed_with(&mut server)?)?;

        // The host's own sysfs hides the cgroups that `ip vrf` needs.
        let inside = uwarp().through(
            r#"sh -ec 'mount -t cgroup2 none /sys/fs/cgroup; exec ip vrf exec red "$@"' sh"#,
        );
        let ends = [(&net.client, &inside), (&net.server, &inside)];
        pings(ends, Pair::SERVER.v4.into(), [Some("VRF"); 2])
    })
}

#[test]
fn ipsec_encrypts_connections() -> Result<()> {
    in_guest("xfrm_user esp4 esp6", || Family::BOTH.into_iter().try_for_each(ipsec::is_encrypted))
}

/// With no offloads siw sees each segment by itself, and takes a cut in a trailer for a bad CRC.
#[test]
fn siw_is_the_peer_of_a_kernel_socket_in_both_roles() -> Result<()> {
    let guest = Guest::take()?;
    guest.turn_offloads_off()?;
    guest.run("echo 4096 4194304 4194304 > /proc/sys/net/ipv4/tcp_wmem")?;
    let patient = |process: Process| process.within(std::time::Duration::from_mins(3));

    let to_siw = Pings { size: 60_001, count: 30, ..Pings::to(Guest::SIW.v4) };
    let mut server = guest.serve(&to_siw.server())?;
    let client = kernel_tcp().spawn(&guest.host, &to_siw.client())?;
    to_siw.check(&patient(client).succeed_with(&mut server)?)?;

    let from_siw = Pings { address: Guest::HOST.v6.into(), ..to_siw };
    let mut server = patient(kernel_tcp().serve(&guest.host, &from_siw.server())?);
    from_siw.check(&guest.spawn(&from_siw.client())?.succeed_with(&mut server)?)?;

    // The server listens twice, and under emulation the client must not be refused in between.
    guest.lan().discard(&["tcp flags rst tcp sequence 0"])?;
    // Odd sizes put a pad in each message, and the flood fills siw's window.
    let line = "ib_write_bw -R -F -s 30001 -n 1000";
    let mut server = guest.serve(line)?;
    let client = kernel_tcp().spawn(&guest.host, &format!("{line} {}", Guest::SIW.v4))?;
    let output = patient(client).succeed_with(&mut server)?;
    ensure!(perftest::bandwidths(&output)?[0].average > 0.0, "{output}");
    Ok(())
}
