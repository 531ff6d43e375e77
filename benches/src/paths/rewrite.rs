//! How soon idle connections have a new header after their route is replaced.

use std::collections::HashSet;
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use lab::{Family, Routed, Tap};
use uwarp_tests::changes::{Scene, Side};
use uwarp_tests::client::{Crowd, PORT};
use uwarp_tests::{Capture, own_tcp};

use super::{MILLISECONDS, milliseconds};
use crate::probes;
use crate::report::{Goal, Row, Table};
use crate::samples::Samples;

const CROWD: usize = 10_000;
const BATCH: usize = 100;
const ROUNDS: usize = 5;
const READY: &str = "connected";

/// In milliseconds.
struct Times {
    /// From the command to the first frame with the new header.
    first_frame: f64,
    /// From the first connection's rewrite to the last one's.
    rewriting: f64,
    /// From the command until every connection has sent such a frame.
    last_frame: f64,
}

pub(super) fn measure() -> Table {
    let failed = |error| [Err(error)].into_iter().collect();
    let [one, crowd] = [1, CROWD].map(|count| rounds(count).unwrap_or_else(failed));
    let rows = vec![
        Row::new("Route change to first frame", MILLISECONDS, one.map(|it| it.first_frame))
            .aim(Goal::AtMost(1.0)),
        Row::new("Rewriting 10,000 connections", MILLISECONDS, crowd.map(|it| it.rewriting))
            .aim(Goal::AtMost(10.0)),
        Row::new("Until all 10,000 have sent a frame", MILLISECONDS, crowd.map(|it| it.last_frame)),
    ];
    let method = format!(
        "The route of idle connections is replaced {ROUNDS} times. Frames are timed by a capture, \
         from just before a running `ip` gets the command, which is earlier than the netlink \
         event. Rewriting runs from the first connection's change to the last one's, as \
         `uwarp status` gives them in whole milliseconds. Idle connections then send a few at \
         a time, so that they hold up no busy one."
    );
    Table { title: "Rewriting headers", method, rows }
}

/// Makes `count` connections, or with `None` accepts them, and holds them until it is killed.
pub(crate) fn idle(count: Option<usize>) -> Result<()> {
    let (mut crowd, address) = (Crowd::new()?, (Routed::SERVER.v4, PORT).into());
    let Some(count) = count else { return crowd.serve(address) };
    (0..count)
        .step_by(BATCH)
        .try_for_each(|made| crowd.connect(address, BATCH.min(count - made)))?;
    println!("{READY}");
    loop {
        thread::park();
    }
}

fn rounds(count: usize) -> Result<Samples<Times>> {
    let mut scene = Scene::new(Family::V4, Side::Active)?;
    let line = probes::line("idle")?;
    let _server = own_tcp().serve(&scene.net.server, &line)?;
    let client = own_tcp().spawn(&scene.net.client, &format!("{line} {count}"))?;
    client.wait_for_output(READY)?;
    Ok((1..=ROUNDS).map(|round| reroute(&mut scene, count, round)).collect())
}

fn reroute(scene: &mut Scene, count: usize, round: usize) -> Result<Times> {
    let gateway = Routed::CLIENT_GATEWAYS[round % 2];
    let tap = Tap::start(&scene.net.client, "eth0", Tap::HEADERS)?;
    let command = format!("subject route replace default via {}", gateway.v4);
    let start = SystemTime::now();
    scene.play(&[&command])?;
    // Asking for the status any sooner would disturb what it measures.
    thread::sleep(Duration::from_millis(20) + Duration::from_micros(280) * count as u32);
    let capture = Capture::finish(tap)?;

    let mut ports = HashSet::new();
    let times: Vec<_> = (capture.frames().iter())
        .filter(|frame| frame.bytes.starts_with(&gateway.mac.0))
        .filter(|frame| source_port(&frame.bytes).is_some_and(|port| ports.insert(port)))
        .map(|frame| frame.time.duration_since(start).map(milliseconds))
        .collect::<Result<_, _>>()?;
    ensure!(times.len() == count, "only {} connections sent the new header", times.len());

    let report = scene.net.client.reports()?.pop().context("no status")?;
    ensure!(
        report.connections.iter().all(|it| it.dst_changes == round as u64),
        "a change is amiss"
    );
    let ages = report.connections.iter().filter_map(|it| Some(it.last_dst_change.as_ref()?.age_ms));
    let (newest, oldest) = ages.clone().min().zip(ages.max()).context("no change")?;
    let rewriting = (oldest - newest) as f64;
    Ok(Times { first_frame: times[0], rewriting, last_frame: times[count - 1] })
}

/// Of a TCP segment in an IPv4 packet with no options.
fn source_port(frame: &[u8]) -> Option<u16> {
    match *frame.get(12..36)? {
        [0x08, 0x00, _, _, _, _, _, _, _, _, _, 6, .., high, low] => {
            Some(u16::from_be_bytes([high, low]))
        }
        _ => None,
    }
}
