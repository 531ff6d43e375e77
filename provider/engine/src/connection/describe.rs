//! A connection's terms, as the log and the status give them.

use control::status::Mpa;
use iwarp::Agreement;

pub(crate) fn mpa(terms: &Agreement) -> Mpa {
    Mpa {
        revision: terms.revision as u8,
        crc: terms.crc,
        markers_out: terms.markers_out,
        markers_in: terms.markers_in,
        peer_to_peer: terms.rtr.is_some(),
        large_fpdus: terms.large_fpdus,
        ird: terms.ird.into(),
        ord: terms.ord.into(),
    }
}
