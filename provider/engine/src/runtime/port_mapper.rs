//! Carries the port mapper's messages in UDP frames, between the frame port and the endpoint.

use std::net::SocketAddr;

use iwarp::port_mapper::{Message, PORT};
use neigh::{IfIndex, Mac};
use tcp_offload::{Datagram, Tuple, Udp};

use super::connection::Data;
use super::connections::Connections;
use crate::connection::{Connection, Route};

/// Linux's default.
const HOP_LIMIT: u8 = 64;

/// Takes in a datagram, or the news that one of ours was not delivered.
#[cold]
pub(super) fn handle_udp(
    Connections { data, control }: &Connections,
    udp: Udp<'_>,
    interface: IfIndex,
) {
    let read = |Datagram { tuple, payload }| {
        let payload = Some(payload).filter(|_| tuple.local.port() == PORT)?;
        Message::parse(payload).inspect_err(|error| log::debug!("{}: {error}", tuple.remote)).ok()
    };
    match udp {
        Udp::Datagram { datagram, source_mac, destination_mac } => {
            let tuple = datagram.tuple;
            let reply = read(datagram).and_then(|message| {
                control
                    .step(|endpoint, _| endpoint.handle_mapper_message(&message, tuple, interface))
            });
            if let Some(reply) = reply {
                send(data, &reply, tuple, interface, [destination_mac, source_mac]);
            }
        }
        Udp::Undelivered(datagram) => {
            if let Some(message) = read(datagram) {
                control.step(|endpoint, now| endpoint.handle_undelivered(&message, now));
            }
        }
        _ => {}
    }
}

/// Sends a request by a connection's path. It goes from the mappers' own port, which is the one
/// that the frame filter lets through.
pub(super) fn ask(data: &Data, connection: &Connection, request: &Message) {
    let Some(dst) = connection.tcp().route().and_then(Route::usable) else { return };
    let Tuple { local, remote } = connection.tcp().tuple();
    let [local, remote] = [local, remote].map(|end| SocketAddr::new(end.ip(), PORT));
    send(data, request, Tuple { local, remote }, dst.interface, [dst.source_mac, dst.next_hop_mac]);
}

/// Whoever waits for a message that is lost asks again.
fn send(data: &Data, message: &Message, tuple: Tuple, interface: IfIndex, [from, to]: [Mac; 2]) {
    let frame = Datagram { tuple, payload: &message.to_bytes() }.frame(from, to, HOP_LIMIT);
    if let Some(Err(error)) = frame.map(|frame| data.port.send_whole(interface, &frame)) {
        log::debug!("cannot send to the port mapper at {}: {error}", tuple.remote);
    }
}
