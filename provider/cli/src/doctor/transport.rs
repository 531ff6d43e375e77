//! Which TCP would carry connections, and what of the host's our own would bypass.

use control::{Fallback, NEEDS_CAP_NET_RAW, Transport};
use neigh::Tracker;
use rustix::net::{AddressFamily, SocketType, socket};

use super::Finding;

/// Why no connection would be on our own TCP, if none would.
pub(super) fn fallback(wanted: Option<Transport>) -> Option<Fallback> {
    let packet_socket = || socket(AddressFamily::PACKET, SocketType::RAW, None);
    Fallback::of_process(wanted).or_else(|| packet_socket().err().map(|_| Fallback::NoPacketSocket))
}

pub(super) fn privilege(wanted: Option<Transport>, fallback: Option<Fallback>) -> Finding {
    match (fallback, wanted) {
        (None, _) => Finding::Fine("may open packet sockets, for its own TCP".into()),
        (Some(reason), Some(Transport::Own)) => Finding::failure(
            format!("UWARP_TRANSPORT is own, but {reason}"),
            if reason == Fallback::Privilege { NEEDS_CAP_NET_RAW } else { "unset UWARP_TRANSPORT" },
        ),
        (Some(reason), _) => Finding::Fine(format!("uses kernel sockets, since {reason}")),
    }
}

pub(super) fn ipsec(wanted: Option<Transport>) -> Finding {
    let count = Tracker::new().ok().and_then(|mut it| it.ipsec_selectors().map(<[_]>::len));
    let remedy = "set UWARP_TRANSPORT=kernel";
    match count {
        Some(0) => Finding::Fine("no policy covers TCP".into()),
        Some(count) if wanted == Some(Transport::Own) => Finding::warning(
            format!("policies cover TCP ({count}), and their flows are refused"),
            remedy,
        ),
        Some(count) => Finding::warning(
            format!("policies cover TCP ({count}), so their flows take kernel sockets"),
            format!("for a program that has CAP_NET_RAW and lacks CAP_NET_ADMIN, {remedy}"),
        ),
        None => Finding::warning(
            "cannot read the policies, which uwarp's own TCP would then bypass",
            format!("if the host uses IPsec, grant CAP_NET_ADMIN or {remedy}"),
        ),
    }
}
