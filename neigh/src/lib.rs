//! A route and neighbour cache that tells when a flow's path changes.

mod dst;

pub use dst::{Dst, IfIndex, Mac, Mtu};
