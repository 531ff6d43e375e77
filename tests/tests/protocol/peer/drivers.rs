//! The handshakes of two iWARP NICs, as their drivers in Linux 6.12 make them by default.

use anyhow::{Context, Result, ensure};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driver {
    /// Intel's.
    Irdma,
    /// Chelsio's.
    Cxgb4,
}

/// What a driver tells its program about a valid reply.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Accepted { rtr: u32, data: Vec<u8> },
    Rejected(Vec<u8>),
}

impl Driver {
    pub(crate) const BOTH: [Self; 2] = [Self::Irdma, Self::Cxgb4];

    pub(crate) fn request(self, ird: u32, ord: u32) -> Hello {
        let rtr = if self == Self::Irdma { RTR_WRITE | RTR_READ } else { RTR_READ };
        Hello::enhanced(Terms { mode: PEER_TO_PEER | rtr, ird, ord })
    }

    /// Whether a frame's private data, with its IRD and ORD, fits the driver's buffer.
    pub(crate) fn has_room_for(self, hello: &Hello) -> bool {
        let room = if self == Self::Irdma { 512 } else { 256 };
        hello.data.len() + hello.terms.map_or(0, |_| 4) <= room
    }

    /// Reads the reply to its request. An error is one on which it resets or terminates.
    pub(crate) fn judge(self, request: &Hello, reply: Hello) -> Result<Verdict> {
        ensure!(self.has_room_for(&reply), "{self:?} has no room for {reply:?}");
        // irdma goes through the terms even of a rejection.
        if reply.has(REJECT) && self == Self::Cxgb4 {
            return Ok(Verdict::Rejected(reply.data));
        }
        let (asked, terms) = request.terms.zip(reply.terms).context("the reply has no terms")?;
        ensure!(terms.mode & PEER_TO_PEER != 0, "{self:?} needs peer-to-peer mode");
        let rtr = self.preferred_rtr(terms.mode).context("the reply names no RTR")?;
        ensure!(asked.mode & rtr != 0, "{self:?} did not offer that RTR");
        if self == Self::Irdma {
            ensure!(rtr != RTR_READ || terms.ird > 0, "a Read as the RTR needs an IRD");
            ensure!(terms.ord <= asked.ird, "the reply's ORD is above irdma's IRD");
        }
        Ok(match reply.has(REJECT) {
            true => Verdict::Rejected(reply.data),
            false => Verdict::Accepted { rtr, data: reply.data },
        })
    }

    /// Its acceptance of an enhanced request, for a program that takes the depths as they come.
    pub(crate) fn acceptance(self, request: &Hello) -> Result<Hello> {
        let Terms { mode, ird, ord } = request.terms.context("the request has no terms")?;
        ensure!(mode & PEER_TO_PEER != 0, "{self:?} needs peer-to-peer mode");
        let rtr = self.preferred_rtr(mode).context("the request offers no RTR")?;
        Ok(Hello::enhanced(Terms { mode: PEER_TO_PEER | rtr, ird: ord, ord: ird }))
    }

    fn preferred_rtr(self, mode: u32) -> Option<u32> {
        let order = if self == Self::Irdma { [RTR_READ, RTR_WRITE] } else { [RTR_WRITE, RTR_READ] };
        order.into_iter().find(|rtr| mode & rtr != 0)
    }
}
