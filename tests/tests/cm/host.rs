//! The host's sysctls that say which ports an id gets.

use std::collections::BTreeSet;

use crate::prelude::*;

const AFONLY: u32 = 2;

/// [`alone`] has given this process a network namespace of its own.
fn sysctl(name: &str, value: &str) -> Result<()> {
    Ok(std::fs::write(format!("/proc/sys/net/{name}"), value)?)
}

#[test]
fn automatic_ports_come_from_the_hosts_range_and_skip_its_reserved_ports() -> Result<()> {
    alone(|| {
        let channel = Channel::new()?;
        for first in [20_000, 21_000] {
            sysctl("ipv4/ip_local_port_range", &format!("{first} {}", first + 9))?;
            sysctl("ipv4/ip_local_reserved_ports", &format!("{}-{}", first + 2, first + 5))?;
            std::thread::sleep(A_WHILE);
            let mut ports = BTreeSet::new();
            for _ in 0..3 {
                let listener = channel.listen((Ipv4Addr::LOCALHOST, 0).into())?;
                for id in [listener, channel.resolve(LOOPBACK)?] {
                    ports.extend(id.local().map(|it| it.port().wrapping_sub(first)));
                }
            }
            assert_eq!(ports, [0, 1, 6, 7, 8, 9].into());
            let bound = channel.id()?.bind((Ipv4Addr::LOCALHOST, 0).into());
            assert!(matches!(errno(bound), EADDRINUSE | libc::EADDRNOTAVAIL));
            channel.listen((Ipv4Addr::LOCALHOST, first + 2).into())?;
        }
        Ok(())
    })
}

#[test]
fn bindv6only_decides_for_an_id_that_has_not_set_afonly() -> Result<()> {
    alone(|| {
        sysctl("ipv6/bindv6only", "1")?;
        let listening = Channel::new()?;
        listening.listen((Ipv6Addr::UNSPECIFIED, PORT).into())?;
        reach((Ipv6Addr::LOCALHOST, PORT).into(), &listening)?;
        is_refused(LOOPBACK)?;
        TcpListener::bind(LOOPBACK)?;

        let both = listening.id()?;
        both.set_option(AFONLY, 0i32)?;
        both.bind((Ipv6Addr::UNSPECIFIED, PORT + 1).into()).and(both.listen(0))?;
        reach((Ipv4Addr::LOCALHOST, PORT + 1).into(), &listening).map(drop)
    })
}
