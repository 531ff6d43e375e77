//! A link's line in `uwarp status`.

use clock::Instant;
use control::status::{Connection, DstChange, Mpa, Path};
use neigh::IfIndex;

use super::Link;
use crate::QpState;

impl Link {
    pub(in crate::net) fn report(
        &self,
        name: impl Fn(IfIndex) -> String,
        now: Instant,
    ) -> Connection {
        let state = self.lock();
        let tcp = state.session.tcp.info();
        let queues = state.attachment.as_ref().map(|attachment| &attachment.queues);
        Connection {
            local: self.tuple.local,
            remote: self.tuple.remote,
            qp_num: queues.map(|queues| queues.number.0),
            qp_state: queues.map(|queues| verbs_name(queues.state.load()).to_owned()),
            tcp_state: tcp.state.to_string(),
            mpa: state.session.agreement().map(|terms| Mpa {
                revision: terms.revision as u8,
                crc: terms.crc,
                markers_out: terms.markers_out,
                markers_in: terms.markers_in,
                peer_to_peer: terms.rtr.is_some(),
                large_fpdus: terms.large_fpdus,
                ird: terms.ird.into(),
                ord: terms.ord.into(),
            }),
            path: state.route.usable().map(|dst| Path {
                interface: name(dst.interface),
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
            dst_changes: state.route.changes,
            last_dst_change: state.route.last_change.map(|(cause, at)| DstChange {
                cause: cause.to_string(),
                age_ms: (now - at).as_millis() as u64,
            }),
        }
    }
}

fn verbs_name(state: QpState) -> &'static str {
    match state {
        QpState::Reset => "RESET",
        QpState::Init => "INIT",
        QpState::ReadyToReceive => "RTR",
        QpState::ReadyToSend => "RTS",
        QpState::Closing => "SQD",
        QpState::Error => "ERR",
    }
}
