//! Running out of descriptors or memory gives errors, and the engine carries on.

use std::fs::File;

use libc::{EMFILE, ENOMEM};

use crate::prelude::*;

const LOOPBACK: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), PORT);

fn limit(resource: libc::__rlimit_resource_t, most: u64) -> Result<()> {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    Ok(check(ffi!(libc::setrlimit(resource, &raw const limit)))?)
}

/// Takes every descriptor that is left.
fn hoard() -> Result<Vec<File>> {
    limit(libc::RLIMIT_NOFILE, 256)?;
    Ok(std::iter::from_fn(|| File::open("/dev/null").ok()).collect())
}

#[test]
fn without_descriptors_new_objects_fail_and_connections_go_on() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        let (device, channel, hoard) = (context(), Channel::new()?, hoard()?);
        assert_eq!(errno(Channel::new()), EMFILE);
        assert_eq!(errno(Handle::new(ffi!(rdma_sys::ibv_create_comp_channel(device)))), EMFILE);
        assert_eq!(errno(channel.listen(LOOPBACK)), EMFILE);
        let id = channel.id()?;
        assert_eq!(errno(id.resolve_address(None, LOOPBACK)), EMFILE);
        a.greet(&b).and(b.greet(&a))?;

        drop(hoard);
        id.resolve_address(None, LOOPBACK)?;
        channel.expect(RDMA_CM_EVENT_ADDR_RESOLVED)?;
        let (c, d) = connected()?;
        c.greet(&d).and(a.greet(&b))
    })
}

#[test]
fn an_engine_that_fails_at_any_step_of_its_start_can_start_later() -> Result<()> {
    alone(|| {
        // A queue pair would start the engine, but the device must be open.
        Pd::new()?;
        let (listening, mut hoard) = (Channel::new()?, hoard()?);
        let listener = listening.id()?;
        let mut failures = 0;
        while let Err(error) = listener.bind(LOOPBACK) {
            assert_eq!(error.raw_os_error(), Some(EMFILE));
            hoard.pop().context("no number of descriptors is enough")?;
            failures += 1;
        }
        assert!(failures > 1, "the engine had started already");
        drop(hoard);
        listener.listen(0)?;
        let (mut a, mut b) = (End::new(Setup::default())?, End::new(Setup::default())?);
        a.join_at(LOOPBACK, &listening, &mut b)?;
        a.greet(&b)
    })
}

#[test]
fn a_server_without_descriptors_still_accepts() -> Result<()> {
    const FULL: &str = "No descriptor is left.";
    let server = || {
        let (listening, mut end) = (Channel::new()?, End::new(Setup::default())?);
        listening.listen(server_address())?;
        let _hoard = hoard()?;
        println!("{FULL}");
        end.answer(&listening, &end.memory.remote(0).to_bytes())?;
        end.events.expect(RDMA_CM_EVENT_DISCONNECTED).map(drop)
    };
    let roles = Roles::new(&[("server", &server), ("client", &|| visit(1))]);
    Placement::each(&Placement::ALL, |net| {
        let mut server = roles.spawn(&net.uwarp(), net.server(), "server")?;
        server.wait_for_output(FULL)?;
        // Serving the status takes a descriptor, and failing to must not stop the engine.
        assert_eq!(net.server().reports()?, []);
        roles.spawn(&net.uwarp(), net.client(), "client")?.succeed_with(&mut server).map(drop)
    })
}

#[test]
fn a_queue_that_memory_cannot_hold_is_refused() -> Result<()> {
    alone(|| {
        let (a, b) = connected()?;
        limit(libc::RLIMIT_DATA, 64 << 20)?;
        assert_eq!(errno(Cq::new(1 << 22, None)), ENOMEM);
        a.greet(&b)
    })
}
