//! What `uwarp status` shows of this process.

use std::collections::HashMap;

use clock::Instant;
use control::Transport;
use control::status::{Connection, DstChange, Path, Report};
use neigh::IfIndex;

use super::connection::State;
use super::inventory::Inventory;
use super::network::Network;
use crate::connection::{Route, mpa};
use crate::faults;

pub(super) fn report(network: &Network, inventory: &Inventory) -> Report {
    let (data, control) = (&*network.connections.data, network.control());
    let (mut names, now) = (HashMap::new(), data.scheduler.now());
    let (mut connections, mut stalled) = (Vec::new(), *data.stalled.lock());
    for shared in data.table.all() {
        let locked = shared.lock(data);
        if !locked.state.connection.has_ended() {
            stalled += locked.state.connection.stalls().total(now);
        }
        let (mut line, interface) = describe(&locked.state, now);
        drop(locked);
        // The endpoint's lock comes before a connection's.
        if let Some((path, index)) = line.path.as_mut().zip(interface) {
            let name = || control.step(|endpoint, _| endpoint.interface_name(index));
            path.interface.clone_from(names.entry(index).or_insert_with(name));
        }
        connections.push(line);
    }
    let listeners = control.step(|endpoint, _| endpoint.report_listeners());
    let (objects, mut counters) = inventory.report(&data.regions);
    counters.stalled_ms = stalled.as_millis() as u64;
    counters.ring_drops = data.port.ring_drops();
    let (objects, counters) = (Some(objects), Some(counters));
    let faults = faults::plan().map(|plan| plan.faults.to_string());
    let (pid, strict) = (std::process::id(), data.settings.strict);
    Report { pid, listeners, connections, objects, counters, faults, strict }
}

/// A connection's line, and the interface whose name that still lacks.
fn describe(state: &State, now: Instant) -> (Connection, Option<IfIndex>) {
    let connection = &state.connection;
    let (tuple, tcp, route) =
        (connection.tcp().tuple(), connection.tcp().info(), connection.tcp().route());
    let (dst, fallback) = (route.and_then(Route::usable), connection.tcp().fallback());
    let queues = state.attachment.as_ref().map(|attachment| &attachment.queues);
    let line = Connection {
        local: tuple.local,
        remote: tuple.remote,
        qp_num: queues.map(|queues| queues.number.0),
        qp_state: queues.map(|queues| queues.state().verbs_name().to_owned()),
        transport: fallback.map_or(Transport::Own, |_| Transport::Kernel),
        transport_reason: fallback.map(|reason| reason.to_string()),
        tcp_state: tcp.state.to_string(),
        mpa: connection.agreement().map(mpa),
        path: dst.map(|dst| Path {
            interface: String::new(),
            next_hop: dst.next_hop,
            source_mac: dst.source_mac.to_string(),
            next_hop_mac: dst.next_hop_mac.to_string(),
            mtu: dst.mtu.0,
        }),
        rtt_us: (!tcp.srtt.is_zero()).then_some(tcp.srtt.as_micros() as u64),
        congestion_window: tcp.cwnd,
        send_window: tcp.send_window,
        receive_window: tcp.receive_window,
        bytes_sent: tcp.bytes_sent,
        bytes_received: tcp.bytes_received,
        retransmissions: tcp.retransmissions,
        dst_changes: route.map_or(0, |route| route.changes),
        last_dst_change: route.and_then(|route| route.last_change).map(|(cause, at)| DstChange {
            cause: cause.to_string(),
            age_ms: (now - at).as_millis() as u64,
        }),
        stalled_for_ms: connection.stalls().present(now).map(|time| time.as_millis() as u64),
    };
    (line, dst.map(|dst| dst.interface))
}
