//! Which interfaces can carry RDMA, and whether their offloads let them do it fast.

use neigh::{Interface, Medium, Tracker};

use super::Finding;
use crate::programs;

/// ethtool's long and short names for what spares uwarp work on each segment.
const OFFLOADS: [(&str, &str); 3] =
    [("tx-checksumming", "tx"), ("scatter-gather", "sg"), ("tcp-segmentation-offload", "tso")];

pub(super) fn check() -> Vec<Finding> {
    let tracker = match Tracker::new() {
        Ok(tracker) => tracker,
        Err(error) => {
            return vec![Finding::warning(format!("cannot list them: {error}"), "see above")];
        }
    };
    let mut usable: Vec<_> = (tracker.interfaces())
        .filter(|nic| nic.up && nic.medium == Medium::Ethernet && nic.master.is_none())
        .collect();
    if usable.is_empty() {
        let fact = "no Ethernet interface is up, so only this host can be reached";
        return vec![Finding::warning(fact, "bring one up; tunnels without Ethernet do not serve")];
    }
    usable.sort_by_key(|nic| &nic.name);
    usable.into_iter().map(offloads).collect()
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
