//! Carries out the orders of `uwarp fault`.

use control::status::Order;

use super::network::Network;
use crate::faults;

pub(super) fn obey(network: &Network, Order { faults: list, reset }: Order) {
    match list.map(|list| list.parse()) {
        Some(Ok(list)) => faults::replace(list),
        // The command may be newer than this library.
        Some(Err(error)) => return log::warn!("ignoring an order of `uwarp fault`: {error}"),
        None => {}
    }
    if reset {
        network.connections.inject_resets();
    }
}
