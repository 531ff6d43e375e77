//! Many connections at once, and many that come and go.

use std::{process, thread};

use uwarp_tests::wait_until;

use crate::prelude::*;

fn all_connect_at_once(count: usize) -> Result<()> {
    let roles = Roles::new(&[("server", &serve_all), ("client", &|| visit(count))]);
    Placement::ALL.into_iter().try_for_each(|address| {
        let net = Placement::new(address)?;
        let server = roles.serve(&net.uwarp(), net.server(), "server")?;
        let client = roles.spawn(&net.uwarp(), net.client(), "client")?;
        let start = Instant::now();
        let outcome = client.within(Duration::from_mins(5)).succeed();
        outcome.with_context(|| format!("over {address}: {server}"))?;
        println!("The client took {:?} over {address}.", start.elapsed());
        server.wait_for("its connections to end", || Ok(connections(net.server())?.is_empty()))
    })
}

#[test]
fn a_thousand_connections_open_at_once_and_all_carry_data() -> Result<()> {
    all_connect_at_once(1000)
}

#[test]
#[ignore = "needs a limit of over 10,000 descriptors"]
fn soak_ten_thousand_connections_open_at_once_and_all_carry_data() -> Result<()> {
    all_connect_at_once(10_000)
}

#[test]
fn thousands_of_connections_come_and_go_and_leak_nothing() -> Result<()> {
    const CYCLES: usize = 3000;
    /// Tables keep the size that the most connections in TIME-WAIT at one time gave them.
    const TABLES: usize = 512 << 10;
    alone(|| {
        let address = (Pair::CLIENT.v4, PORT).into();
        let (server, mut crowd) = (Crowd::new()?, Crowd::new()?);
        thread::spawn(move || server.serve(address).expect("the server runs"));
        let held = || Usage::of(process::id()).map(|usage| (usage.descriptors, usage.ports));
        wait_until("the listener", || {
            Ok(!Host::here().reports()?.iter().all(|r| r.listeners.is_empty()))
        })?;
        let idle = held()?;
        let mut heap_after_cycles = || -> Result<usize> {
            crowd.cycle(address, CYCLES)?;
            wait_until("descriptors and ports to be freed", || {
                held().map(|now| now.0 <= idle.0 && now.1 == idle.1)
            })?;
            wait_until("connections to be freed", || Ok(connections(&Host::here())?.is_empty()))?;
            let heap = ffi!(libc::mallinfo2());
            Ok(heap.uordblks + heap.hblkhd)
        };
        let (first, second) = (heap_after_cycles()?, heap_after_cycles()?);
        ensure!(second < first + TABLES, "the heap grew from {first} to {second} bytes");
        Ok(())
    })
}
