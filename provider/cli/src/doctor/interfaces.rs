//! Which interfaces can carry RDMA, and whether their offloads let them do it fast.

use control::Transport;
use neigh::{Interface, Medium, Tracker};

use super::Finding;
use crate::programs;

/// ethtool's long and short names for what spares uwarp work on each segment.
const OFFLOADS: [(&str, &str); 3] =
    [("tx-checksumming", "tx"), ("scatter-gather", "sg"), ("tcp-segmentation-offload", "tso")];

pub(super) fn check(wanted: Option<Transport>) -> Vec<Finding> {
    let tracker = match Tracker::new() {
        Ok(tracker) => tracker,
        Err(error) => {
            return vec![Finding::warning(format!("cannot list them: {error}"), "see above")];
        }
    };
    let mut usable: Vec<_> = (tracker.interfaces())
        .filter(|nic| nic.up && nic.medium != Medium::Loopback && nic.master.is_none())
        .collect();
    if usable.is_empty() {
        let fact = "no interface is up but lo, so only this host can be reached";
        return vec![Finding::warning(fact, "bring one up")];
    }
    usable.sort_by_key(|nic| &nic.name);
    let check = |nic: &Interface| match (nic.medium, wanted) {
        (Medium::Ethernet, _) => offloads(nic),
        (_, Some(Transport::Own)) => Finding::warning(
            format!("{} is not plain Ethernet, and is refused", nic.name),
            "unset UWARP_TRANSPORT",
        ),
        _ => Finding::Fine(format!(
            "{}, on kernel sockets, since it is not plain Ethernet",
            nic.name
        )),
    };
    usable.into_iter().map(check).collect()
}

fn offloads(Interface { name, mac, mtu, .. }: &Interface) -> Finding {
    let summary = format!("{name}, {mac}, mtu {}", mtu.0);
    let Some(features) = programs::ask("ethtool", &["--show-features", name]) else {
        return Finding::Fine(format!("{summary} (offloads unchecked, for lack of ethtool)"));
    };
    let off = OFFLOADS.iter().filter(|(long, _)| features.contains(&format!("\n{long}: off")));
    let (long, short): (Vec<_>, Vec<_>) = off.copied().unzip();
    if long.is_empty() {
        return Finding::Fine(format!("{summary}, checksum and segmentation offload"));
    }
    Finding::warning(
        format!("{summary}: bulk transfers are slower without {}", long.join(", ")),
        format!("ethtool -K {name} {} on, if the driver can", short.join(" on ")),
    )
}
